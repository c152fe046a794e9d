"""One copy of a policy for all simulators."""

import socket
import time

import numpy as np
import pytest

import gymfleet
from tests.local.commands import descendants
from tests.samples.sharing_envs import Chunked
from tests.support.episodes import assert_identical
from tests.support.planned import assert_as_planned
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
REMEMBERING = "model_policies:remembering"


def test_it_is_loaded_once_and_batches_all_simulators_up_to_the_limit(fleet, tmp_path):
    kwargs = {"loads": str(tmp_path / "loads"), "seconds": 0.02, "chunked": False}
    with fleet.sampler(REMEMBERING, policy_kwargs=kwargs, shared={"max_batch": 3}) as sampler:
        episodes = list(sampler.episodes(40))
        spent = sampler.time_spent
        lone = next(sampler.episodes(1))
    assert_as_planned(episodes, 40, chunk=1)
    assert len((tmp_path / "loads").read_text().split()) == 1
    sizes = np.concatenate([episode.extras["batch"] for episode in episodes])
    assert sizes.max() == 3  # more than one simulator has
    assert spent.mean_batch_size == pytest.approx(len(sizes) / (1 / sizes).sum(), abs=0.01)
    assert spent.simulators + spent.policy + spent.waiting == pytest.approx(1, abs=0.002)
    assert spent.policy + spent.waiting > spent.simulators
    assert set(lone.extras["batch"]) == {1}
    wait_for(lambda: not descendants("ray::Replica"), "the replica to end")


def test_a_replica_that_is_killed_changes_no_episode_of_a_policy_with_state_and_noise(fleet, tmp_path):
    with fleet.sampler(REMEMBERING, policy_kwargs={"noise": 0.1}, chunk=2) as sampler:
        beside = list(sampler.episodes(16))
    kwargs = {"noise": 0.1, "dies": str(tmp_path / "died")}
    with fleet.sampler(REMEMBERING, policy_kwargs=kwargs, chunk=2, shared={"replicas": 2}) as sampler:
        shared = list(sampler.episodes(16))
        assert (list(sampler.faults), sampler.retries) == ([], 0)
    assert (tmp_path / "died").exists()
    for ours, theirs in zip(shared, beside, strict=True):
        assert_identical([ours.observations, ours.actions], [theirs.observations, theirs.actions])


def test_an_episode_keeps_its_version_through_an_update_and_the_loss_of_the_replica(fleet):
    def constant(value):
        def act(observations, context):
            steps = [(state or 0) + 1 for state in context.state]
            time.sleep(0.01)
            return gymfleet.PolicyOutput(np.full_like(observations, value), state=steps)

        return act

    with fleet.sampler(constant(0), shared=True) as sampler:
        episodes = []
        for episode in sampler.episodes(80):
            episodes.append(episode)
            if episode.index == 4:
                sampler.update(constant(1))
                descendants("ray::Replica")[0].kill()
        assert {episode.policy_version for episode in episodes} == {0, 1}
        assert all(set(episode.actions.flat) == {episode.policy_version} for episode in episodes)
        for fragment in sampler.fragments(2, total=20):
            assert (fragment.state or 0, fragment.next_state) == (
                fragment.start,
                fragment.start + len(fragment),
            )


def test_a_policys_error_has_its_cause_and_is_no_fault_and_a_better_policy_goes_on(fleet):
    with fleet.sampler("model_policies:out_of_memory", shared=True) as sampler:
        with pytest.raises(
            gymfleet.PolicyError, match=r"raised MemoryError.*lower shared\.maxBatch"
        ) as raised:
            next(sampler.episodes(4))
        assert "in out_of_memory" in raised.value.details
        sampler.update(Chunked, policy_kwargs={})
        with pytest.raises(gymfleet.PolicyError, match=r"has reset\(\).*cannot be shared.*state.*chunk"):
            next(sampler.episodes(4))
        sampler.update(REMEMBERING, policy_kwargs={"chunked": False})
        assert_as_planned(sampler.episodes(4, start=0), 4, chunk=1)
        assert not sampler.faults


@pytest.mark.long
@pytest.mark.parametrize(
    ("policy", "words"),
    [("killed", "died 3 times in a row.*memory"), ("stuck", r"(?s)within 5 s.*in stuck")],
)
def test_a_policy_that_always_dies_or_hangs_is_an_error_and_no_fault(fleet, policy, words):
    with fleet.sampler(f"model_policies:{policy}", shared=True) as sampler:
        with pytest.raises(gymfleet.PolicyError, match=words):
            next(sampler.episodes(4))
        assert not sampler.faults


def test_a_replica_answers_nobody_without_its_secret(fleet):
    with fleet.sampler(REMEMBERING, policy_kwargs={"chunked": False}, shared=True) as sampler:
        next(sampler.episodes(1))
        replica = sampler._lazy.player._host.replica_for(0)
        with socket.create_connection((replica.host, replica.port), 30) as stranger:
            stranger.sendall(bytes(32))
            assert stranger.recv(1) == b""
        assert next(sampler.episodes(1)).index == 1


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ({"policy": Chunked(), "shared": True}, gymfleet.PolicyError, "cannot be shared"),
        ({"shared": {"maxbatches": 2}}, gymfleet.UsageError, "did you mean maxBatch"),
        ({"shared": {"replicas": 0}}, gymfleet.UsageError, r"shared\.replicas: must be at least 1"),
        ({"shared": 2}, TypeError, "True or a dict"),
        ({"shared": True, "gpus": 0.5}, gymfleet.UsageError, "gpus is for a policy beside"),
        ({"chunk": 0}, ValueError, "chunk must be from 1"),
        ({"policy": abs, "server": {}}, gymfleet.UsageError, "takes the place of policy"),
        ({"server": {"protocol": "openpi", "url": "http://a"}}, gymfleet.UsageError, "must be ws://"),
    ],
)
def test_wrong_arguments_are_refused_at_once(fleet, arguments, kind, words):
    with pytest.raises(kind, match=words):
        fleet.sampler(**arguments)
