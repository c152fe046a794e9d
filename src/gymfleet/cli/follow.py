"""`gymfleet follow`, which is also the second half of `gymfleet submit`."""

import argparse
import contextlib
import os
import shlex
import time

from gymfleet.cli.cluster import bring_home, find_job, show_results
from gymfleet.cli.console import DONE, FAILED, INTERRUPTED, Console
from gymfleet.client.kube.api import KubeJob
from gymfleet.client.kube.driver_log import DriverLog
from gymfleet.errors import FleetError, JobGone, UsageError
from gymfleet.process.waiting import DEFAULT_WAIT_SECONDS, Wait
from gymfleet.runs.evaluate.terminal import checkpoint_lines
from gymfleet.spec.model import Spec
from gymfleet.spec.status import EvaluationStatus
from gymfleet.storage.places import require_empty
from gymfleet.storage.store import Store

# Reasons for being degraded that only another manifest or other code can cure.
_HOPELESS = ("EnvFailed", "RequirementsFailed", "InvalidSpec", "NameTaken", "Refused")
# How the lines begin that gymfleet's own driver prints for programs, or passes on from Ray.
_NOT_FOR_PEOPLE = (b'{"', b"zlib:", b"[ray]")
# How long an obstacle must last to count, since it may pass, or belong to a pod that is being replaced.
_PATIENCE_SECONDS = 20
_LEAST_SECONDS_TO_FETCH = 600
_FIRST_STATUS_SECONDS = 5


def follow_command(arguments: argparse.Namespace, console: Console) -> int:
    """Shows a job until it ends. Returns the exit status."""
    job = find_job(arguments)
    check_output(arguments.output, job.spec)
    return Follower(console).follow(job, arguments.output)


def check_output(output: Store | None, spec: Spec) -> None:
    """Raises UsageError now, and not after hours of running, if `output` could not get the job's results."""
    if not output:
        return
    if not spec.work:
        raise UsageError(
            "--output needs a job with collect, evaluate or driver; a standing fleet has no results"
        )
    if spec.driver and spec.summary_only:
        raise UsageError("--output would stay empty, since spec.summaryOnly keeps none of the driver's files")
    if (ttl := spec.ttl_seconds_after_finished) is not None and ttl < _LEAST_SECONDS_TO_FETCH:
        raise UsageError(
            "the job could be deleted before --output has its results; raise ttlSecondsAfterFinished to "
            f"{_LEAST_SECONDS_TO_FETCH} or more"
        )
    require_empty(output)


def how_to_return(job: KubeJob, output: Store | None) -> str:
    """Says how to follow or delete a job that goes on without this command."""
    command = ["gymfleet", "follow", job.name, "-n", job.namespace]
    if output:
        command += ["--output", str(output)]
    stop = f"kubectl delete rolloutjob {job.name} -n {job.namespace}"
    return f"{job.name} stays on the cluster. To come back: {shlex.join(command)}\nTo delete it: {stop}"


