"""Skipped frames with real engines, and `check`'s proof of them."""

import numpy as np
import pytest

from gymfleet.cli.diagnose.replay import Replay
from gymfleet.cli.diagnose.simulator import start_simulator
from gymfleet.cli.diagnose.unread_frames import check_unread_frames
from gymfleet.leasing.lease import SimulatorGone
from gymfleet.wire.lease_messages import AccessAttribute, Reset, Step
from tests.local.supervised import supervised
from tests.support.jobs import make_job, write_job
from tests.support.paths import SAMPLES

pytestmark = pytest.mark.slow
SMALL = {"observe": "both", "width": 32, "height": 32}
GL = SMALL | {"mode": "egl", "quality": "fast"}
PANDA = {"type": "pybullet", "id": "PandaPush-v3", "imports": ["panda_gym"]}


@pytest.fixture(autouse=True)
def samples(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SAMPLES))


def finding_for(**spec):
    with start_simulator(make_job(**spec)) as simulator:
        findings = list(check_unread_frames(simulator, simulator.run(7), seconds=0.5))
    return "".join(f"{it.status}: {it.detail}" for it in findings)


@pytest.mark.parametrize(
    ("env", "rendering"),
    [
        ({"type": "mujoco", "id": "Hopper-v5"}, GL),
        (
            {"id": "Meta-World/MT1", "kwargs": {"env_name": "push-v3"}},
            GL | {"cameras": ["corner", "topview"]},
        ),
        (PANDA, SMALL),
        ({"type": "atari", "id": "ALE/Breakout-v5"}, SMALL),
    ],
    ids=["mujoco", "metaworld", "pybullet", "atari"],
)
def test_real_engines_skip_frames_and_give_the_same_bits(env, rendering):
    assert finding_for(env=env, rendering=rendering).endswith("go the same when unread frames are skipped")


@pytest.mark.parametrize(
    ("flaw", "expected"),
    [
        (None, "pass: 10 steps go the same"),
        ("clock", "pass: 10 steps go the same"),
        ("random", "fail: the reward differs at step 2 "),
        ("trail", "fail: the observation differs at step 4 "),
        ("counts", "fail: info['draws'] differs at step 1 "),
    ],
)
def test_check_finds_what_skipping_changes_in_an_env_with_draw_frames(flaw, expected):
    env = {"factory": "drawing_envs:OwnCamera", "kwargs": {"flaw": flaw or "", "counts": flaw == "counts"}}
    assert finding_for(env=env).startswith(expected)


def test_check_has_a_cure_for_a_render_that_changes_the_episode_late():
    env = {"factory": "drawing_envs:Dot", "kwargs": {"flaw": "late push", "seconds": 0.07}}
    finding = finding_for(env=env, rendering=SMALL)
    assert finding.startswith("fail: ")
    assert "set evaluate.trajectories" in finding


def test_a_quick_env_whose_render_changes_the_episode_late_has_every_frame_drawn():
    finding = finding_for(env={"factory": "drawing_envs:Dot", "kwargs": {"flaw": "late"}}, rendering=SMALL)
    assert "episodes change when render() is left out" in finding


def test_a_render_that_draws_random_numbers_after_its_trial_stops_the_run():
    env = {"factory": "drawing_envs:Dot", "kwargs": {"flaw": "late", "seconds": 0.07}}
    with supervised(env=env, rendering=SMALL) as worker:
        lease, action = worker.lease(), np.zeros(1, np.float32)
        lease.run(Reset([0], [0]))
        for _ in range(5):
            lease.run(Step([0], [action], unread=[0]))
        with pytest.raises(SimulatorGone) as gone:
            lease.run(Step([0], [action]))
    assert gone.value.fault.field == "spec.rendering.observe"
    assert "render() draws random numbers" in gone.value.fault.message


def test_check_names_the_wrapper_that_needs_every_frame():
    stack = {"factory": "gymnasium.wrappers:FrameStackObservation", "kwargs": {"stack_size": 2}}
    finding = finding_for(env={"factory": "drawing_envs:OwnCamera", "wrappers": [stack]})
    assert finding.endswith("since the wrapper FrameStackObservation can see them")


@pytest.mark.parametrize(("env", "rendering"), [({"id": "Hopper-v5"}, GL), (PANDA, SMALL)])
def test_an_engines_drawing_is_timed_and_an_unread_step_has_none(env, rendering):
    env = env | {"wrappers": [{"factory": "drawing_envs:Clocked"}]}
    with supervised(env=env, rendering=rendering) as worker:
        simulator = worker.lease()

        def call(name):
            return simulator.run(AccessAttribute([0], "call", [[name, [], {}]]))[0][1]

        simulator.run(Reset([0], [1]))
        before, action = call("drawing_time"), call("any_action")
        simulator.run(Step([0], [action], unread=[0]))
        assert call("drawing_time") == before
        assert call("drawing_time_after_own_frame") > before


def test_a_fault_that_needs_an_unread_step_is_replayed_with_one(tmp_path):
    with supervised(env={"factory": "drawing_envs:OwnCamera", "kwargs": {"flaw": "raises"}}) as worker:
        simulator, action = worker.lease(), np.float32([0])
        simulator.run(Reset([0], [1], independent=True, scored=True))
        simulator.run(Step([0], [action]))
        with pytest.raises(SimulatorGone) as gone:
            simulator.run(Step([0], [action], unread=[0]))
    write_job(tmp_path)

    failure = Replay(gone.value.fault.save(tmp_path), tmp_path).run(print, debug=False)
    assert "no picture to reuse" in failure.message
