import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import ClipAction, FrameStackObservation, RecordEpisodeStatistics, TimeLimit

from gymfleet.simulator.validity import Invalid
from gymfleet.wire.lease_messages import Reset, Step
from gymfleet.wire.values import encode
from tests.samples.drawing_envs import Dot, OwnCamera
from tests.unit.simulator.in_process import envs_of

PIXELS = {"observe": "pixels"}


def play(envs, skips, chunk=4, steps=8):
    """What an evaluation gets of a few chunks, and how many frames the env drew for them."""
    env = envs.env_slots.slots[0].env
    env.action_space.seed(1)
    got = envs.run(Reset([0], [5], independent=True, scored=True))
    for step in range(1, steps + 1):
        unread = [0] if skips and step % chunk else []
        [[observation, *outcome, _]] = envs.run(Step([0], [env.action_space.sample()], unread))
        assert (observation is None) == bool(unread)
        got.append([None if step % chunk else observation, *outcome])
    return encode(got), getattr(env.unwrapped, "draws", None)


@pytest.mark.parametrize(
    ("make", "rendering", "draws"),
    [
        (Dot, PIXELS, 3),
        (Dot, {"observe": "both"}, 3),
        (OwnCamera, {}, 3),
        (OwnCamera, {"observe": "both"}, 6),
        (lambda: RecordEpisodeStatistics(ClipAction(TimeLimit(OwnCamera(), 99))), {}, 3),
    ],
)
def test_only_the_frames_that_are_read_are_drawn(make, rendering, draws):
    with envs_of(make, rendering=rendering) as (built, envs):
        assert built.skips_frames
        skipped, drawn = play(envs, skips=True), play(envs, skips=False)
    assert (skipped[1], drawn[1]) == (draws, draws * 3)
    assert skipped[0] == drawn[0]


@pytest.mark.parametrize(
    ("make", "rendering", "wrappers"),
    [
        (Dot, PIXELS, [{"factory": "gymnasium.wrappers:FrameStackObservation", "kwargs": {"stack_size": 2}}]),
        (lambda: ClipAction(FrameStackObservation(OwnCamera(), 2)), {}, []),
    ],
)
def test_a_wrapper_that_can_see_frames_gets_them_all(make, rendering, wrappers):
    with envs_of(make, rendering=rendering, wrappers=wrappers) as (built, envs):
        assert (built.skips_frames, built.why_every_frame) == (
            False,
            "the wrapper FrameStackObservation can see them",
        )
        assert play(envs, skips=True) == play(envs, skips=False)


@pytest.mark.parametrize("flaw", ["random", "global random", "trail"])
def test_a_render_that_changes_the_episode_is_never_left_out(flaw):
    with envs_of(Dot, rendering=PIXELS, kwargs={"flaw": flaw}) as (built, envs):
        assert "render() is left out" in built.why_every_frame
        assert play(envs, skips=True) == play(envs, skips=False)


def test_each_task_is_judged_by_itself():
    tasks = [{"name": "pure"}, {"name": "trail", "kwargs": {"flaw": "trail"}}]
    with envs_of(Dot, rendering=PIXELS, tasks=tasks) as (_, envs):
        for task, draws in enumerate([3, 9]):
            envs.env_slots.use(0, task)
            assert play(envs, skips=True)[1] == draws


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_pygame_envs_skip(name):
    with envs_of(id=name, rendering=PIXELS) as (built, envs):
        assert built.skips_frames
        assert play(envs, skips=True) == play(envs, skips=False)


def test_the_state_of_an_unread_step_is_still_checked():
    with envs_of(OwnCamera) as (_, envs):
        env = envs.env_slots.slots[0].env
        env._flaw = "nan"
        with pytest.raises(Invalid, match=r"observation\['state'\]\[0\] is nan"):
            play(envs, skips=True)
        assert (env.steps, env.draw_frames) == (2, True)


def test_an_env_draws_again_after_an_unread_step_has_raised():
    with envs_of(OwnCamera, kwargs={"flaw": "raises"}) as (_, envs):
        with pytest.raises(RuntimeError, match="no picture"):
            play(envs, skips=True)
        assert envs.env_slots.slots[0].env.draw_frames is True


def test_a_method_of_that_name_is_no_switch():
    class Painter(Dot):
        def draw_frames(self):
            return np.zeros(1)

    with envs_of(lambda: gymnasium.Wrapper(Painter())) as (built, envs):
        play(envs, skips=True)
        assert not built.skips_frames
        assert callable(envs.env_slots.slots[0].env.unwrapped.draw_frames)
