"""What a trainer that steps its own envs sees of a fault."""

import os
import signal

import numpy as np
import pytest
from gymnasium.error import ResetNeeded

import gymfleet
from gymfleet.vector import slots
from tests.local.commands import Run
from tests.local.supervised import fleet_without_ray
from tests.samples.unruly_envs import BAD_STEP
from tests.support.jobs import unruly
from tests.support.paths import SAMPLES
from tests.support.vectors import assert_same

pytestmark = pytest.mark.slow
STILL = np.zeros((4, 2), np.float32)


@pytest.mark.parametrize(
    ("mode", "how", "kind"),
    [("NextStep", "segfault", "crash"), ("SameStep", "nan", "invalid"), ("Disabled", "hang_in_c", "hang")],
)
def test_the_envs_of_a_failed_simulator_are_truncated_and_the_others_go_on(mode, how, kind):
    spec = {"env": unruly({"step 11": how}), "envsPerSimulator": 2, "health": {"stepTimeoutSeconds": 2}}
    with fleet_without_ray(2, **spec) as fleet:
        heard = []
        envs = fleet.vector_env(4, autoreset_mode=mode, on_fault=heard.append)
        envs.set_attr("tag", ["a", "b", "c", "d"])
        _, first = envs.reset(seed=10)
        for _ in range(BAD_STEP - 1):
            good = envs.step(STILL + 0.25)[0]["position"]
        observations, rewards, terminated, truncated, info = envs.step(STILL + 0.25)

        hit = np.array([True, True, False, False])
        last = (
            [o["position"] for o in info["final_obs"][hit]]
            if mode == "SameStep"
            else observations["position"][hit]
        )
        assert_same(np.array(last), good[hit])
        assert (rewards == 0).tolist() == truncated.tolist() == info["_fault"].tolist() == hit.tolist()
        assert (terminated.any(), list(info["fault"][hit])) == (False, [kind, kind])
        assert (envs.fault_counts, heard) == ({kind: 1}, list(envs.faults))
        assert (heard[0].seed, heard[0].steps) == (11, BAD_STEP)

        if mode != "SameStep":
            info = (envs.step(STILL) if mode == "NextStep" else envs.reset(options={"reset_mask": hit}))[-1]
        assert info["_pid"].tolist() == hit.tolist()
        assert info["pid"][0] not in first["pid"]
        observations, _, _, truncated, _ = envs.step(STILL)
        assert not truncated.any()
        assert len({tuple(row) for row in observations["position"]}) == 4
        assert envs.get_attr("tag") == ("a", "b", "c", "d")


def test_a_faulted_reset_is_tried_again_and_its_neighbour_hears_at_its_next_step(tmp_path):
    env = unruly({"reset 21": "abort"}, once=str(tmp_path / "once"))
    with fleet_without_ray(1, env=env, envsPerSimulator=2) as fleet:
        envs = fleet.vector_env(2, autoreset_mode="Disabled")
        before, _ = envs.reset(seed=1)
        after, _ = envs.reset(seed=20, options={"reset_mask": np.array([False, True])})
        assert_same(after["position"][1], np.random.default_rng(21).normal(size=2).astype(np.float32))
        observations, _, _, truncated, info = envs.step(STILL[:2])
        assert (truncated.tolist(), list(info["fault"])) == ([True, False], ["crash", None])
        assert_same(observations["position"][0], before["position"][0])


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
def test_a_crash_in_an_autoreset_costs_no_step_that_came_before_it(tmp_path, mode):
    env = unruly({"reset None": "abort"}, once=str(tmp_path / "once"))
    (tmp_path / "once").touch()
    with fleet_without_ray(1, env=env, envsPerSimulator=2) as fleet:
        envs = fleet.vector_env(2, autoreset_mode=mode)
        envs.reset(seed=1)
        for _ in range(2):
            envs.step(STILL[:2])
        envs.reset(seed=5, options={"reset_mask": np.array([False, True])})
        (tmp_path / "once").unlink()
        steps = [envs.step(STILL[:2]) for _ in range(4 if mode == "SameStep" else 5)]
        assert steps[3][2].tolist() == [True, False]
        assert all(rewards[1] != 0 and not truncated.any() for _, rewards, _, truncated, _ in steps)
        assert steps[-1][4]["_pid"].tolist() == [True, False]
        assert (envs.fault_counts, envs.faults[0].steps) == ({"crash": 1}, 0)
        *_, truncated, info = envs.step(STILL[:2])
        assert (truncated.tolist(), list(info["fault"])) == ([False, True], [None, "crash"])


def test_a_simulator_killed_between_episodes_is_reported_and_truncates_nothing():
    with fleet_without_ray(1, env={"factory": "sample_envs:Walk"}) as fleet:
        envs = fleet.vector_env(1)
        envs.reset(seed=0)
        while not envs.step(STILL[:1])[2][0]:
            pass
        [killed] = envs.call("pid")
        os.kill(killed, signal.SIGKILL)
        *_, truncations, infos = zip(*(envs.step(STILL[:1]) for _ in range(20)), strict=True)
        assert (np.any(truncations), any("fault" in info for info in infos)) == (False, False)
        assert envs.fault_counts == {"crash": 1}
        assert infos[1]["pid"][0] != killed


