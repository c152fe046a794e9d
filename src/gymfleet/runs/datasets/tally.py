"""The running totals of a collect. They are stored with the episodes, so a resumed run goes on from them."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

from pydantic import BaseModel, Field

from gymfleet.episodes.score import finite
from gymfleet.episodes.success import judged_by_others, oddity_warning, solved_at_reset_warning
from gymfleet.runs.datasets.entries import Entry
from gymfleet.spec.faults import Fault
from gymfleet.spec.status import Summary, TaskSummary, TimeSpent

_MAX_WARNINGS = 20
_MAX_MARKS = 120
_MAX_NAMED, _MAX_AGENTS = 10, 32


class Totals(BaseModel):
    """The counts of one task, or of all."""

    # The episodes and steps that are in the dataset.
    episodes: int = 0
    steps: int = 0
    # Attempts are counted only with `keep: successes`.
    attempts: int | None = None
    # Attempts in which the policy got to act, whether or not they were kept.
    played: int = 0
    finished: int = 0
    failed_episodes: int = 0
    total_reward: float = 0
    successes: int | None = None
    faults: dict[str, int] = Field(default_factory=dict)

    def add(self, entry: Entry, only_successes: bool) -> None:
        score = entry.score
        self.played += not score.is_unplayed
        self.failed_episodes += bool(score.fault)
        if only_successes:
            self.attempts = (self.attempts or 0) + 1
        if score.success is not None or only_successes:
            self.successes = (self.successes or 0) + bool(score.success)
        if entry.position is None:
            return
        self.episodes += 1
        self.steps += score.length
        if not score.fault:  # formats 1 and 2 kept episodes that were cut short
            self.finished += 1
            self.total_reward += score.total_reward

    def figures(self, judged: int) -> dict[str, Any]:
        """The fields that all summaries have. `judged` counts the episodes that the success rate is of."""
        mean = self.total_reward / self.finished if self.finished else None
        return {
            "episodes": self.episodes,
            "attempts": self.attempts,
            "steps": self.steps,
            # Finite rewards can still add up to an infinity, which JSON cannot hold.
            "mean_return": mean if mean is not None and abs(mean) < float("inf") else None,
            "success_rate": (self.successes or 0) / judged if judged else None,
            "faults": dict(self.faults),
            "failed_episodes": self.failed_episodes,
        }


class Tally(Totals):
    """The totals of a whole run, and those of each task."""

    retries: int = 0
    solved_at_reset: int = 0
    oddity: str | None = None
    # The first attempts that were cut short, and are not in the dataset.
    cut_short: list[int] = Field(default_factory=list)
    videos: int = 0
    seconds: float = 0
    # Only the latest run's time, since a resumed run may have other settings.
    time: TimeSpent | None = None
    warnings: dict[str, str] = Field(default_factory=dict)
    tasks: dict[str, Totals] = Field(default_factory=dict)
    # Seconds and steps so far, at intervals that grow with the run.
    marks: list[tuple[float, int]] = Field(default_factory=list)
    # For the first agents, how many episodes each has in the dataset, and the sum of their returns.
    agents: dict[str, tuple[int, float]] = Field(default_factory=dict)

    @property
    def mean_returns(self) -> dict[str, float | None]:
        """Each agent's mean return. Empty unless there are several agents."""
        agents = dict(self.agents)  # another thread may be adding to them
        return {name: finite(total / count) for name, (count, total) in agents.items() if len(agents) > 1}

    def without_episodes(self) -> Self:
        """A copy with only what cannot be counted again from a dataset's ledger."""
        tasks = {name: Totals(faults=task.faults) for name, task in self.tasks.items()}
        kept = self.model_dump(include={"faults", "seconds", "time", "warnings", "marks"})
        return type(self)(**kept, tasks=tasks)

    def add_entry(self, entry: Entry, only_successes: bool) -> None:
        for totals in self._affected_by(entry.score.task):
            totals.add(entry, only_successes)
        for agent, own in entry.score.returns.items() if entry.position is not None else ():
            if agent in self.agents or len(self.agents) < _MAX_AGENTS:
                count, total = self.agents.get(agent, (0, 0.0))
                self.agents[agent] = count + 1, total + own
        self.retries += entry.score.retries
        self.solved_at_reset += entry.score.solved_at_reset
        self.oddity = self.oddity or entry.score.oddity
        if entry.score.fault and entry.position is None and len(self.cut_short) < _MAX_NAMED:
            self.cut_short.append(entry.attempt)

    def count(self, entry: Entry, only_successes: bool) -> None:
        """Add an attempt that has just been decided, and mark the progress if a mark is due."""
        self.add_entry(entry, only_successes)
        if self.seconds - (self.marks[-1][0] if self.marks else 0) > max(1, 2 * self.seconds / _MAX_MARKS):
            kept = self.marks if len(self.marks) < _MAX_MARKS else self.marks[1::2]
            self.marks = [*kept, (round(self.seconds, 2), self.steps)]

    def count_fault(self, fault: Fault) -> None:
        for totals in self._affected_by(fault.task):
            totals.faults[fault.kind] = totals.faults.get(fault.kind, 0) + 1

    def warn(self, warning: str, topic: str | None = None) -> None:
        if len(self.warnings) < _MAX_WARNINGS:
            self.warnings.setdefault(topic or warning, warning)

    def summary(self, dataset: str | None, keys: Mapping[str | None, str | None]) -> Summary:
        """The run's summary so far. `keys` has each task's `env.success.key`."""
        tasks = dict(self.tasks)  # another thread may be adding to them
        judged = {} if self.successes is None else _judged_episodes(tasks, keys)
        all_judged = 0 if self.successes is None else sum(judged.values()) or self.played
        return Summary(
            **self.figures(all_judged),
            steps_per_second=round(self.steps / self.seconds, 1) if self.seconds else 0.0,
            retries=self.retries,
            tasks={name: TaskSummary(**task.figures(judged.get(name, 0))) for name, task in tasks.items()},
            mean_returns=self.mean_returns or None,
            time=self.time,
            videos=self.videos,
            warnings=[*self._findings(), *self.warnings.values()],
            dataset=dataset,
        )

    def _findings(self) -> Iterator[str]:
        """The warnings that follow from the counts, and so stay true after a resume."""
        unfinished = self.episodes - self.finished
        if left_out := self.failed_episodes - unfinished:
            more = left_out - len(self.cut_short)
            named = ", ".join(map(str, self.cut_short)) + (f" and {more:,} more" if more > 0 else "")
            yield (
                f"faults cut {left_out:,} of the episodes short, so the dataset leaves out attempt"
                f"{'s' * (left_out > 1)} {named}; episodes.csv has their seeds"
            )
        if unfinished:
            yield (
                f"an earlier gymfleet kept {unfinished:,} of the episodes although a fault cut them short; "
                "train only on those whose `fault` in episodes.csv is empty"
            )
        if self.oddity:
            yield oddity_warning(self.oddity)
        if self.solved_at_reset:
            yield solved_at_reset_warning(self.solved_at_reset, self.played)

    def _affected_by(self, task: str | None) -> list[Totals]:
        if task is not None and task not in self.tasks:
            self.tasks[task] = Totals()
        return [self] if task is None else [self, self.tasks[task]]


def _judged_episodes(tasks: Mapping[str, Totals], keys: Mapping[str | None, str | None]) -> dict[str, int]:
    """By task, the episodes that enter success rates. An episode cut short after its reset is a failure."""
    reporting = [name for name, task in tasks.items() if task.successes is not None]
    failed = judged_by_others([name for name, task in tasks.items() if task.episodes], reporting, keys)
    # The env of a task that always faulted may have a verdict, so the task must not drop out.
    broken = [name for name, task in tasks.items() if not task.finished]
    return {name: tasks[name].played for name in (*reporting, *failed, *broken)}
