"""An evaluation's results, as summary.json and `--json` have them. Fields are only ever added."""

from typing import Any

from pydantic import BaseModel, Field

from gymfleet.runs.evaluate.looks import Look
from gymfleet.runs.evaluate.statistics import ALPHA
from gymfleet.spec.figures import Estimate
from gymfleet.spec.status import Interval, TimeSpent
from gymfleet.wire.variation import Variation

FORMAT_VERSION = 1


class Metric(BaseModel):
    """One of `evaluate.metrics`, over the episodes that reported it."""

    mean: float | None
    ci95: Interval | None
    episodes: int


class Figures(BaseModel):
    """One policy's figures on a task, a group or all. Success figures are None if the env has no verdict."""

    episodes: int = 0
    # The played episodes of tasks that have a verdict, which the rates are of.
    judged: int = 0
    successes: int | None = None
    success_rate: float | None = None
    success_ci95: Interval | None = None
    success_rate_any: float | None = None
    success_rate_last: float | None = None
    solved_at_reset: int = 0
    # Episodes that faulted on every try. Means leave them out, and rates count the played ones as failures.
    faulted: int = 0
    # The faulted episodes whose reset failed, so that the policy never acted.
    unplayed: int = 0
    mean_return: float | None = None
    return_ci95: Interval | None = None
    mean_length: float | None = None
    length_ci95: Interval | None = None
    metrics: dict[str, Metric] = Field(default_factory=dict)

    @property
    def cut_short(self) -> int:
        """The episodes that faulted after the policy had acted."""
        return self.faulted - self.unplayed

    def estimate(self, by_success: bool) -> Estimate:
        return (self.success_rate, self.success_ci95) if by_success else (self.mean_return, self.return_ci95)


class PolicyResult(Figures):
    """One policy's figures, overall, by task and by group. Only a `complete` policy is compared."""

    complete: bool = True
    error: str | None = None
    retries: int = 0
    # Whether `stop: whenSure` has spared it some of its episodes. It is complete all the same.
    stopped_early: bool = False
    # The share of the 5% that this look was allowed. Its intervals are drawn for that.
    alpha: float = ALPHA
    tasks: dict[str, Figures] = Field(default_factory=dict)
    groups: dict[str, Figures] = Field(default_factory=dict)
    # Its rates and means give each group the same weight, and are None unless every group has one.
    group_average: Figures | None = None

    @property
    def look(self) -> Look:
        return Look(self.alpha, self.stopped_early)


class Comparison(BaseModel):
    """Policy `a` less policy `b`. The interval and the test are of success, or without that of return."""

    a: str
    b: str
    paired: bool
    success_difference: float | None
    return_difference: float | None
    # The interval has the level at which Holm's correction tested this pair, so 95% or more.
    difference_ci95: Interval | None = None
    p_value: float
    p_adjusted: float = 1
    test: str
    # The episodes of the side that has fewer.
    episodes: int
    # If the tasks share their seeds or starts, how many different ones there are.
    shared_episodes: int | None = None
    # How many of those episodes faulted, for a and for b.
    faulted: list[int] = [0, 0]
    better: str | None = None
    # The episodes that each policy would need of each task, if these were too few to tell.
    episodes_needed: int | None = None
    why_not_paired: str | None = None
    verdict: str = ""

    @property
    def difference(self) -> float:
        return (self.return_difference if self.success_difference is None else self.success_difference) or 0


class Curve(BaseModel):
    """The checkpoints of one policy. Each list has an entry for each complete checkpoint, in step order."""

    steps: list[int] = Field(default_factory=list)
    # Their names in the results' `policies`.
    policies: list[str] = Field(default_factory=list)
    success_rate: list[float | None] = Field(default_factory=list)
    success_ci95: list[Interval | None] = Field(default_factory=list)
    mean_return: list[float | None] = Field(default_factory=list)
    return_ci95: list[Interval | None] = Field(default_factory=list)
    # Whether the comparison with the best has found the checkpoint worse.
    behind_best: list[bool] = Field(default_factory=list)
    best_step: int | None = None
    best: str | None = None
    # The best's figures on episodes that had no part in choosing it.
    best_on_new_episodes: PolicyResult | None = None
    # The name that it has played those under, for `gymfleet film`.
    replay: str | None = None
    why_no_new_episodes: str | None = None
    # The names of the checkpoints that lack episodes.
    unfinished: list[str] = Field(default_factory=list)
    # By step, why a checkpoint has no score.
    failed: dict[str, str] = Field(default_factory=dict)


