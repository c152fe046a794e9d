"""What a learner gets from a sampler."""

import collections
import itertools
import os
import signal

import numpy as np
import pytest
import ray

import gymfleet
from gymfleet import PolicyOutput
from tests.local.commands import descendants
from tests.samples.sample_envs import Walk
from tests.support.episodes import assert_identical
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def constant(value):
    return lambda observations: np.full_like(observations, value)


def counting():
    """Its state is the steps of the episode so far."""

    def policy(observations, context):
        counts = np.array([0 if state is None else state["count"] for state in context.state])
        assert ((counts == 0) == context.first).all()
        extras = {"count": counts, "seen": {"x": observations[:, 0]}}
        return PolicyOutput(np.tanh(-observations), extras, {"count": counts + 1})

    return policy


def assert_continuous(fragments):
    """Each goes on where the last of its episode stopped, as one plain env would."""
    envs, taken = {}, collections.Counter()
    for f in fragments:
        if f.start == 0:
            assert f.index not in envs
            envs[f.index] = env = Walk()
            env.reset(seed=gymfleet.episode_seed(0, f.index))
        env = envs[f.index]
        assert (f.start, len(f.infos)) == (taken[f.index], len(f) + 1)
        assert_identical(f.observations[0], env.position)
        steps = [env.step(action) for action in f.actions]
        assert_identical(list(f.observations[1:]), [step[0] for step in steps])
        assert f.rewards.tolist() == [step[1] for step in steps]
        assert f.terminated == (steps[-1][2] if steps else False)
        assert f.truncated == bool(f.fault)
        taken[f.index] += len(f)


def test_fragments_join_up_across_calls_and_carry_extras_and_state(fleet):
    with fleet.sampler(counting()) as sampler:
        fragments = list(sampler.fragments(5, total=300))
        for _ in range(2):
            fragments += itertools.islice(sampler.fragments(5), 25)
        episodes = list(sampler.episodes(5))
    assert_continuous(fragments)
    assert {len(f) for f in fragments} == {1, 2, 3, 4, 5}
    for f in fragments:
        assert_identical(
            f.extras, {"count": f.start + np.arange(len(f)), "seen": {"x": f.observations[:-1, 0]}}
        )
        assert (f.state, f.next_state) == (
            {"count": f.start} if f.start else None,
            {"count": f.start + len(f)},
        )
    assert episodes[0].index > max(f.index for f in fragments)
    assert all(e.extras["count"].tolist() == list(range(len(e))) for e in episodes)


def test_with_a_total_every_step_is_of_the_latest_policy(fleet):
    with fleet.sampler(constant(1)) as sampler:
        fragments = list(itertools.islice(sampler.fragments(4), 3))  # this one runs ahead
        for version in range(1, 7):
            assert sampler.update(constant(version / 8)) == version
            batch = list(sampler.fragments(4, total=42))
            assert sum(map(len, batch)) == 42
            assert {(f.policy_version, a) for f in batch for a in f.actions.flat} == {(version, version / 8)}
            fragments += batch
    assert_continuous(fragments)
    assert any(f.start for f in batch)


def test_a_total_that_one_runner_could_fill_is_shared_among_all(fleet):
    with fleet.sampler() as sampler:

        def steps_by_simulator():
            steps = collections.Counter()
            for fragment in sampler.fragments(100, total=40):
                steps[fragment.infos[-1]["pid"]] += len(fragment)
            return list(steps.values())

        wait_for(lambda: steps_by_simulator() == [20, 20], "both runners to take part", timeout=60)


@pytest.mark.parametrize(
    "stream", [lambda s: s.fragments(7), lambda s: s.episodes(10**6)], ids=["fragments", "episodes"]
)
def test_an_update_in_mid_stream_is_told_by_the_version(fleet, stream):
    with fleet.sampler(constant(0)) as sampler:
        for piece in stream(sampler):
            assert set(piece.actions.flat) == {piece.policy_version / 8}
            if piece.policy_version == 3:
                break
            if piece.policy_version == sampler.policy_version:
                sampler.update(constant((sampler.policy_version + 1) / 8))


def test_a_version_is_one_object_that_each_worker_fetches_and_each_runner_loads_once(fleet, tmp_path):
    tally = tmp_path / "tally"
    with fleet.sampler() as sampler:
        sampler.update("sample_policies:constant", policy_kwargs={"value": 0.5, "tally": str(tally)})
        pids = set()
        for count, fragment in enumerate(sampler.fragments(5)):
            assert set(fragment.actions.flat) == {0.5}
            if len(pids := pids | {fragment.infos[-1]["pid"]}) == 2 and count > 200:
                break
        _, stored = sampler._lazy.player._policy
        assert len(ray.experimental.get_object_locations([stored])[stored]["node_ids"]) == 3
    runners = tally.read_text().split()
    assert len(runners) == len(set(runners)) == 2


