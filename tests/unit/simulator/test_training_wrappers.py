"""An evaluation gives the game's score through real training wrappers, or refuses them."""

import importlib
import zlib

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from gymfleet.errors import UsageError
from gymfleet.sampling.orders import EvaluationNumbering
from gymfleet.sampling.score_plan import ScorePlan
from gymfleet.sampling.sinks import ScoreSink
from gymfleet.wire.lease_messages import Reset
from gymfleet.wire.messages import Description
from tests.samples.wrapped_envs import Lives
from tests.unit.simulator.in_process import envs_of, play

INVADERS = "ale_py:SpaceInvadersNoFrameskip-v4"


@pytest.fixture
def sb3():
    """Imported late, since it brings torch."""
    for name in ("atari_wrappers", "evaluation", "monitor"):
        importlib.import_module(f"stable_baselines3.common.{name}")
    return importlib.import_module("stable_baselines3.common")


def outcome(envs, act=lambda _: 0, seed=0, scored=True):
    rows = play(envs, Reset([0], [seed], independent=True, scored=scored), act)
    return sum(row[1] for row in rows), len(rows)


def by_picture(observation):
    """Any other frame, at any step, leads to another game."""
    return zlib.crc32(np.ascontiguousarray(observation).tobytes()) % 6


@pytest.mark.slow
def test_space_invaders_under_atari_wrapper_scores_as_in_evaluate_policy(sb3):
    class Model:
        def predict(self, observations, **_):
            return [by_picture(observations[0])], None

    game = sb3.atari_wrappers.AtariWrapper(sb3.monitor.Monitor(gymnasium.make(INVADERS)))
    theirs = sb3.vec_env.DummyVecEnv([lambda: game])
    theirs.seed(3)
    [score], _ = sb3.evaluation.evaluate_policy(Model(), theirs, 1, return_episode_rewards=True)

    wrapper = {"factory": "stable_baselines3.common.atari_wrappers:AtariWrapper"}
    with envs_of(id=INVADERS, wrappers=[wrapper]) as (_, envs):
        assert outcome(envs, by_picture, seed=3)[0] == score > 50


def test_atari_preprocessing_plays_all_lives():
    def outcome_with(**kwargs):
        wrapper = {"factory": "gymnasium.wrappers:AtariPreprocessing", "kwargs": kwargs}
        with envs_of(id=INVADERS, wrappers=[wrapper]) as (_, envs):
            return outcome(envs, by_picture)

    assert outcome_with(terminal_on_life_loss=True) == outcome_with()


class Bonus(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward + 1


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: wrappers.ClipReward(Lives(), -1, 1), 120),
        (lambda: wrappers.TransformReward(Lives(), np.sign), 120),
        (lambda: Bonus(wrappers.NormalizeReward(Lives())), 120),
        (lambda: wrappers.NormalizeReward(Bonus(Lives())), 132),
        (lambda: Bonus(Lives()), 132),
        (lambda: wrappers.TransformReward(Lives(), lambda cost: -cost), -120),
    ],
)
def test_rewards_are_taken_below_clippers_and_normalisers(make, expected):
    with envs_of(make) as (built, envs):
        assert [outcome(envs), outcome(envs)] == [(expected, 12)] * 2
        assert (built.unscorable, envs.warnings()) == (None, {})


@pytest.mark.slow
def test_a_monitor_says_where_the_score_is_unless_it_is_above_a_clipper(sb3):
    monitor, clip = sb3.monitor.Monitor, sb3.atari_wrappers.ClipRewardEnv
    for make in (lambda: Bonus(monitor(Lives())), lambda: monitor(clip(Lives()))):
        with envs_of(make) as (_, envs):
            assert outcome(envs) == (120, 12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("length", "limit", "expected"),
    [
        (12, None, (120, 10)),  # the game takes a step of its own after each lost life
        (9, None, (90, 7)),  # and may end in that step
        (12, 6, (70, 6)),
        (12, 4, (40, 4)),
    ],
)
def test_an_episode_is_a_whole_game_from_its_start(sb3, length, limit, expected):
    with envs_of(lambda: sb3.atari_wrappers.EpisodicLifeEnv(Lives(length)), maxEpisodeSteps=limit) as (
        _,
        envs,
    ):
        assert [outcome(envs), outcome(envs)] == [expected] * 2


@pytest.mark.slow
def test_other_episodes_keep_what_the_env_gave_and_say_that_it_is_no_score(sb3):
    atari = sb3.atari_wrappers
    with envs_of(lambda: atari.ClipRewardEnv(atari.EpisodicLifeEnv(Lives()))) as (_, envs):
        assert len(play(envs, Reset([0], [0]), lambda _: 0)) == 4
        assert not envs.warnings(), "lock-step envs report no returns"
        assert outcome(envs, scored=False) == (3, 3)
        [warning] = envs.warnings().values()
    assert "not the game's score: they come through ClipRewardEnv and EpisodicLifeEnv" in warning


def normalised(mean=0.0, running=False):
    env = wrappers.NormalizeObservation(Lives())
    env.obs_rms.mean[:], env.update_running_mean = mean, running
    return env


class OwnNormaliser(gymnasium.ObservationWrapper):
    def __init__(self, env, running):
        super().__init__(env)
        self.moments, self.running = wrappers.utils.RunningMeanStd(shape=(1,)), running

    def observation(self, observation):
        if self.running:
            self.moments.update(observation[None])
        return observation


class Adapter(Lives):
    def __init__(self):
        super().__init__()
        self.env = wrappers.ClipReward(Lives(), -1, 1)


def begin_evaluation(built, numbers):
    plan = ScorePlan(numbers, EvaluationNumbering(), ScoreSink({}, False, 100), None)
    plan.begin(Description("", 0, 1, 1, 0, **vars(built)))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: normalised(running=True), "NormalizeObservation .* running .* update_running_mean = False"),
        (normalised, "NormalizeObservation is frozen with empty statistics"),
        (lambda: OwnNormaliser(Lives(), running=True), "OwnNormaliser .* running"),
        (Adapter, "ClipReward hides the game's score"),
    ],
)
def test_what_cannot_be_scored_is_refused_by_name(make, reason):
    with envs_of(make) as (built, _), pytest.raises(UsageError, match=reason):
        begin_evaluation(built, {None: [0]})


@pytest.mark.parametrize(
    ("make", "first"), [(lambda: normalised(mean=2), -2), (lambda: OwnNormaliser(Lives(), running=False), 0)]
)
def test_frozen_statistics_are_used(make, first):
    with envs_of(make) as (built, envs):
        begin_evaluation(built, {None: [0]})
        assert envs.run(Reset([0], [0], independent=True, scored=True))[0][0] == pytest.approx([first])


def test_a_refusal_names_the_task():
    tasks = [{"name": "frozen"}, {"name": "live", "kwargs": {"running": True}}]
    with envs_of(lambda running=False: normalised(2, running), tasks=tasks) as (built, _):
        begin_evaluation(built, {"frozen": [0], "live": []})
        with pytest.raises(UsageError, match="in the task live, NormalizeObservation"):
            begin_evaluation(built, {"frozen": [0], "live": [0]})
