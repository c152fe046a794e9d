"""Everything that one pass knows about a job, and what follows from that alone."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, get_args

from gymfleet.spec import names
from gymfleet.spec.faults import ID_PATTERN, Kind
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.policy import Server, Shared
from gymfleet.spec.reports import DriverReport, FaultTally, RayReport, WorkerReport
from gymfleet.spec.status import LATEST_FAULTS, EvaluationStatus, FaultBrief, Faults, Pinned, Status
from gymfleet_operator.manifests.metadata import revision
from gymfleet_operator.manifests.storage import claim_of
from gymfleet_operator.objects import Object, Pod, label_of, owner_of

_MAX_MESSAGE = 300


@dataclass(frozen=True)
class OwnClaim:
    """The state of the claim that a job gets for its results. `cause` is why the claim cannot be made."""

    state: Literal["exists", "allowed", "unwanted", "no class", "refused", "not yet"]
    cause: str = ""


@dataclass
class Observed:
    """A job, its stored status (`previous`), its objects, and what its pods have reported."""

    job: RolloutJob
    # The job's metadata as it is stored, of which `job` has only a part.
    metadata: Object
    previous: Status
    pinned: Pinned
    now: datetime
    # Pods that are being deleted are left out, except the driver's, whose final report still counts.
    pods: list[Pod] = field(default_factory=list)
    # Deleted pods, other than the driver's, that a lost node will never end.
    left_behind: list[Pod] = field(default_factory=list)
    service: Object | None = None
    source_service: Object | None = None
    # Whether the source pod has the folder that the spec names.
    has_upload: bool = False
    gateway_service: Object | None = None
    # The servers' Services, by their policy's position, which is None if the job has only one.
    server_services: dict[int | None, Object | None] = field(default_factory=dict)
    driver_job: Object | None = None
    # Asked only when a driver is to be created, and `output` names no place.
    own_claim: OwnClaim | None = None
    # Whether workers can mount the claim that a `collect` writes to.
    shares_claim: bool = False
    worker_reports: dict[str, WorkerReport] = field(default_factory=dict)
    driver_report: DriverReport | None = None
    ray_report: RayReport | None = None
    tallies: dict[str, FaultTally] = field(default_factory=dict)
    # By UID, the latest warning of things that are stuck without saying why themselves.
    warnings: dict[str, str] = field(default_factory=dict)

    @property
    def image(self) -> str:
        """The image that new workers get."""
        return self.job.spec.image or self.pinned.image

    @property
    def worker_revision(self) -> str:
        """The revision that workers made from the current spec have."""
        return revision(self.job, "worker", self.image)

    @property
    def needs_source_pod(self) -> bool:
        """Whether the job's folder was submitted, and is too large for Secrets."""
        return bool(self.job.spec.upload and not self.job.spec.upload.parts)

    @property
    def head_image(self) -> str:
        """The image for a new head or watcher: the earlier one, until an update's has run in a worker."""
        running = [pod.image for pod in self.with_role("worker") if pod.image and "running" in pod.main_state]
        untried = running and self.image not in running and self.previous.env_has_started
        return running[0] if untried else self.image

    @property
    def live_driver_job(self) -> Object | None:
        """The driver's Job, if it is this job's and is not being deleted."""
        job = self.driver_job
        return job if job and self.owns(job) and "deletionTimestamp" not in job["metadata"] else None

    @property
    def gets_own_claim(self) -> bool:
        """Whether a driver that is created now writes to a claim of the job's own."""
        return self.own_claim is not None and self.own_claim.state in ("exists", "allowed")

    @property
    def waits_for_claim(self) -> bool:
        """Whether a driver that is created now would lose results that the job is to keep."""
        return self.own_claim is not None and self.own_claim.state in ("no class", "refused", "not yet")

    @property
    def output_claim(self) -> str | None:
        """The name of the claim that the driver has, or last had."""
        if self.job.spec.results.names_a_place:
            return self.job.spec.results.claim_name
        return claim_of(self.live_driver_job) if self.live_driver_job else self.previous.output_claim

    @property
    def driver_is_running(self) -> bool:
        """Whether a driver runs, other than one that has outlived its deletion."""
        drivers = self.with_role("driver")
        return any("running" in pod.main_state and not pod.overdue(self.now) for pod in drivers)

    @property
    def evaluation(self) -> EvaluationStatus | None:
        """The evaluation's latest progress. A driver that is starting or silent leaves it as it was."""
        return (self.driver_report and self.driver_report.evaluation) or self.previous.evaluate

    @property
    def waits_for_checkpoint(self) -> bool:
        """Whether the job watches for checkpoints, and its driver has not said that it has one to score."""
        evaluate, progress = self.job.spec.evaluate, self.evaluation
        return bool(evaluate and evaluate.watch_seconds and (progress is None or progress.waiting))

    @property
    def wanted_policy_pods(self) -> Sequence[tuple[int | None, Literal["policy", "server"], Shared | Server]]:
        """The position, role and settings of each policy that is to have pods now."""
        spec = self.job.spec
        if spec.collect and spec.collect.agents:
            return [(position, *policy.pods) for position, policy in enumerate(spec.policies) if policy.pods]
        if not spec.evaluate:
            return [(None, *spec.policy_pods)] if spec.policy_pods else []
        if not self.evaluation or self.waits_for_checkpoint:
            return []
        states = {policy.name: policy.state for policy in self.evaluation.policies}
        present = {label_of(pod.body, names.POLICY_LABEL) for pod in self.with_role("policy", "server")}
        playing, resting = [], []
        for position, policy in enumerate(spec.evaluate.policies):
            if policy.pods and states.get(policy.name) == "Running":
                playing.append((position, *policy.pods))
            # A policy that will play again keeps its pods until another needs their place.
            elif policy.pods and states.get(policy.name) == "Waiting" and str(position) in present:
                resting.append((position, *policy.pods))
        return [*playing, *resting][: 2 if spec.evaluate.seats else spec.evaluate.parallel_policies]

    @property
    def ray_is_ready(self) -> bool:
        """Whether the job's head, or its watcher, is ready."""
        return any(pod.ready for pod in self.with_role(self.job.spec.ray.role))

    def idle_seconds(self, worker: Pod) -> int | None:
        """How long the worker has had no Ray work: 0 if it is busy, and None if that is not known."""
        report = self.worker_reports.get(worker.name)
        return self.ray_report.idle_seconds.get(report.ray_node or "") if report and self.ray_report else None

    def with_role(self, *roles: str) -> list[Pod]:
        """The job's pods of these roles, in that order."""
        return [pod for role in roles for pod in self.pods if pod.role == role]

    def owns(self, body: Object | None) -> bool:
        """Whether that object belongs to this job."""
        return body is not None and owner_of(body) == self.job.metadata.uid


