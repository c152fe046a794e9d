"""A RolloutJob's status, as the operator writes it."""

from datetime import datetime
from typing import Literal

from pydantic import ConfigDict, Field

from gymfleet.spec.base import FreeForm, Model
from gymfleet.spec.figures import number, percent

Phase = Literal["Pending", "Running", "Suspended", "Succeeded", "Failed"]
LATEST_FAULTS = 10
Interval = list[float]  # the low and the high end


def timestamp(moment: datetime) -> str:
    """A moment in UTC, as Kubernetes writes it."""
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


class StatusModel(Model):
    """The base of the status and of pods' reports."""

    # Written by name in our own code, and read back from objects that a newer operator may have written.
    model_config = ConfigDict(validate_by_name=True, extra="ignore", strict=False)

    def stored(self) -> dict[str, object]:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class Condition(StatusModel):
    """One aspect of the job's state."""

    type: str
    """`Ready`, `Progressing`, `Degraded`, `ScalingLimited`, `DatasetNotKept`, `Suspended`, `Complete` or
    `Failed`."""
    status: Literal["True", "False", "Unknown"]
    """Whether the condition holds."""
    reason: str
    """The cause, in one word."""
    message: str
    """The cause and its fix."""
    last_transition_time: str = Field(json_schema_extra={"format": "date-time"})
    """When `status` last changed."""
    observed_generation: int
    """The generation that this was judged on."""


class RayStatus(StatusModel):
    """How to reach the job's Ray head."""

    ready: bool
    """Whether the head takes connections."""
    address: str
    """The head's address inside the cluster."""
    client_address: str
    """The head's `ray://` address inside the cluster."""
    resource: str
    """The Ray resource of which each simulator offers one unit."""
    token_secret: str
    """The Secret whose key `auth_token` holds Ray's token."""
    auth: str | None = None
    """`kubernetes` or `none`, if the Ray cluster has no such token."""


class ExternalStatus(StatusModel):
    """How simulators call in."""

    url: str
    """The API's address inside the cluster."""
    token_secret: str
    """The Secret whose key `token` holds its token."""


class Simulators(StatusModel):
    """Counts of simulators."""

    ready: int
    """Simulators in ready workers."""
    desired: int
    """`desiredReplicas` times `simulatorsPerReplica`."""


class TaskSummary(StatusModel):
    """The results of one task."""

    episodes: int = 0
    """The task's episodes so far."""
    attempts: int | None = None
    """With `keep: successes`, the episodes that were tried for those."""
    steps: int = 0
    """Steps in those episodes."""
    mean_return: float | None = None
    """The mean return of those episodes."""
    success_rate: float | None = None
    """The share of its episodes that succeeded."""
    faults: dict[str, int] = Field(default_factory=dict)
    """Faults by kind that this task's env is to blame for."""
    failed_episodes: int = 0
    """The task's episodes in which the simulator faulted on every try."""


class TimeSpent(StatusModel):
    """Where the time of a simulator in use went. `simulators`, `policy` and `waiting` add up to 1."""

    simulators: float
    """The share for resetting, stepping and recording: the sum of `env`, `drawing` and `gymfleet`."""
    env: float | None = None
    """The share for building, resetting and stepping envs, without drawing."""
    drawing: float | None = None
    """The share for drawing frames."""
    gymfleet: float | None = None
    """The share for gymfleet's own work: messages, checks and recording."""
    policy: float
    """The share in which the policy worked on its rows."""
    waiting: float
    """The share in which it waited: for a policy that was busy or away, or for its episodes to be taken."""
    mean_batch_size: float | None = None
    """Rows in a call of the policy. A server does not say."""
    advice: str = ""
    """Which setting would make the run faster."""

    @property
    def in_words(self) -> str:
        batches = f"; {self.mean_batch_size:,.1f} rows in a call" if self.mean_batch_size else ""
        shares = {
            "in simulators": self.simulators if self.env is None else None,
            "in the env": self.env,
            "drawing": self.drawing or None,
            "in the policy": self.policy,
            "in gymfleet": self.gymfleet,
            "waiting": self.waiting,
        }
        return (
            ", ".join(f"{share:.0%} {what}" for what, share in shares.items() if share is not None) + batches
        )


