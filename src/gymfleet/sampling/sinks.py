"""Where a runner puts the steps that it has recorded."""

import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, ClassVar, NamedTuple

from gymfleet.episodes.episode import Episode, Fragment
from gymfleet.episodes.recording import Recording
from gymfleet.episodes.score import Score, ScoreKeeper
from gymfleet.errors import EnvError
from gymfleet.leasing.tasks import TaskSpaces
from gymfleet.spec.faults import Fault
from gymfleet.spec.policy import MAX_CHUNK
from gymfleet.wire.actions import pack_actions
from gymfleet.wire.values import Buffer, decode, encode

# A call works at least this long when it can, so that Ray's millisecond a call does not show.
SLICE_SECONDS = 0.05
# And no longer than about this, so that a long episode does not keep the runner from its next order.
_LONGEST_SLICE_SECONDS = 0.5


@dataclass(frozen=True)
class Receipt:
    """What the plan gets for steps that a sink has taken: the steps themselves, or where they are."""

    index: int
    steps: int
    # Encoded, so that the sampler gets arrays of its own rather than read-only views of Ray's store.
    data: bytes
    ends_episode: bool = True
    # The fault that cut these steps short.
    fault: Fault | None = None


class Closed(NamedTuple):
    """What a sink has kept back until the end of its order."""

    receipts: Sequence[Receipt] = ()
    # Files for the client to store, by name.
    files: Mapping[str, IO[bytes]] = {}
    warnings: Mapping[str, str] = {}


@dataclass(kw_only=True)
class Sink:
    """Turns recorded steps into receipts. A sink travels with each order, and runs in the runner."""

    # Whether the policy acts for a learner, and whether the env is reset for a score.
    for_training: ClassVar[bool] = False
    is_scored: ClassVar[bool] = False
    # How long the order lasts once an episode has ended.
    seconds: float = SLICE_SECONDS
    # Whether a running episode keeps all its steps.
    holds_whole_episodes: bool = True

    @property
    def keeps_observations(self) -> bool:
        """Whether the sink reads observations that the policy does not."""
        return True

    def room(self, steps: int, seconds: float, ended: int) -> int:
        """How many more steps the simulator may take after so many. At 0 the runner reports."""
        return 0 if seconds >= max(self.seconds, 0 if ended else _LONGEST_SLICE_SECONDS) else MAX_CHUNK

    def wants_running(self, steps: int) -> bool:
        """Whether to take the running episodes after so many steps, although the order goes on."""
        return False

    def follower(self, episodes: Iterable[Recording], spaces: TaskSpaces) -> Callable[[], None] | None:
        """What to do with the running episodes while the simulator works on a request, if anything."""
        return None

    def take(
        self, episodes: Iterable[Recording], spaces: TaskSpaces, fault: Fault | None = None
    ) -> list[Receipt]:
        """Gets episodes as they end, and before each report those that are running or that `fault` ended."""
        raise NotImplementedError

    def close(self) -> Closed:
        """Called before the report, also after an error."""
        return Closed()


class EpisodeSink(Sink):
    """Sends whole episodes back to the client, and what there is of one that a fault is blamed on."""

    def take(
        self, episodes: Iterable[Recording], spaces: TaskSpaces, fault: Fault | None = None
    ) -> list[Receipt]:
        return [
            Receipt(e.index, len(e.rewards), _encoded(e.as_episode(*spaces[e.role])), fault=fault)
            for e in episodes
            if _is_due(e, fault)
        ]


@dataclass
class FragmentSink(Sink):
    """Sends back all that the envs did in `steps` steps, whether or not their episodes have ended."""

    for_training = True
    steps: int
    # The most steps of a fragment. `steps` is a multiple of it.
    window: int
    holds_whole_episodes: bool = field(default=False, kw_only=True)

    def room(self, steps: int, seconds: float, ended: int) -> int:
        return self.window - steps % self.window if steps < self.steps else 0

    def wants_running(self, steps: int) -> bool:
        return steps < self.steps and not steps % self.window

    def take(
        self, episodes: Iterable[Recording], spaces: TaskSpaces, fault: Fault | None = None
    ) -> list[Receipt]:
        return [
            Receipt(e.index, len(e.rewards), _encoded(e.take_fragment(*spaces[e.role])), e.has_ended, fault)
            for e in episodes
            if e.rewards
        ]


@dataclass
class ScoreSink(Sink):
    """Sends back each episode's score, and only if asked its actions or all its steps."""

    is_scored = True
    metrics: Mapping[str, tuple[str, str]]
    keeps_actions: bool
    # No memory limit stops an episode whose steps are dropped.
    max_steps: int

    @property
    def keeps_observations(self) -> bool:
        return self.holds_whole_episodes

    def take(
        self, episodes: Iterable[Recording], spaces: TaskSpaces, fault: Fault | None = None
    ) -> list[Receipt]:
        receipts = []
        for episode in episodes:
            steps = episode.start + len(episode.rewards)
            if _is_due(episode, fault):
                data = self.encoded(episode, spaces, bool(fault))
                receipts.append(Receipt(episode.index, steps, data, fault=fault))
            elif steps > self.max_steps:
                raise EnvError(
                    f"episode {episode.index} has not ended after {steps:,} steps; set a limit",
                    "spec.env.maxEpisodeSteps",
                )
            elif not (self.holds_whole_episodes or fault):
                ScoreKeeper.of(episode, self.metrics)
        return receipts

    def encoded(self, episode: Recording, spaces: TaskSpaces, faulted: bool) -> bytes:
        """The bytes of a receipt, which `unpack_score` reads."""
        whole = episode.as_episode(*spaces[episode.role]).to_bytes() if self.holds_whole_episodes else None
        keeper = ScoreKeeper.of(episode, self.metrics)
        sends_actions = self.keeps_actions and not faulted
        actions = pack_actions(keeper.actions) if sends_actions and keeper.actions else None
        score = keeper.score(episode, faulted)._replace(instruction=episode.instruction)
        return encode([list(score), actions, whole])


def unpack_score(data: bytes) -> tuple[Score, str | None, bytes | None]:
    """The score in a ScoreSink's receipt, the packed actions, and the encoded episode."""
    fields, actions, episode = decode(data)
    return Score(*fields), actions, episode


@dataclass(frozen=True)
class _JoinedOnArrival:
    """Arrives as bytes. Ray takes the parts from where they are, which saves the runner two copies."""

    parts: list[Buffer]

    def __reduce__(self) -> tuple[Any, ...]:
        return b"".join, (list(map(pickle.PickleBuffer, self.parts)),)


def _is_due(episode: Recording, fault: Fault | None) -> bool:
    """Whether to send the episode: after a fault only the one to blame, and otherwise any that has ended."""
    return episode.index == fault.episode if fault else episode.has_ended


def _encoded(steps: Episode | Fragment) -> Any:
    parts = steps.to_parts()
    return parts[0] if len(parts) == 1 else _JoinedOnArrival(parts)
