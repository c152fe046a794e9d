"""What a simulator makes of a reset's variation."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from gymfleet.simulator.disturbances import Noise
from gymfleet.simulator.ignored import arguments_read, options_read
from gymfleet.wire.lease_messages import Reset, Step, TryVariation
from tests.samples.varied_envs import Slide
from tests.unit.simulator.in_process import envs_of, play


def reset(*variation):
    return Reset([0], [7], independent=True, numbers=[0], scored=True, variation=list(variation) or None)


def test_noise_suits_each_part_of_an_observation():
    space = spaces.Dict(
        image=spaces.Box(0, 255, (64, 64, 3), np.uint8),
        bounded=spaces.Box(-1, 1, (500,), np.float32),
        misdeclared=spaces.Box(0, 0, (500,), np.float64),
        counts=spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 9, (2,), np.int64)]),
    )
    image = np.full((64, 64, 3), 128, np.uint8)
    image[0] = 255
    given = {"image": image, "bounded": np.ones(500, np.float32), "misdeclared": np.full(500, 0.02)}
    noisy = Noise(space, 0.1, 7, 0).add(given | {"counts": (1, np.array([2, 3]))})
    assert (noisy["image"].dtype, noisy["bounded"].dtype) == (np.uint8, np.float32)
    assert noisy["image"][1:].std() == pytest.approx(25.5, rel=0.05)
    assert noisy["image"][0].min() > 128  # nothing wraps round
    assert noisy["bounded"].min() < noisy["bounded"].max() == 1
    assert noisy["misdeclared"].min() < 0 < 0.2 < noisy["misdeclared"].max()
    assert (noisy["counts"][0], noisy["counts"][1].tolist(), given["image"][1:].std()) == (1, [2, 3], 0)


def test_unread_steps_shift_no_noise():
    with envs_of(Slide) as (_, envs):

        def last_observation(unread, *variation):
            envs.run(reset(*variation))
            envs.run(Step([0], [np.zeros(1)], unread))
            return envs.run(Step([0], [np.zeros(1)]))[0][0]

        noisy = last_observation(None, "observationNoise", 1)
        assert last_observation([0], "observationNoise", 1) == noisy != last_observation(None)


@pytest.mark.parametrize(
    "variation", [("kwargs.gain", 2), ("attributes.wind", 1), ("resetOptions.goal", 1), ("actionDelay", 2)]
)
def test_the_next_episode_of_the_same_lease_has_no_trace(variation):
    with envs_of(Slide) as (_, envs):
        before, varied, after = (
            [row[1] for row in play(envs, reset(*it), lambda observation: -observation)]
            for it in ((), variation, ())
        )
    assert before == after != varied


@pytest.mark.parametrize(
    ("variation", "complaint"),
    [
        (("actionNoise", 0.1), "the action space Discrete(2) has no real numbers"),
        (("kwargs.sutton_barto", True), "did you mean sutton_barto_reward?"),
        (("resetOptions.lo", 0), "did you mean low?"),
        (("resetOptions.low", 5), "reset() raised ValueError"),
        (("resetOptions.low", -0.1), None),
        (("attributes.gravity", 2), None),
        (("attributes.unwrapped.gravity", 2), "dots are not followed"),
        (("kwargs.max_episode_steps", 9), None),
    ],
)
def test_a_trial_of_cartpole(variation, complaint):
    with envs_of(id="CartPole-v1") as (_, envs):
        [[said]] = envs.answer(TryVariation(reset(*variation))).rows
    assert complaint in said if complaint else said is None


class Mixin:
    pass


class Heir(Mixin, Slide):
    def __init__(self, mass=1, **kwargs):
        self.colour = kwargs.pop("colour", None) if "paint" in kwargs else None
        super().__init__(**kwargs)


def test_arguments_are_known_unless_they_go_out_of_sight():
    def passes_on(**kwargs):
        return gymnasium.make("CartPole-v1", **kwargs)

    def computes_keys(**kwargs):
        return [kwargs.get(f"joint{n}") for n in range(3)]

    assert arguments_read(Heir) == {"mass", "colour", "paint", "gain", "size", "wall", "render_mode"}
    assert arguments_read(passes_on) is arguments_read(computes_keys) is None


def test_options_are_known_unless_the_env_copies_or_keeps_them():
    assert options_read(lambda options: options.get("a") or "b" in options, {"c": 1}) == {"a", "b"}
    for use in (dict, [].append, lambda options: {"a": 0} | options, lambda options: dict(**options)):
        assert options_read(use, {"c": 1}) is None
