"""Takes off the wrappers with which PettingZoo checks its caller.

Every attribute that is read through them fails a look-up first, which is a quarter of a step of mpe2.
A simulator always calls in the right order, and `AgentsEnv` checks the actions in their place.
"""

from typing import Any

_ORDER = "pettingzoo.utils.wrappers.order_enforcing.OrderEnforcingWrapper"
_ACTIONS = "pettingzoo.utils.wrappers.assert_out_of_bounds.AssertOutOfBoundsWrapper"
_TO_PARALLEL = "pettingzoo.utils.conversions.aec_to_parallel_wrapper"


def without_checks(game: Any) -> tuple[Any, bool]:
    """Returns the game without its outermost such wrappers, and whether one of them checked actions."""
    if _class_of(game) == _TO_PARALLEL:
        game.aec_env, checked_actions = without_checks(game.aec_env)
        return game, checked_actions
    checked_actions = False
    while _only_checks(game):
        checked_actions |= _class_of(game) == _ACTIONS
        game = game.env
    return game, checked_actions


def _only_checks(layer: Any) -> bool:
    """False for a wrapper that has been given attributes, or that hides an env's own `last`."""
    return (
        _class_of(layer) in (_ORDER, _ACTIONS)
        and vars(layer).keys() <= {"env", "_has_reset", "_has_updated"}
        and type(layer).last is type(layer.env).last
    )


def _class_of(layer: object) -> str:
    """The class's full name. A subclass has another, since it may do more than check."""
    return f"{type(layer).__module__}.{type(layer).__qualname__}"
