"""What a policy gets and returns, and what the runner's loop asks of every kind of policy."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from gymfleet.episodes.recording import Recording
from gymfleet.episodes.timing import Timing
from gymfleet.errors import PolicyError
from gymfleet.simulator.arguments import accepts


@dataclass(frozen=True)
class PolicyContext:
    """The second argument of a policy that takes two. Each member has one entry for each row."""

    episode: Any
    """The episode's index. Rows shift as episodes end."""
    state: list[Any]
    """That row's part of the state that the policy last returned in this episode. None at first."""
    first: Any
    """Whether this is the episode's first step."""
    info: list[dict[Any, Any]]
    """The info that came with the observation."""
    rng: list[np.random.Generator]
    """A generator seeded for this episode and agent alone. Draw from it, and episodes repeat exactly."""
    task: list[str | None]
    """The name of the episode's task, or None in a job without `env.tasks`."""
    instruction: list[str | None]
    """The episode's instruction, or None in a job without `env.instruction`."""
    agent: list[str | None]
    """The name of the row's agent, or in a Unity scene of its behaviour. None if the env has one agent."""


@dataclass(frozen=True)
class PolicyOutput:
    """What a policy may return instead of bare actions. Each part has one entry for each row."""

    actions: Any
    """With `chunk`, each row's entry is a chunk of actions. Its extras are then kept with each of them."""
    extras: Mapping[str, Any] | None = None
    """Kept with each step, such as log-probabilities and values."""
    state: Any = None
    """Comes back in `context.state` at the episode's next step."""


@dataclass(frozen=True)
class AdapterContext:
    """The second argument of a server's adapter. It has the members of a `PolicyContext`, for one row."""

    episode: int
    state: Any
    first: bool
    info: dict[Any, Any]
    rng: np.random.Generator
    task: str | None
    instruction: str | None
    agent: str | None = None


class Effort(NamedTuple):
    """The calls and the queueing that an answer took."""

    # Calls of the policy. A call that other runners share counts in part, and a server's calls are unknown.
    calls: float = 1
    queued_seconds: float = 0


ONE_CALL = Effort()


def reset_of(policy: Any) -> Callable[[], object] | None:
    """The policy's `reset`, or for a method its object's, if that can be called with no argument."""
    while isinstance(policy, functools.partial):
        policy = policy.func
    reset = getattr(policy.__self__ if inspect.ismethod(policy) else policy, "reset", None)
    return reset if accepts(reset, 0) else None


def require_no_reset(has_reset: bool) -> None:
    """Refuses to share a policy that has `reset`."""
    if has_reset:
        raise PolicyError(
            "the policy has reset() or is a LeRobot model with a history, so it keeps an episode's memory in "
            "itself, and cannot be shared; leave shared out, or in your own code keep the memory in "
            "PolicyOutput.state, and if it queues actions, return them all and set chunk"
        )


class PolicyCopies:
    """Gives each running episode its own copy of a policy that remembers, and resets it in between."""

    # By a policy's id, who plays agents with the original. Other spaces or patterns may have it too.
    _owners: ClassVar[WeakValueDictionary[int, "PolicyCopies"]] = WeakValueDictionary()

    def __init__(self, policy: Callable[..., Any]) -> None:
        self._policy = policy
        self._free = [policy]
        # The copy, and the index of the episode that it remembers.
        self._by_slot: dict[int, tuple[Callable[..., Any], int | None]] = {}

    @property
    def slots(self) -> list[int]:
        return list(self._by_slot)

    def for_episode(self, episode: Recording) -> Callable[..., Any]:
        if (
            episode.agent
            and not self._by_slot
            and self._owners.setdefault(id(self._policy), self) is not self
        ):
            self._free = []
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


class LoadedPolicy:
    """A policy in a runner, ready to be asked."""

    copies: PolicyCopies | None = None
    """Set if the policy remembers its episode. Such a policy is best given one episode at a time."""

    @property
    def warnings(self) -> Mapping[str, str]:
        """Warnings by topic. Topics begin with "policy", so that an evaluation can add the policy's name."""
        return {}

    def choose(self, episodes: Sequence[Recording]) -> Effort:
        """Sets each episode's `planned` to its next action, or to a chunk of them."""
        raise NotImplementedError

    def choose_one(self, episode: Recording, timing: Timing) -> None:
        """Does what `choose` does for one episode, and adds the calls and the queueing to `timing`."""
        calls, queued = self.choose([episode])
        timing.note_answer(0, calls, 0, queued)

    def answering(self, episode: Recording) -> "LoadedPolicy":
        """The policy to which `choose` would pass that episode on."""
        return self

    def finish(self, episodes: Sequence[Recording]) -> None:
        """Hook that is called with the episodes that have ended."""