class Follower:
    """Tells what a job does, each thing once."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._log = DriverLog()
        self._said: set[str] = set()
        self._earlier_faults: set[str] = set()
        self._watching, self._stuck, self._starting = Wait(None), Wait(None), Wait(None)

    def skip_faults(self, job: KubeJob) -> None:
        """Hides the faults that the job has had so far, which came from earlier code."""
        self._earlier_faults = {fault.id for fault in job.faults.latest}

    def follow(self, job: KubeJob, output: Store | None) -> int:
        """Shows the job until it ends or, as a standing fleet, is ready. Returns the exit status."""
        try:
            self._await_outcome(job)
            self._console.end_progress()
            failed = job.status.condition("Failed")
            try:
                self._show_outcome(job, output)
            finally:
                if failed:
                    self._console.error(f"{job.name} failed: {failed.message}")
        except KeyboardInterrupt:
            self._console.note(how_to_return(job, output))
            return INTERRUPTED
        return FAILED if failed else DONE

    def show_first_status(self, job: KubeJob) -> None:
        """Waits a moment for the operator, so that a user who detaches hears what keeps the job waiting."""
        wait = Wait(None)
        with contextlib.suppress(FleetError):  # the job is submitted, whatever this look finds
            while not job.is_up_to_date and wait.waited < _FIRST_STATUS_SECONDS:
                time.sleep(0.2)
                job.refresh()
            self.show(job)

    def show(self, job: KubeJob) -> None:
        """Shows what is new in the job's status. Raises FleetError if the job will not start as it is."""
        status = job.status
        if not (obstacle := _hopeless_obstacle(job)):
            self._stuck.reset()
        elif self._stuck.waited > _PATIENCE_SECONDS:
            if status.ready_replicas and not job.spec.work:
                raise FleetError(f"{job.name}: {obstacle}")
            raise FleetError(f"{job.name} cannot start: {obstacle}", details=how_to_return(job, None))
        if status.phase is None and self._watching.waited > _PATIENCE_SECONDS:
            self._say_once(f"{job.name} has no status yet; `gymfleet doctor` checks the operator")
        starting = ""
        for condition in status.conditions if job.is_up_to_date else ():
            is_news = condition.status == "True" and condition.type not in ("Complete", "Failed")
            if is_news and condition.reason == "Starting":
                starting = condition.message
            elif is_news and condition.reason != "EnvFailed":  # the faults and the last line tell of that
                self._say_once(f"{condition.reason}: {condition.message}")
        if starting:
            self._say_once("Starting pods")
            self._starting.tell(lambda: starting)
        else:
            self._starting.reset()
        for fault in job.faults.latest:
            if fault.id not in self._earlier_faults:
                self._say_once(f"gymfleet: {fault.kind}: {fault.message}")
        if job.spec.collect and status.collect and status.collect.episodes:
            self._console.show_progress(status.collect.episodes, job.spec.collect.episodes)
        elif status.evaluate and status.evaluate.episodes:
            self._show_evaluation(status.evaluate)

    def _show_evaluation(self, evaluation: EvaluationStatus) -> None:
        for line in checkpoint_lines(evaluation):
            self._say_once(line)
        if evaluation.waiting:
            self._console.end_progress()
            self._say_once(f"Waiting for the next checkpoint, after {evaluation.episodes:,} episodes")
        else:
            self._console.show_progress(evaluation.episodes, evaluation.episodes_wanted)

    def _await_outcome(self, job: KubeJob) -> None:
        outage = Wait(DEFAULT_WAIT_SECONDS)
        while True:
            try:
                job.refresh()
                outage.reset()
            except JobGone:
                raise FleetError(f"{job.name} has been deleted") from None
            except FleetError as error:
                self._say_once(f"gymfleet: {error}; trying again")
            self._show_log(job)
            self.show(job)
            if job.is_up_to_date and _has_outcome(job):
                return
            outage.check(lambda: f"the cluster does not answer. {how_to_return(job, None)}")
            time.sleep(1)

    def _show_outcome(self, job: KubeJob, output: Store | None) -> None:
        fetch = f"gymfleet fetch {job.name} DIR -n {job.namespace}"
        # Without files, the folder would hold only the error, and be refused at the next try.
        if output and _has_files(job):
            try:
                bring_home(job, output, self._console)
            except FleetError as error:
                raise FleetError(f"{error.message}. To try again: {fetch}") from None
        elif job.spec.work:
            show_results(job, self._console)
            if job.has_output and _has_files(job):
                self._console.note(f"For its files: {fetch}")
        elif job.status.phase == "Running":
            connect = f'gymfleet.connect("{job.name}", namespace="{job.namespace}")'
            self._console.text(f"{job.name} has {job.status.ready} workers ready. In Python: {connect}")

    def _show_log(self, job: KubeJob) -> None:
        try:
            for line in self._log.new_lines(job) if job.spec.work else ():
                if job.spec.driver:
                    os.write(self._console.passed_on, line + b"\n")
                elif not line.startswith((*_NOT_FOR_PEOPLE, b"fault ")):
                    self._console.note(line.decode(errors="replace"))
        except FleetError as error:  # the log is asked for again, since its node may only be away
            self._say_once(f"gymfleet: {error}")

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._console.note(text)


def _has_files(job: KubeJob) -> bool:
    progress = job.status.collect or job.status.evaluate
    return bool(job.spec.driver or job.status.faults or (progress and progress.episodes))


def _has_outcome(job: KubeJob) -> bool:
    if job.spec.work or job.status.finished:
        return job.status.finished
    ready = job.status.condition("Ready")
    is_ready = ready and ready.status == "True" and job.status.updated_replicas == job.status.replicas
    return bool(is_ready) or job.spec.suspend


def _hopeless_obstacle(job: KubeJob) -> str | None:
    degraded = job.status.condition("Degraded")
    if not (job.is_up_to_date and degraded and degraded.status == "True" and degraded.reason in _HOPELESS):
        return None
    # A job that ends goes on with the workers that it has, and fails by itself if its env does.
    has_workers = degraded.reason == "RequirementsFailed" and job.status.ready_replicas
    if job.spec.work and (has_workers or degraded.reason == "EnvFailed"):
        return None
    return degraded.message
