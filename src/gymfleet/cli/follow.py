"""`gymfleet follow`, which is also the second half of `gymfleet submit`."""

import argparse
import contextlib
import os
import shlex
import time
from typing import TYPE_CHECKING, Any

from gymfleet.cli.cluster import bring_home, find_job, show_results
from gymfleet.cli.console import DONE, FAILED, INTERRUPTED, Console
from gymfleet.errors import FleetError, JobGone, UsageError
from gymfleet.process.waiting import DEFAULT_WAIT_SECONDS, Wait
from gymfleet.storage.places import require_empty
from gymfleet.storage.store import Store

if TYPE_CHECKING:
    from gymfleet.kube.api import KubeJob

# For these a standing fleet needs another manifest or other code. For the rest, it may only have to wait.
_HOPELESS = ("EnvFailed", "RequirementsFailed", "InvalidSpec", "NameTaken", "Refused")
# How the lines begin that gymfleet's own driver prints for programs, or passes on from Ray.
_NOT_FOR_PEOPLE = (b'{"', b"zlib:", b"[ray]")
_NO_STATUS_SECONDS = 15


def follow_command(arguments: argparse.Namespace, console: Console) -> int:
    """Shows a job until it ends. Returns the exit status."""
    job = find_job(arguments)
    check_output(arguments.output, has_work=bool(job.spec.work))
    return Follower(console).follow(job, arguments.output)


def check_output(output: Store | None, has_work: bool) -> None:
    """Raises UsageError now, and not after hours of running."""
    if output and not has_work:
        raise UsageError(
            "--output needs a job with collect, evaluate or driver; a standing fleet has no results"
        )
    if output:
        require_empty(output)


def how_to_return(job: "KubeJob", output: Store | None) -> str:
    """For a job that goes on without this command."""
    command = [
        "gymfleet",
        "follow",
        job.name,
        "-n",
        job.namespace,
        *(["--output", str(output)] if output else []),
    ]
    stop = f"kubectl delete rolloutjob {job.name} -n {job.namespace}"
    return f"{job.name} goes on. To come back: {shlex.join(command)}\nTo stop it: {stop}"


class Follower:
    """Tells what a job does, each thing once."""

    def __init__(self, console: Console) -> None:
        from gymfleet.kube.driver_log import DriverLog

        self._console, self._log = console, DriverLog()
        self._said: set[str] = set()
        self._bar: Any = None
        self._watching = Wait(None)

    def follow(self, job: "KubeJob", output: Store | None) -> int:
        """Until the job ends or, if it is a standing fleet, is ready. Returns the exit status."""
        try:
            job = self._await_outcome(job)
        except KeyboardInterrupt:
            self._console.note(how_to_return(job, output))
            return INTERRUPTED
        finally:
            if self._bar:
                self._bar.close()
        if output:
            bring_home(job, output, self._console)
        elif job.spec.work:
            show_results(job, self._console)
            if job.has_output:
                self._console.note(f"For its files: gymfleet fetch {job.name} DIR -n {job.namespace}")
        if problem := _problem_of(job):
            self._console.error(f"{job.name} failed: {problem}")
            return FAILED
        if not job.spec.work:
            connect = f'gymfleet.connect("{job.name}", namespace="{job.namespace}")'
            self._console.text(f"{job.name} has {job.status.ready} workers ready. In Python: {connect}")
        return DONE

    def show(self, job: "KubeJob") -> None:
        """Whatever is new in its status."""
        status = job.status
        if status.phase is None and self._watching.waited > _NO_STATUS_SECONDS:
            self._say_once(f"{job.name} has no status yet; `gymfleet doctor` checks the operator")
        for condition in status.conditions if job.is_up_to_date else ():
            if condition.status == "True" and condition.type not in ("Complete", "Failed"):
                # While all is well, messages differ only in which pod is next.
                is_routine = condition.reason == "Starting"
                self._say_once("Starting pods" if is_routine else f"{condition.reason}: {condition.message}")
        for fault in status.faults.latest if status.faults else ():
            self._say_once(f"gymfleet: {fault.kind}: {fault.message}")
        if job.spec.collect and status.collect:
            self._show_progress(status.collect.episodes, job.spec.collect.episodes)
        elif status.evaluate:
            self._show_progress(status.evaluate.episodes, status.evaluate.episodes_wanted)

    def _await_outcome(self, job: "KubeJob") -> "KubeJob":
        outage = Wait(DEFAULT_WAIT_SECONDS)
        while True:
            try:
                job = job.again()
                outage.reset()
            except JobGone:
                raise FleetError(f"{job.name} has been deleted") from None
            except FleetError as error:
                self._say_once(f"gymfleet: {error}; trying again")
            self._show_log(job)
            self.show(job)
            if job.is_up_to_date and _has_outcome(job):
                return job
            outage.check(lambda: f"the cluster does not answer. {how_to_return(job, None)}")  # noqa: B023
            time.sleep(1)

    def _show_log(self, job: "KubeJob") -> None:
        # A log that cannot be read just now, as on a lost node, is asked for again.
        with contextlib.suppress(FleetError):
            for line in self._log.new_lines(job) if job.spec.work else ():
                if job.spec.driver:
                    os.write(self._console.passed_on, line + b"\n")
                elif not line.startswith((*_NOT_FOR_PEOPLE, b"fault ")):
                    self._console.note(line.decode(errors="replace"))

    def _show_progress(self, done: int, total: int) -> None:
        if done:
            self._bar = self._bar or self._console.progress(total, done)
            self._bar.update(done - self._bar.n)

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._console.note(text)


def _has_outcome(job: "KubeJob") -> bool:
    if job.spec.work or job.status.finished:
        return job.status.finished
    ready = job.status.condition("Ready")
    is_ready = ready and ready.status == "True" and job.status.updated_replicas == job.status.replicas
    return bool(is_ready or _problem_of(job))


def _problem_of(job: "KubeJob") -> str | None:
    failed, degraded = job.status.condition("Failed"), job.status.condition("Degraded")
    if failed and failed.status == "True":
        return failed.message
    return (
        degraded.message if degraded and degraded.status == "True" and degraded.reason in _HOPELESS else None
    )
