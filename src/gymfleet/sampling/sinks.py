"""Where a runner puts the steps that it has recorded."""

import pickle
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from gymfleet.episodes.episode import Episode, Fragment
from gymfleet.episodes.recording import Recording
from gymfleet.spec.faults import Fault
from gymfleet.spec.policy import MAX_CHUNK
from gymfleet.wire.spaces import Space
from gymfleet.wire.values import Buffer

# A call works at least this long when it can, so that Ray's millisecond a call does not show.
SLICE_SECONDS = 0.05
# And no longer than about this, so that a long episode does not keep the runner from its next order.
_LONGEST_SLICE_SECONDS = 0.5


@dataclass(frozen=True)
class Receipt:
    """What the plan gets for steps that a sink has taken. These sinks put the steps themselves in it."""

    index: int
    steps: int
    # Encoded, so that the sampler gets arrays of its own rather than read-only views of Ray's store.
    data: bytes
    ends_episode: bool = True
    # The fault that cut these steps short.
    fault: Fault | None = None


class Sink(Protocol):
    """It travels with each order, and runs in the runner."""

    holds_whole_episodes: ClassVar[bool]

    def room(self, steps: int, seconds: float, receipts: int) -> int:
        """How many more steps the simulator may take after so many. At 0 the runner reports."""

    def take(
        self, episodes: Iterable[Recording], spaces: tuple[Space, Space], fault: Fault | None = None
    ) -> list[Receipt]:
        """Gets episodes as they end, and before each report those that are running or that `fault` ended."""


class EpisodeSink:
    """Sends whole episodes back to the client, and what there is of one that a fault is blamed on."""

    holds_whole_episodes: ClassVar[bool] = True

    def room(self, steps: int, seconds: float, receipts: int) -> int:
        return 0 if seconds >= (SLICE_SECONDS if receipts else _LONGEST_SLICE_SECONDS) else MAX_CHUNK

    def take(
        self, episodes: Iterable[Recording], spaces: tuple[Space, Space], fault: Fault | None = None
    ) -> list[Receipt]:
        return [
            Receipt(e.index, len(e.rewards), _encoded(e.as_episode(*spaces)), fault=fault)
            for e in episodes
            if (e.index == fault.episode if fault else e.has_ended)
        ]


@dataclass(frozen=True)
class FragmentSink:
    """Sends back all that the envs did in `steps` steps, whether or not their episodes have ended."""

    holds_whole_episodes: ClassVar[bool] = False
    steps: int

    def room(self, steps: int, seconds: float, receipts: int) -> int:
        return self.steps - steps

    def take(
        self, episodes: Iterable[Recording], spaces: tuple[Space, Space], fault: Fault | None = None
    ) -> list[Receipt]:
        return [
            Receipt(e.index, len(e.rewards), _encoded(e.take_fragment(*spaces)), e.has_ended, fault)
            for e in episodes
            if e.rewards
        ]


@dataclass(frozen=True)
class _JoinedOnArrival:
    """Arrives as bytes. Ray takes the parts from where they are, which saves the runner two copies."""

    parts: list[Buffer]

    def __reduce__(self) -> tuple[Any, ...]:
        return b"".join, (list(map(pickle.PickleBuffer, self.parts)),)


def _encoded(steps: Episode | Fragment) -> Any:
    parts = steps.to_parts()
    return parts[0] if len(parts) == 1 else _JoinedOnArrival(parts)