class Summary(StatusModel):
    """The results of a `collect`."""

    episodes: int = 0
    """Episodes in the dataset so far."""
    attempts: int | None = None
    """With `keep: successes`, the episodes that were tried for those. The success rate is of these."""
    steps: int = 0
    """Steps in those episodes."""
    mean_return: float | None = None
    """The mean return of those episodes."""
    mean_returns: dict[str, float | None] | None = None
    """If the env has several agents, the mean return of each of the first 32."""
    success_rate: float | None = None
    """The share of episodes that succeeded, of the tasks that report `is_success` or `success`. One that a
    fault cut short after its reset did not."""
    steps_per_second: float = 0.0
    """Steps a second, from the moment the first simulator was leased."""
    faults: dict[str, int] = Field(default_factory=dict)
    """Faults by kind."""
    retries: int = 0
    """How often an episode ran again from its seed."""
    failed_episodes: int = 0
    """Episodes in which the simulator faulted on every try. They are not in the dataset."""
    tasks: dict[str, TaskSummary] = Field(default_factory=dict)
    """By name, the `episodes`, `steps`, `meanReturn`, `successRate`, `faults` and `failedEpisodes` of each
    of `env.tasks`."""
    time: TimeSpent | None = None
    """Where the time went."""
    videos: int = 0
    """MP4 files written."""
    warnings: list[str] = Field(default_factory=list)
    """What you should know about the data."""
    dataset: str | None = None
    """The dataset's folder on the output volume, or its bucket's URL."""


class CheckpointStatus(StatusModel):
    """The score of one checkpoint."""

    step: int
    """The checkpoint's step."""
    success_rate: float | None = None
    """The share of its episodes that succeeded."""
    mean_return: float | None = None
    """The mean return of its episodes."""

    @property
    def in_words(self) -> str:
        score = number(self.mean_return) if self.success_rate is None else percent(self.success_rate)
        return f"{self.step} ({score})"


class CurveStatus(StatusModel):
    """The checkpoints of one policy."""

    scored: int = 0
    """Checkpoints that have their score."""
    failed: int = 0
    """Checkpoints that could not be scored."""
    latest: CheckpointStatus | None = None
    """The scored checkpoint with the highest step."""
    best: CheckpointStatus | None = None
    """The checkpoint with the highest score."""

    @property
    def in_words(self) -> str:
        return (
            f"latest {self.latest.in_words}, best {self.best.in_words}" if self.latest and self.best else ""
        )


class PolicyStatus(StatusModel):
    """One of `evaluate.policies`. It has figures once it has finished. With `checkpoints`, they are those of
    the best on new episodes."""

    name: str
    """The policy's name in the spec."""
    state: Literal["Waiting", "Running", "Finished", "Failed"] = "Waiting"
    """A policy gets its pods when it is `Running`. `Waiting`, it keeps them until another needs the place."""
    episodes: int = 0
    """The policy's episodes so far, with those of its checkpoints and variations."""
    episodes_wanted: int | None = None
    """How many of those there are to score."""
    checkpoints: CurveStatus | None = None
    """How its `checkpoints` have scored. summary.json in the output has them all."""
    successes: int | None = None
    """How many of them succeeded."""
    success_rate: float | None = None
    """The share that succeeded, of the tasks that report success."""
    success_ci95: Interval | None = None
    """The 95% interval of that share."""
    faulted: int | None = None
    """The policy's episodes in which the simulator faulted on every try. They count as failures."""
    mean_return: float | None = None
    """The mean return of the others."""
    error: str | None = None
    """Why it has failed."""
    time: TimeSpent | None = None
    """Where the time went while the policy played, once the evaluation has ended."""


class EvaluationStatus(StatusModel):
    """The progress and the results of `evaluate`."""

    episodes: int = 0
    """Episodes scored so far, of all policies."""
    episodes_wanted: int = 0
    """How many there are to score."""
    headline: str = ""
    """The progress, and at the end the two highest policies. Between them is `>` if the first is better, and
    `~` if these episodes cannot tell. With `checkpoints`, the latest and the best."""
    waiting: bool | None = None
    """True while it waits for a checkpoint, and so needs no worker."""
    stopped_early: bool | None = None
    """True if `stop` has ended it before the last episode."""
    verdict: str | None = None
    """The result in words."""
    policies: list[PolicyStatus] = Field(default_factory=list)
    """In the order of the spec."""
    details: list[str] | None = None
    """Final lines of text on a benchmark's departures and groups, and on variations, if they fit."""