class VariationResult(Figures):
    """One policy's figures under one variation. The difference is these less `as_written`."""

    policy: str
    setting: str
    value: Any
    # What episodes.csv calls these episodes, and those of `as_written`.
    name: str
    against: str
    as_written: Figures
    complete: bool = True
    stopped_early: bool = False
    error: str | None = None
    # Whether the difference is of the success rate, and not of the mean return.
    by_success: bool = False
    difference: float | None = None
    difference_ci95: Interval | None = None
    p_value: float | None = None
    p_adjusted: float | None = None
    significant: bool = False
    # Whether each episode had the start, the return and the length that it had as written.
    changed_nothing: bool = False

    @property
    def variation(self) -> Variation:
        return Variation(self.setting, self.value)


class Requirement(BaseModel):
    """The outcome of `require`."""

    met: bool
    message: str


class Protocol(BaseModel):
    """How the scores were measured."""

    benchmark: str | None = None
    # The benchmark's published protocol, in sentences.
    rules: list[str] = Field(default_factory=list)
    # What the finished policies have played: how many tasks, and the episodes of each if those are equal.
    tasks: int = 0
    episodes: int | None = None
    # Of the simulators' packages.
    versions: dict[str, str] = Field(default_factory=dict)
    renderer: str | None = None
    # `rendering.observe`, if the benchmark leaves that choice open.
    observe: str | None = None
    # By policy, each `chunk` that was set.
    chunks: dict[str, int] = Field(default_factory=dict)
    departures: list[str] = Field(default_factory=list)
    # How the results were looked at more than once, in sentences.
    looks: list[str] = Field(default_factory=list)

    @property
    def departures_in_words(self) -> str:
        listed = "; ".join(self.departures)
        return listed and f"This departs from the protocol of {self.benchmark}: {listed}."


class Results(BaseModel):
    """An evaluation's whole outcome."""

    format: int = FORMAT_VERSION
    verdict: str = ""
    stopped_early: bool = False
    policies: dict[str, PolicyResult] = Field(default_factory=dict)
    comparisons: list[Comparison] = Field(default_factory=list)
    curves: dict[str, Curve] = Field(default_factory=dict)
    variations: list[VariationResult] = Field(default_factory=list)
    # What the variations come to, in words, for each policy.
    what_hurts: list[str] = Field(default_factory=list)
    requirement: Requirement | None = None
    protocol: Protocol = Field(default_factory=Protocol)
    faults: dict[str, int] = Field(default_factory=dict)
    videos: int = 0
    # By policy, for those that played in the latest run.
    time: dict[str, TimeSpent] = Field(default_factory=dict)
    warnings: list[str] = Field(default_factory=list)

    @property
    def by_success(self) -> bool:
        return any(policy.success_rate is not None for policy in self.policies.values())

    @property
    def ranking(self) -> list[str]:
        """The complete policies: those that the fewest others beat come first, and of those the highest."""

        def rank(name: str) -> tuple[int, float]:
            beaten = sum(name in (it.a, it.b) and it.better not in (None, name) for it in self.comparisons)
            return beaten, -self.figure_of(name)

        return sorted((name for name, it in self.policies.items() if it.complete), key=rank)

    @property
    def contenders(self) -> list[str]:
        """The policies that are compared with each other: of checkpoints, only each curve's best."""
        curves = self.curves.values()
        others = {name for it in curves for name in (*it.policies, *it.unfinished) if name != it.best}
        return [name for name in self.policies if name not in others]

    def of_contenders(self) -> "Results":
        """The same results without the checkpoints that are not a curve's best."""
        names = self.contenders
        changes = {
            "policies": {name: self.policies[name] for name in names},
            "comparisons": [it for it in self.comparisons if it.a in names and it.b in names],
            "time": {name: it for name, it in self.time.items() if name in names},
        }
        return self.model_copy(update=changes)

    @property
    def variations_by_policy(self) -> dict[str, list[VariationResult]]:
        policies = dict.fromkeys(it.policy for it in self.variations)
        return {policy: [it for it in self.variations if it.policy == policy] for policy in policies}

    def figure_of(self, name: str) -> float:
        """The figure that a policy is ranked by."""
        policy = self.policies[name]
        value = policy.success_rate if self.by_success else policy.mean_return
        return float("-inf") if value is None else value

    @property
    def why_unmet(self) -> str | None:
        it = self.requirement
        return f"the requirement is not met: {it.message}" if it and not it.met else None

    def between(self, one: str, other: str) -> Comparison | None:
        return next((it for it in self.comparisons if {it.a, it.b} == {one, other}), None)
