"""Quicker subclasses of the wrappers that PettingZoo's envs come in, which keep all their checks.

The originals pass an attribute on in `__getattr__`, which Python calls only after a look-up has failed.
A step reads dozens that way.
"""

import operator
from typing import Any

from gymnasium import spaces
from pettingzoo.utils import wrappers

from gymfleet.simulator.layers import layers_of


def quicken(game: Any) -> None:
    """Changes the class of the game's wrappers. Call it after a reset, since they refuse reads until then."""
    for layer in layers_of(game):
        if type(layer) in _QUICKER and vars(layer).keys().isdisjoint(vars(_PassesOn)):
            layer.__class__ = _QUICKER[type(layer)]


def _passed_on(name: str) -> property:
    def set_own(wrapper: Any, value: Any) -> None:
        wrapper.__class__ = _ORIGINALS[type(wrapper)]  # which then reads the wrapper's own value
        setattr(wrapper, name, value)

    return property(operator.attrgetter(f"env.{name}"), set_own)


class _PassesOn:
    """What a step reads of the wrapped env."""

    agents = _passed_on("agents")
    agent_selection = _passed_on("agent_selection")
    rewards = _passed_on("rewards")
    _cumulative_rewards = _passed_on("_cumulative_rewards")
    terminations = _passed_on("terminations")
    truncations = _passed_on("truncations")
    infos = _passed_on("infos")


class OrderEnforcingWrapper(wrappers.OrderEnforcingWrapper, _PassesOn):  # type: ignore[misc]
    def __str__(self) -> str:
        return str(self.env)  # the original adds its name only in a subclass


class AssertOutOfBoundsWrapper(wrappers.AssertOutOfBoundsWrapper, _PassesOn):  # type: ignore[misc]
    def step(self, action: Any) -> None:
        if action is not None and _is_choice(self.action_space(self.agent_selection), action):
            self.env.step(action)
        else:
            super().step(action)


def _is_choice(space: Any, action: Any) -> bool:
    """A quicker `contains` for the usual action. False calls for a closer look."""
    is_usual = type(space) is spaces.Discrete and type(action) is type(space.n)
    return is_usual and 0 <= int(action) - int(space.start) < int(space.n)


_ORIGINALS = {kind: kind.__bases__[0] for kind in (OrderEnforcingWrapper, AssertOutOfBoundsWrapper)}
_QUICKER = {original: kind for kind, original in _ORIGINALS.items()}
