"""Scores an env that is wrapped for training as SB3's `evaluate_policy` does, or says why it cannot."""

import contextlib
from typing import Any

import gymnasium
import numpy as np

from gymfleet.simulator.backends.engine import Env
from gymfleet.simulator.layers import is_a, layers_of, wrappers_of
from gymfleet.simulator.time_limits import time_limits_of
from gymfleet.simulator.validity import STEP_PARTS, valid_parts, valid_reward
from gymfleet.wire.values import encode

_CHANGE_REWARDS = ("ClipRewardEnv", "ClipReward", "NormalizeReward", "NormalizeRewardsExponential")
_HUGE_REWARDS = (-2e9, -1e9, 1e9, 2e9)


def scored(env: Env) -> Env:
    """Wraps the env to play whole games with their own rewards. Its wrappers are changed for good."""
    wrappers = wrappers_of(env)
    # A Monitor marks where the user measures the score, whatever is wrapped around it.
    marks = [it for it in wrappers if _is_for_training(it) or it is _monitor_in(wrappers)]
    if not marks:
        return env
    for wrapper in filter(_restarts_with_each_life, marks):
        wrapper.terminal_on_life_loss = False
    marks[-1].env = meter = _Meter(marks[-1].env)
    return _WholeGame(env, meter, next(filter(_pauses_with_each_life, marks), None))


def training_wrapper_names(env: Env) -> str:
    """Names the wrappers that keep the env's returns from being the game's score. Empty if none does."""
    return _names(_changing_returns(env))


def unscored_warning(env: Env) -> str | None:
    """The warning, if one is due, that returns outside an evaluation are not the game's score."""
    found = _changing_returns(env)
    if not found:
        return None
    lives = any(_pauses_with_each_life(it) or _restarts_with_each_life(it) for it in found)
    return (
        f"returns are not the game's score: they come through {_names(found)}"
        f"{', and an episode is one life' * lives}; evaluate gives the game's score"
    )


class ScoringObstacles:
    """Finds what would make scores wrong. Made before a trial's step, to see if statistics change."""

    def __init__(self, env: Env) -> None:
        self._layers, self._reachable = layers_of(env), wrappers_of(env)
        self._before = list(map(_statistics_of, self._layers))

    def after_one_step(self) -> str | None:
        """Why an evaluation must refuse the env, and the cure. None if the env can be scored."""
        for layer, before in zip(self._layers, self._before, strict=True):
            name = _names([layer])
            if _is_for_training(layer):
                if layer not in self._reachable:
                    return (
                        f"{name} hides the game's score inside an env of another API; evaluate without it, "
                        "or move it into env.wrappers"
                    )
            elif _statistics_of(layer) != before:
                return (
                    f"{name} normalises with running statistics, so each score would depend on the episodes "
                    "before it; in a factory, load the statistics of training into it and freeze them "
                    "(obs_rms = the saved ones, update_running_mean = False)"
                )
            elif is_a(layer, "NormalizeObservation") and _is_empty(vars(layer).get("obs_rms")):
                return (
                    f"{name} is frozen with empty statistics, so the policy would not see what it saw in "
                    "training; in a factory, set its obs_rms to the saved ones"
                )
        return None


class _Meter(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Sits below the training wrappers, and adds up the game's rewards until they are taken."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.reward = 0.0
        self.has_begun = self.is_over = False

    def reset(self, **kwargs: Any) -> Any:
        # Wrappers reset a game that ends while they step it towards the next life.
        self.is_over = self.has_begun
        if not self.has_begun:
            self.reward = 0.0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        result = valid_parts(self.env.step(action), STEP_PARTS)
        if not self.is_over:
            self.reward += valid_reward(result[1])
            self.is_over = bool(result[2] or result[3])
        return result


class _WholeGame(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Sits above all wrappers, and plays on after a lost life. The policy sees what it saw in training."""

    def __init__(self, env: Env, meter: _Meter, lives: Any) -> None:
        """`lives` is the EpisodicLifeEnv, if there is one."""
        super().__init__(env)
        self._meter, self._lives = meter, lives
        self._outer_limits = [it for it in time_limits_of(env) if lives and it not in layers_of(lives)]

    def reset(self, **kwargs: Any) -> Any:
        if self._lives:
            self._lives.was_real_done = True  # or the wrapper would go on with a game that was cut off
        self._meter.has_begun = False
        result = self.env.reset(**kwargs)
        self._meter.has_begun = True
        return result

    def step(self, action: Any) -> Any:
        lives = self._lives and self._lives.lives
        observation, _, terminated, truncated, info = valid_parts(self.env.step(action), STEP_PARTS)
        if terminated and self._lives and self._lives.lives < lives and not self._meter.is_over:
            if not truncated:
                observation = self._next_life(observation)
            terminated = self._meter.is_over
        reward, self._meter.reward = self._meter.reward, 0.0
        return observation, reward, terminated, truncated, info

    def _next_life(self, last: Any) -> Any:
        """A reset continues the game. It also presses FIRE, without which some games would stand still."""
        elapsed = [limit._elapsed_steps for limit in self._outer_limits]
        observation, _ = self.env.reset()
        for limit, steps in zip(self._outer_limits, elapsed, strict=True):
            limit._elapsed_steps = steps
        return last if self._meter.is_over else observation


def _changing_returns(env: Env) -> list[Any]:
    layers = layers_of(env)
    monitor = _monitor_in(wrappers_of(env))
    above_monitor = layers[: layers.index(monitor)] if monitor else []
    return [
        it for it in layers if _is_for_training(it) or (it in above_monitor and is_a(it, "RewardWrapper"))
    ]


def _monitor_in(wrappers: list[Any]) -> Any:
    return next((wrapper for wrapper in wrappers if is_a(wrapper, "Monitor")), None)


def _is_for_training(layer: Any) -> bool:
    changes_rewards = is_a(layer, *_CHANGE_REWARDS) or (is_a(layer, "TransformReward") and _clips(layer))
    return changes_rewards or _pauses_with_each_life(layer) or _restarts_with_each_life(layer)


def _clips(wrapper: Any) -> bool:
    """Whether the wrapper clips as `np.sign` and `np.clip` do. Other transforms may be part of the task."""
    with contextlib.suppress(Exception):
        lowest, low, high, highest = map(wrapper.reward, _HUGE_REWARDS)
        return bool(lowest == low < 0 < high == highest)
    return False


def _pauses_with_each_life(layer: Any) -> bool:
    """Whether the layer is an EpisodicLifeEnv, of which SB3, CleanRL and RLlib each have a copy."""
    return is_a(layer, "Wrapper") and {"was_real_done", "lives"} <= vars(layer).keys()


def _restarts_with_each_life(layer: Any) -> bool:
    return is_a(layer, "AtariPreprocessing") and bool(vars(layer).get("terminal_on_life_loss"))


def _statistics_of(layer: Any) -> bytes:
    """The state of a wrapper's RunningMeanStd objects, of whichever library."""
    held = [getattr(it, "__dict__", {}) for it in vars(layer).values()] if is_a(layer, "Wrapper") else []
    return encode([[it["mean"], it["count"]] for it in held if {"mean", "var", "count"} <= it.keys()], repr)


def _is_empty(statistics: Any) -> bool:
    return statistics is not None and not np.any(statistics.mean) and bool(np.all(statistics.var == 1))


def _names(layers: list[Any]) -> str:
    return " and ".join(dict.fromkeys(type(layer).__name__ for layer in layers))
