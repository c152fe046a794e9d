"""What a policy gets and returns, and what the runner's loop asks of every kind of policy."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gymfleet.episodes.recording import Recording
from gymfleet.policies.stateful import PolicyCopies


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
    """A generator seeded for this episode alone. Draw from it, and episodes repeat exactly."""
    task: list[str | None]
    """The name of the episode's task, or None in a job without `env.tasks`."""


@dataclass(frozen=True)
class PolicyOutput:
    """What a policy may return instead of bare actions. Each part has one entry for each row."""

    actions: Any
    extras: Mapping[str, Any] | None = None
    """Kept with each step, such as log-probabilities and values."""
    state: Any = None
    """Comes back in `context.state` at the episode's next step."""


class Choices(NamedTuple):
    """Each has an entry for each episode."""

    actions: Sequence[Any]
    extras: Sequence[dict[str, Any]]
    states: Sequence[Any]

    @classmethod
    def joined(cls, parts: Iterable["Choices"]) -> "Choices":
        whole: tuple[list[Any], list[Any], list[Any]] = [], [], []
        for part in parts:
            for column, more in zip(whole, part, strict=True):
                column += more
        return cls(*whole)


class LoadedPolicy:
    """A policy in a runner, ready to be asked."""

    copies: PolicyCopies | None = None
    """If the policy remembers its episode. It is then best given one at a time."""

    def choose(self, episodes: Sequence[Recording]) -> Choices:
        """The next action of each episode."""
        raise NotImplementedError
