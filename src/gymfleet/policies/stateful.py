"""Policies that remember an episode in themselves, and have a `reset()` to forget it, as LeRobot's do."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from gymfleet.episodes.recording import Recording
from gymfleet.errors import PolicyError


def reset_of(policy: Any) -> Callable[[], object] | None:
    """Its `reset`, or that of the object whose method it is, if that can be called with no argument."""
    while isinstance(policy, functools.partial):
        policy = policy.func
    reset: Any = getattr(policy.__self__ if inspect.ismethod(policy) else policy, "reset", None)
    try:
        inspect.signature(reset).bind()
    except TypeError:
        return None
    except ValueError:  # native callables have no signature
        pass
    return reset  # type: ignore[no-any-return]


class PolicyCopies:
    """One for each slot whose episodes overlap another's, so that none sees two episodes at once."""

    def __init__(self, policy: Callable[..., Any]) -> None:
        self._policy = policy
        self._free = [policy]
        # The copy, and the index of the episode that it has in mind.
        self._by_slot: dict[int, tuple[Callable[..., Any], int | None]] = {}

    @property
    def slots(self) -> list[int]:
        return list(self._by_slot)

    def for_episode(self, episode: Recording) -> Callable[..., Any]:
        policy, index = self._by_slot.get(episode.slot) or (self._take(), None)
        self._by_slot[episode.slot] = policy, episode.index
        if episode.is_new or index != episode.index:
            reset = reset_of(policy)
            assert reset
            reset()
        return policy

    def release(self, slots: Iterable[int]) -> None:
        self._free += (self._by_slot.pop(slot)[0] for slot in slots if slot in self._by_slot)

    def _take(self) -> Callable[..., Any]:
        if self._free:
            return self._free.pop()
        try:
            if (another := copy.deepcopy(self._policy)) is not self._policy:
                return another
            cause = "it is a function"
        except Exception as error:
            cause = f"{type(error).__name__}: {error!s:.200}"
        raise PolicyError(
            "the policy has reset(), so episodes that run at once each need a copy of it, and it cannot be "
            f"copied ({cause}); keep its memory in PolicyOutput.state instead"
        )