def test_a_consumer_that_stops_holds_the_runners_back(fleet, tmp_path):
    def policy(observations):
        with open(tmp_path / "calls", "a") as file:
            file.write(".")
        return np.zeros_like(observations)

    with fleet.sampler(policy, envs=2) as sampler:
        stream = sampler.fragments(10)
        next(stream)
        # A call that is queued behind all the runner's work.
        [runner] = sampler._lazy.player._runners
        ray.get(runner.actor.__ray_ready__.remote(), timeout=60)
        assert len((tmp_path / "calls").read_text()) == 20


def test_a_policys_mistakes_are_no_faults_and_a_better_one_goes_on(fleet):
    simulators = set(descendants("gymfleet.simulator"))
    with fleet.sampler(envs=1) as sampler:
        for policy, words in [
            ("sample_policies:raises", r"(?s)raised KeyError.*sample_policies\.py"),
            (lambda o: PolicyOutput(o, {"value": [1, 2, 3]}), r"extras\['value'\] must have 2 entries"),
            (lambda o: PolicyOutput(o, {"value": 1.0}), "an array or a list with one entry for each row"),
            (lambda o: PolicyOutput(o, o), "extras must be a dict"),
            (lambda o, c: PolicyOutput(o, {"v": o} if c.first.all() else {}), "same parts at every step"),
            (lambda o: PolicyOutput(o, state=[object()] * len(o)), "state must be plain data"),
        ]:
            sampler.update(policy)
            with pytest.raises(gymfleet.PolicyError, match=words):
                list(sampler.fragments(20, total=40))
        sampler.update("sample_policies:constant", policy_kwargs={"valu": 1})
        with pytest.raises(gymfleet.PolicyError, match="unexpected keyword argument 'valu'"):
            next(sampler.fragments(20))
        sampler.update("random")
        assert_continuous(list(sampler.fragments(20, total=40)))
        assert not sampler.faults
        with pytest.raises(ValueError, match="steps must be from 1"):
            sampler.fragments(0)
    assert set(descendants("gymfleet.simulator")) == simulators


def test_a_fault_ends_a_fragment_at_its_last_real_step(fleet, tmp_path):
    def policy(observations, context):
        pids = [info["pid"] for info in context.info if info]
        if pids and not (tmp_path / "once").exists():
            (tmp_path / "once").touch()
            os.kill(pids[0], signal.SIGKILL)
        return np.zeros_like(observations)

    with fleet.sampler(policy, envs=2) as sampler:
        fragments = list(sampler.fragments(10, total=100))
    assert [(len(f), f.fault.kind) for f in fragments if f.fault] == [(1, "crash")] * 2
    assert sum(map(len, fragments)) == 100
    assert_continuous(fragments)


@pytest.mark.parametrize("lost", ["simulator", "runner"])
def test_episodes_that_are_cut_off_between_two_fragments_end_with_one_of_no_steps(fleet, lost):
    def policy(observations):
        return PolicyOutput(0 * observations, {"runner": [os.getpid()] * len(observations)})

    with fleet.sampler(policy, envs=2) as sampler:
        before = list(sampler.fragments(1, total=2))
        os.kill(
            before[0].infos[-1]["pid"] if lost == "simulator" else before[0].extras["runner"][0],
            signal.SIGKILL,
        )
        closing = [fragment for fragment in sampler.fragments(1, total=2) if fragment.fault]
    assert [(f.index, f.start, len(f), f.truncated) for f in closing] == [
        (f.index, 1, 0, True) for f in before
    ]
    for last, end in zip(before, closing, strict=True):
        assert_identical(end.observations, last.observations[-1:])
        assert (end.actions.shape, end.extras["runner"].shape) == ((0, 2), (0,))


@pytest.mark.long
def test_a_worker_that_goes_and_comes_back_joins_in_again(fleet):
    fragments, pids, killed = [], set(), False
    with fleet.sampler() as sampler:
        for fragment in sampler.fragments(200):
            fragments.append(fragment)
            pids.add(fragment.infos[-1]["pid"])
            if len(pids) == 2 and not killed:
                descendants("gymfleet.agent")[0].kill()
                killed = True
            if len(pids) == 3:
                break
    assert sampler.fault_counts.keys() == {"lost"}
    assert_continuous(fragments)
    wait_for(lambda: ray.cluster_resources()[fleet.resource] == 2, "Ray to forget the old worker")
