"""An episode's score: all that an evaluation keeps of it."""

import copy
import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gymfleet.episodes.match import Match
from gymfleet.episodes.recording import Recording
from gymfleet.episodes.success import SuccessWatch, number_in
from gymfleet.spec.faults import Fault

# The actions of a longer episode are not kept, so it cannot be filmed.
_MAX_ACTIONS = 50_000


class Score(NamedTuple):
    """One episode's outcome. Ledgers store it by these names, and older ones lack the last fields."""

    task: str | None
    # The episode's number within its task.
    number: int
    seed: int
    length: int = 0
    total_reward: float = 0
    max_reward: float | None = None
    success: bool | None = None
    success_any: bool | None = None
    success_last: bool | None = None
    # The values of `evaluate.metrics` by their names, with None for one that the episode did not report.
    metrics: Mapping[str, float | None] = {}
    # The digest of its first observation, if it had one.
    start: str | None = None
    retries: int = 0
    # The kind of the fault that ended its last try, and the id of the report.
    fault: str | None = None
    fault_report: str | None = None
    code: int = 0
    solved_at_reset: bool = False
    # See `SuccessWatch.oddity`.
    oddity: str | None = None
    # A dataset has it in the episode's entry instead.
    instruction: str | None = None
    # Each agent's return, if the env has several.
    returns: Mapping[str, float] = {}

    @property
    def key(self) -> tuple[str | None, int]:
        """What tells the episode from the others that its policy plays."""
        return self.task, self.number

    def index_among(self, tasks: Sequence[str | None]) -> int:
        """The episode's index in its job, where tasks take turns."""
        return self.number * len(tasks) + tasks.index(self.task)

    @property
    def is_unplayed(self) -> bool:
        """Whether its reset failed on every try, which says nothing about the policy."""
        # A lost worker takes the first observation with it, at whatever step it goes.
        return self.fault not in (None, "lost") and self.start is None and not self.length

    def as_tried(self, retries: int, fault: Fault | None) -> "Score":
        """The score with its retries, and with the fault that ended its last try."""
        kind, report = (fault.kind, fault.id) if fault else (None, None)
        return self._replace(retries=retries, fault=kind, fault_report=report)

    def has_outcome_of(self, other: "Score") -> bool:
        returns = [(self.total_reward, other.total_reward)]
        returns += ((own, other.returns.get(agent, math.nan)) for agent, own in self.returns.items())
        return (self.length, bool(self.success)) == (other.length, bool(other.success)) and all(
            math.isclose(*pair, rel_tol=1e-6, abs_tol=1e-9) for pair in returns
        )


class ScoreKeeper:
    """Takes the steps out of a running episode, so that its frames do not pile up."""

    def __init__(self, episode: Recording, metrics: Mapping[str, tuple[str, str]] = {}) -> None:
        """`metrics` has the `key` and the `over` of each, by its name."""
        self._metrics = metrics
        # By key, the numbers of all steps, where a metric needs more than the last.
        self._numbers = {key: list[float]() for key, over in metrics.values() if over != "last"}
        self._start = digest_of(episode.observations[0]) if episode.observations else None
        self._watch = SuccessWatch(episode.success_rule, episode.infos[:1])
        self._rewards: list[float] = []
        self.actions: list[Any] | None = []

    @classmethod
    def of(cls, episode: Recording, metrics: Mapping[str, tuple[str, str]] = {}) -> "ScoreKeeper":
        """The episode's keeper, after it has taken all the steps so far."""
        keeper: ScoreKeeper = episode.kept or cls(episode, metrics)
        keeper._watch.add(episode.infos[1:])
        keeper._rewards += episode.rewards
        for key, numbers in keeper._numbers.items():
            numbers.extend(it for info in episode.infos[1:] if (it := number_in(info, key)) is not None)
        if keeper.actions is not None:
            keeper.actions += episode.actions
        if len(keeper._rewards) > _MAX_ACTIONS:
            keeper.actions = None
        episode.kept = keeper
        episode.drop_steps()
        return keeper

    def score(self, episode: Recording, faulted: bool = False) -> Score:
        total = float(np.sum(self._rewards, dtype=np.float64))
        own = {episode.agent: total} if episode.agent else {}
        return Score(
            episode.task,
            episode.number,
            episode.seed,
            len(self._rewards),
            total,
            max(self._rewards, default=None),
            *self._watch.verdicts(faulted),
            {name: None if faulted else self._measure(episode, *it) for name, it in self._metrics.items()},
            self._start,
            solved_at_reset=bool(self._watch.at_reset),
            oddity=self._watch.oddity,
            returns=dict(episode.returns) if isinstance(episode, Match) else own,
        )

    def _measure(self, episode: Recording, key: str, over: str) -> float | None:
        if over == "last":
            return finite(number_in(episode.infos[-1], key))
        numbers = np.array(self._numbers[key], np.float64)
        return finite(getattr(numbers, over)()) if len(numbers) else None


def has_succeeded(episode: Recording) -> bool:
    """Whether a running episode counts as a success, also by the steps that its keeper has taken."""
    watch = copy.deepcopy((episode.kept or ScoreKeeper(episode))._watch)
    watch.add(episode.infos[1:])
    return bool(watch.verdicts(faulted=False)[0])


def finite(value: float | None) -> float | None:
    """The value as a float, or None if JSON cannot hold it."""
    return float(value) if value is not None and abs(value) < 1e308 else None


def digest_of(observation: Any) -> str:
    """An observation's digest, which is the same whether it comes from a simulator or from a dataset."""
    digest = hashlib.blake2b(digest_size=8)
    for part in _leaves(observation):
        digest.update(part)
    return digest.hexdigest()


def _leaves(value: Any) -> Iterator[bytes]:
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value, key=str)]
    if isinstance(value, list | tuple):
        for part in value:
            yield from _leaves(part)
    elif isinstance(value, str | bytes):
        yield value if isinstance(value, bytes) else value.encode(errors="backslashreplace")
    else:
        array = np.asarray(value)
        yield (array if array.dtype == np.uint8 else array.astype(np.float64)).tobytes()