class FaultBrief(StatusModel):
    """One fault, in short."""

    id: str
    """Names the whole report, which `gymfleet status --save` brings."""
    time: str
    """When it happened."""
    kind: str
    """`crash`, `hang`, `exception`, `invalid` or `lost`."""
    pod: str | None = None
    """Where it happened."""
    task: str | None = None
    """The task whose env failed."""
    message: str
    """What happened."""


class Faults(StatusModel):
    """The job's faults."""

    counts: dict[str, int] = Field(default_factory=dict)
    """All the job's faults by kind, also of pods that are gone."""
    latest: list[FaultBrief] = Field(default_factory=list)
    """The latest ten, oldest first."""
    counted: dict[str, dict[str, int]] = Field(default_factory=dict)
    """The operator's note of how much of each pod's count it has added."""


class Replacements(StatusModel):
    """How often failing workers were replaced."""

    revision: str
    """The workers' revision that this counts for."""
    rounds: int
    """How often such workers were replaced."""
    last_time: str = Field(json_schema_extra={"format": "date-time"})
    """When that last happened."""


class Pinned(StatusModel):
    """The chart's defaults that this job keeps."""

    image: str
    """The chart's worker image."""
    image_pull_secrets: list[str] = Field(default_factory=list)
    """The chart's pull secrets."""
    job_defaults: FreeForm | None = None
    """The chart's resources and pod template for each role."""
    log_format: str | None = None
    """The chart's log format, unless it is `text`."""
    assigned_user_ids: bool | None = None
    """Whether the cluster chooses the pods' user and group, as OpenShift does."""


class Status(StatusModel):
    """What is running."""

    phase: Phase | None = None
    """`Pending` until the head and a worker are ready, then `Running`. A job with `collect`, `evaluate` or
    `driver` ends as `Succeeded` or `Failed`. Any job whose env cannot start, or that runs past its deadline,
    is `Failed`. With `suspend` it is `Suspended`."""
    start_time: str | None = Field(None, json_schema_extra={"format": "date-time"})
    """When the job started, or was last resumed."""
    completion_time: str | None = Field(None, json_schema_extra={"format": "date-time"})
    """When it succeeded or failed."""
    observed_generation: int | None = None
    """The generation that this status describes."""
    env: str | None = None
    """The env's benchmark, id or factory, or its number of tasks."""
    rendering: str | None = None
    """`rendering.mode`, as the spec or its benchmark has it."""
    renderer: str | None = None
    """The GL renderer that the workers have, as it names itself. There is none in mode `none`."""
    image: str | None = None
    """The image that new pods get."""
    pinned: Pinned | None = None
    """The chart's defaults when the job was created. An operator upgrade does not change them."""
    replicas: int | None = None
    """Worker pods that exist."""
    desired_replicas: int | None = None
    """Worker pods wanted: `spec.replicas` or what autoscaling has chosen; 0 if the job is suspended, has
    ended or waits for a checkpoint."""
    ready_replicas: int | None = None
    """Workers whose simulators were built, reset and stepped, and whose Ray node has joined."""
    updated_replicas: int | None = None
    """Workers made from the current spec."""
    ready: str | None = None
    """Ready and desired workers, as `kubectl get` shows them."""
    selector: str | None = None
    """The label selector of the workers."""
    simulators: Simulators | None = None
    """Simulator counts."""
    ray: RayStatus | None = None
    """How to reach the job's Ray cluster."""
    external: ExternalStatus | None = None
    """Where simulators of `env.type: external` call in."""
    source_hash: str | None = None
    """The hash of the `source` that a standing fleet's workers are to have. A claim has one only once it has
    changed."""
    env_has_started: bool | None = None
    """Whether any worker has ever been ready."""
    faults: Faults | None = None
    """Faults of the job's simulators."""
    replacements: Replacements | None = None
    """Recent replacements of workers that could not keep a simulator alive."""
    output_claim: str | None = None
    """The PersistentVolumeClaim that the driver writes to: that of `output`, or the job's own."""
    collect: Summary | None = None
    """Progress, and then the result, of `collect`."""
    evaluate: EvaluationStatus | None = None
    """Progress, and then the result, of `evaluate`. summary.json in the output has all figures."""
    conditions: list[Condition] = Field(
        default_factory=list,
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
    )
    """Standard conditions."""

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    def condition(self, kind: str) -> Condition | None:
        return next((c for c in self.conditions if c.type == kind), None)
