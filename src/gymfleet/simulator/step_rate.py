"""Finds how many steps an env takes in a second of simulated time."""

import contextlib
import inspect
import math
import numbers
from typing import Any

from gymfleet.simulator.layers import is_a, layers_of

_ATARI_FRAMES_PER_SECOND = 60
# Rates win over durations: in an env that has both, such as PushT, `dt` is the physics' shorter step.
_RATES = ("control_freq", "control_hz")
_DURATIONS = ("step_dt", "control_timestep", "dt")


class StepRate:
    """Counts the steps that reach the layer which states a rate, to see any wrapper that skips frames.

    The counter stays in the env, so use this class only in a trial.
    """

    def __init__(self, env: Any) -> None:
        self._stated: float | None = None
        self._calls = 0
        for layer in layers_of(env):
            with contextlib.suppress(Exception):  # a property may raise, and a rate is not worth a fault
                self._stated = _stated_rate(layer)
                if self._stated:
                    self._count_steps(layer)
                    return

    def after_one_step(self) -> float | None:
        """The steps per second, or None if the env does not say how long a step is."""
        return round(self._stated / self._calls, 6) if self._stated and self._calls else None

    def _count_steps(self, layer: Any) -> None:
        step = layer.step

        def counted(*args: Any, **kwargs: Any) -> Any:
            self._calls += 1
            return step(*args, **kwargs)

        layer.step = counted


def _stated_rate(layer: Any) -> float | None:
    if is_a(layer, "AtariEnv"):
        frames = _positive(layer, "_frameskip")
        return frames and _ATARI_FRAMES_PER_SECOND / frames
    if type(layer).__module__.startswith("gymnasium.envs.box2d."):
        return float(layer.metadata["render_fps"])
    rates = [_positive(layer, name) for name in _RATES]
    durations = [_positive(layer, name) for name in _DURATIONS]
    if is_a(layer, "CartPoleEnv"):  # elsewhere `tau` may be a torque
        durations.append(_positive(layer, "tau"))
    if is_a(layer, "RobotTaskEnv"):  # panda-gym's
        durations.append(_positive(layer.sim, "dt"))
    rates += [1 / seconds for seconds in durations if seconds]
    return next(filter(None, rates), None)


def _positive(owner: Any, name: str) -> float | None:
    """The owner's own positive attribute or method result. What a wrapper only passes on is ignored."""
    if inspect.getattr_static(owner, name, None) is None:
        return None
    value = getattr(owner, name)
    if inspect.ismethod(value):
        value = value()
    return float(value) if isinstance(value, numbers.Real) and 0 < float(value) < math.inf else None