def test_a_reset_that_always_faults_raises_the_envs_own_error():
    with fleet_without_ray(1, env=unruly({"reset 5": "exception"})) as fleet, fleet.env() as env:
        with pytest.raises(gymfleet.EnvError, match=r"5 simulators in a row.*the licence server has gone"):
            env.reset(seed=5)
        assert env.reset(seed=6)[0] in env.observation_space


def test_an_env_that_faults_at_every_first_step_raises_its_own_error(monkeypatch):
    def crash_at_the_next_step(env):
        os.kill(env.reset()[1]["pid"], signal.SIGKILL)
        return env.step(STILL[0])[4]

    monkeypatch.setattr(slots, "MAX_FAULTS_IN_A_ROW", 2)
    with fleet_without_ray(1, env=unruly({})) as fleet, fleet.env() as env:
        crash_at_the_next_step(env)
        env.reset()
        env.step(STILL[0])
        assert crash_at_the_next_step(env) == {"fault": "crash"}
        with pytest.raises(gymfleet.EnvError, match=r"2 faults in a row came before any step.*signal 9"):
            crash_at_the_next_step(env)


def test_a_single_env_is_truncated_once_and_then_wants_a_reset():
    with fleet_without_ray(1, env=unruly({})) as fleet, fleet.env() as env:
        observation, info = env.reset(seed=1)
        expected = {"position": observation["position"].copy()}
        observation["position"][:] = 0
        os.kill(info["pid"], signal.SIGKILL)
        assert_same(env.step(STILL[0]), (expected, 0.0, False, True, {"fault": "crash"}))
        with pytest.raises(ResetNeeded):
            env.step(STILL[0])
        assert env.reset()[1]["pid"] != info["pid"]


def test_an_interrupted_step_leaves_no_answer_for_the_next_call():
    def interrupt(*_):
        raise KeyboardInterrupt

    with fleet_without_ray(1, env=unruly({"step 1": "slow"})) as fleet:
        envs = fleet.vector_env(1)
        envs.reset(seed=1)
        for _ in range(BAD_STEP - 1):
            envs.step(STILL[:1])
        simulator = envs.slots._simulators._places[0].simulator
        simulator.channel.call_while_waiting(interrupt, 0.01)
        with pytest.raises(KeyboardInterrupt):
            envs.step(STILL[:1])
        with pytest.raises(ResetNeeded, match="interrupted"):
            envs.step(STILL[:1])
        position = envs.reset(seed=2)[0]["position"][0]
        assert_same(position, np.random.default_rng(2).normal(size=2).astype(np.float32))


def test_recycling_is_no_fault_and_flags_the_episodes_that_it_cuts():
    health = {"recycle": {"afterEpisodes": 2}}
    with fleet_without_ray(1, env=unruly({}), envsPerSimulator=2, health=health) as fleet:
        envs = fleet.vector_env(2)
        pids = [envs.reset()[1]["pid"][0], envs.reset()[1]["pid"][0]]
        assert envs.warnings == []
        with pytest.warns(UserWarning, match="recycled while other envs"):
            pids.append(envs.reset(options={"reset_mask": np.array([True, False])})[1]["pid"][0])
        *_, truncated, info = envs.step(STILL[:2])
        assert truncated.tolist() == info["recycled"].tolist() == [False, True]
        assert (len(set(pids)), envs.fault_counts) == (3, {})


@pytest.mark.filterwarnings("ignore:.*recycled while other envs")
def test_an_env_that_was_cut_by_recycling_does_not_cut_its_neighbour_in_turn():
    health = {"recycle": {"afterEpisodes": 1}}
    with fleet_without_ray(1, env=unruly({}), envsPerSimulator=2, health=health) as fleet:
        envs = fleet.vector_env(2)
        envs.reset()
        envs.reset(options={"reset_mask": np.array([True, False])})
        ends = [envs.step(STILL[:2])[2:4] for _ in range(6)]
        assert [(bool(terminated[0]), bool(truncated[0])) for terminated, truncated in ends] == [
            (False, False)
        ] * 5 + [(True, False)]


def test_an_episode_that_had_options_and_no_seed_replays(tmp_path):
    with fleet_without_ray(1, env=unruly({}), envsPerSimulator=2) as fleet:
        envs = fleet.vector_env(2)
        envs.reset()
        envs.reset(options={"doom": "lost its way", "reset_mask": np.array([False, True])})
        for _ in range(BAD_STEP):
            envs.step(STILL[:2] + 0.5)
        [fault] = envs.faults
    assert (fault.seed, "lost its way at [" in fault.message) == (None, True)
    replayed = Run(fault.save(tmp_path), f"--source={SAMPLES}", cwd=tmp_path, command="replay").finish()
    assert replayed.status == 1
    assert replayed.stdout == f"It failed again: exception: {fault.message}\n"
