"""What to do about workers that answer and do not work: replace them, leave them, or fail the job."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from gymfleet.spec.model import RolloutJob
from gymfleet.spec.reports import WorkerReport
from gymfleet.spec.status import Replacements, Status, timestamp
from gymfleet_operator.manifests.metadata import revision
from gymfleet_operator.objects import Pod, describe_exit
from gymfleet_operator.observing.state import Observed
from gymfleet_operator.planning.lost_pods import seconds_out_of_ray

ENV_FAILED = "EnvFailed"
# One new pod rules out a bad node. An env that has worked in this job gets more.
ROUNDS_AT_FIRST, ROUNDS_LATER = 1, 3
# Workers often fail together, and are then replaced in one round.
ROUND_SECONDS = timedelta(seconds=5)
FORGET_AFTER = timedelta(minutes=10)
_OOM_RESTARTS = 3
# More than the tries of one bad episode, and of the one after it.
FAILED_EPISODES = 8
CUT_OFF_SECONDS = 45


@dataclass(frozen=True)
class ReplacementDecision:
    """The workers to replace now, and the record of replacements that goes into the status."""

    replacements: Replacements | None
    replace: list[Pod] = field(default_factory=list)
    # The env's own error, if the job is to fail with it.
    fatal_error: str | None = None


def decide_replacements(seen: Observed) -> ReplacementDecision:
    """Replaces failing workers for a few rounds. If that does not help, it may fail the job."""
    current = seen.worker_revision
    note = seen.previous.replacements
    note = note if note and note.revision == current else None
    since = seen.now - datetime.fromisoformat(note.last_time) if note else timedelta.max
    workers = [pod for pod in seen.with_role("worker") if pod.revision == current and not pod.ended]
    failing = [pod for pod in workers if failure_of(pod, seen)]
    report = failure_of(failing[0], seen) if failing else None
    if not report:
        recovered = since > FORGET_AFTER and all(pod.ready for pod in workers)
        return ReplacementDecision(None if recovered else note)
    rounds = note.rounds if note else 0
    has_worked = seen.previous.env_has_started
    # A pod that the round before has only just made has not been through it.
    same_round = since < ROUND_SECONDS and all(seen.now - pod.created > ROUND_SECONDS for pod in failing)
    # Where others work, the node may be to blame, so a slow trickle of new pods is worth its cost.
    works_elsewhere = since > FORGET_AFTER and any(pod.ready for pod in workers if pod not in failing)
    rounds_left = rounds < (ROUNDS_LATER if has_worked else ROUNDS_AT_FIRST)
    if not report.mistake and (same_round or rounds_left or works_elsewhere):
        when = note.last_time if note and same_round else timestamp(seen.now)
        note = Replacements(revision=current, rounds=rounds + (not same_round), last_time=when)
        return ReplacementDecision(note, failing)
    # Pods that fit no node must not keep the verdict waiting for ever.
    placed = [pod for pod in workers if pod.condition("PodScheduled").get("status") != "False"]
    # A standing fleet that has worked keeps its head and its clients, and its workers keep trying.
    if report.reason != ENV_FAILED or len(failing) < len(placed) or (has_worked and not seen.job.spec.work):
        return ReplacementDecision(note)
    # An update halts, and the job goes on with the workers that it has.
    if any(pod.ready and pod.revision != current for pod in seen.with_role("worker")):
        return ReplacementDecision(note)
    last = note or Replacements(revision=current, rounds=0, last_time=timestamp(seen.now))
    return ReplacementDecision(last, fatal_error=report.message)


def failure_of(pod: Pod, seen: Observed) -> WorkerReport | None:
    """Why the worker does not work, or None if it does."""
    report = seen.worker_reports.get(pod.name)
    if report and (
        report.reason == ENV_FAILED or _is_cut_off(pod, report, seen) or _fails_alone(report, seen)
    ):
        return report
    # An agent that is killed together with its simulator cannot count, or tell.
    main = pod.main_status
    last = main.get("lastState", {}).get("terminated", {})
    crash_loop = pod.main_state.get("waiting", {}).get("reason") == "CrashLoopBackOff"
    never_ready = not (pod.ready or seen.previous.env_has_started)
    out_of_memory = last.get("reason") == "OOMKilled" and main.get("restartCount", 0) >= _OOM_RESTARTS
    if out_of_memory and (crash_loop or never_ready):
        message = f"the worker {describe_exit(last, 'spec')}"
        return WorkerReport(ready=False, reason=ENV_FAILED, message=message)
    return None


def why_failing(pod: Pod, seen: Observed) -> str:
    """The cause that the Event of a failing worker's replacement names."""
    report = failure_of(pod, seen)
    if report and report.reason == ENV_FAILED:
        return "it cannot keep a simulator alive"
    if report and report.ready:
        return "its episodes fail, and other workers' do not"
    return "it cannot reach the head"


def _is_cut_off(pod: Pod, report: WorkerReport, seen: Observed) -> bool:
    """Whether the worker cannot reach a head that takes others, so that a new pod may fare better."""
    heads = seen.with_role(seen.job.spec.ray.role)
    waited = min(pod.unready_seconds(seen.now), max((it.ready_seconds(seen.now) for it in heads), default=0))
    if report.reason != "RayUnreachable" or waited < CUT_OFF_SECONDS:
        return False
    return seconds_out_of_ray(pod, seen) is not None or any(it.ready for it in seen.worker_reports.values())


def _fails_alone(report: WorkerReport, seen: Observed) -> bool:
    failed = max((simulator.failed_in_a_row for simulator in report.simulators), default=0)
    if not report.ready or failed < FAILED_EPISODES or _succeeds(report):
        return False
    return any(map(_succeeds, seen.worker_reports.values()))


def _succeeds(report: WorkerReport) -> bool:
    """Whether the worker finishes episodes right now. An idle simulator says nothing of the present work."""
    return any(it.has_finished and it.steps_per_second and not it.failed_in_a_row for it in report.simulators)


def reset_after_change(job: RolloutJob, previous: Status) -> Status:
    """The status to go on from: a fleet whose env could not start begins again once its workers change."""
    note, pinned = previous.replacements, previous.pinned
    failed = previous.condition("Failed")
    if job.spec.work or not (failed and failed.reason == ENV_FAILED and note and pinned):
        return previous
    if note.revision == revision(job, "worker", job.spec.image or pinned.image):
        return previous
    conditions = [condition for condition in previous.conditions if condition.type != "Failed"]
    return previous.model_copy(
        update={"phase": "Pending", "conditions": conditions, "start_time": None, "completion_time": None}
    )