def final_report(driver: Pod) -> DriverReport | None:
    """The report that gymfleet's own driver left in its termination message, if any."""
    try:
        return DriverReport.from_fitted(driver.main_state.get("terminated", {}).get("message", ""))
    except ValueError:
        return None


def followed_config_map(job: RolloutJob) -> str | None:
    """The name of the ConfigMap whose changes roll the workers. Only a standing fleet has one."""
    return job.spec.source.config_map if job.spec.source and not job.spec.work else None


def new_source(seen: Observed) -> str | None:
    """The hash of a source on a claim, if workers say that it has changed. Only they can see a claim."""
    source = seen.job.spec.source
    if seen.job.spec.work or not (source and source.claim_name):
        return None
    current = seen.worker_revision
    reports = [seen.worker_reports.get(p.name) for p in seen.with_role("worker") if p.revision == current]
    newest = max((report.new_source for report in reports if report and report.new_source), default=None)
    # The files changed while no worker was there to tell, and have now changed back.
    return f"{newest}-again" if newest and newest == seen.job.metadata.source_hash else newest


def faults_of(seen: Observed) -> Faults | None:
    """All the job's faults. Pods count from their start, so only what the status lacks is added."""
    before = seen.previous.faults or Faults()
    counts = Counter(before.counts)
    latest = {brief.id: brief for brief in before.latest}
    silent = {pod.name for pod in seen.pods} - seen.tallies.keys()
    # A pod that did not answer keeps its note, and one whose agent has restarted gets a new one.
    counted = {key: note for key, note in before.counted.items() if key.partition("/")[0] in silent}
    for pod, tally in seen.tallies.items():
        # Pods run users' code, so nothing of theirs is taken on trust.
        now = {kind: min(n, 2**40) for kind, n in tally.counts.items() if kind in get_args(Kind) and n > 0}
        if now:
            key = f"{pod}/{tally.log}"
            counts += Counter(now) - Counter(before.counted.get(key, {}))
            counted[key] = now
        for brief in tally.latest:
            if re.fullmatch(ID_PATTERN, brief.id) and brief.kind in get_args(Kind):
                trimmed = {
                    "pod": pod,
                    "time": brief.time[:20],
                    "message": brief.message[:_MAX_MESSAGE],
                    "task": brief.task and brief.task[:100],
                }
                latest.setdefault(brief.id, brief.model_copy(update=trimmed))
    if not counts:
        return None
    newest = [latest[key] for key in sorted(latest)[-LATEST_FAULTS:]]
    return Faults(counts=dict(counts), latest=newest, counted=counted)


def new_faults(before: Status, after: Faults | None) -> list[FaultBrief]:
    """The faults of `after` that the status `before` does not list."""
    known = {brief.id for brief in before.faults.latest} if before.faults else set()
    return [brief for brief in after.latest if brief.id not in known] if after else []
