"""Runs a finite job in the driver's pod. The operator comes for its reports."""

import contextlib
import json
import os
import sys
import time
import traceback
from pathlib import Path

from gymfleet.errors import FleetError, FolderBusy, RayUnreachable, StoreUnreachable
from gymfleet.leasing.workers import Workers
from gymfleet.process.assignment import NodeResources, assigned_head, assigned_job
from gymfleet.process.signals import checkpoint, interrupt_on_signals
from gymfleet.raycompat.connection import node_session
from gymfleet.runs.folder import Destination
from gymfleet.runs.policy import policies_of
from gymfleet.runs.run import Run
from gymfleet.spec import names
from gymfleet.spec.faults import Fault
from gymfleet.spec.reports import DriverReport
from gymfleet.storage.places import store_at
from gymfleet.worker.status_server import FaultLog, serve_status

_TERMINATION_MESSAGE = Path("/dev/termination-log")
_BUSY_SECONDS = 10


class Driver:
    """Builds the job's Run, and reports on it while it plays."""

    def __init__(self) -> None:
        self._job, self._resources = assigned_job(), NodeResources.from_environment()
        self._run: Run | None = None
        self._lost = FaultLog()

    def report(self, error: str | None = None) -> DriverReport:
        report = self._run.status() if self._run else DriverReport()
        summary, unmet = report.summary, bool(self._run and self._run.outcome.is_unmet)
        if summary.dataset:
            on_volume = summary.dataset.removeprefix(f"{names.OUTPUT_MOUNT}/")
            summary = summary.model_copy(update={"dataset": on_volume})
        return report.model_copy(
            update={"summary": summary, "error": error, "unmet": unmet, "faults": self._lost.tally()}
        )

    def run(self) -> None:
        serve_status(
            self._resources.ip,
            {"status": lambda _: (200, self.report().only_counts())},
            {"status": lambda _: (200, self.report().model_dump_json()), "faults": self._lost.route},
        )
        while True:
            try:
                return self._play()
            except FolderBusy as busy:  # as when the last driver lives on, on a node that is cut off
                print(f"{busy}; waiting for it to stop")
            for _ in range(_BUSY_SECONDS):
                checkpoint()
                time.sleep(1)

    def _play(self) -> None:
        job, output = self._job, None
        if place := os.environ.get(names.OUTPUT_VARIABLE):
            is_asked = job.spec.evaluate and job.spec.evaluate.resume
            output = Destination(store_at(place), "asked" if is_asked else "own")
        with Run(job, policies_of(job.spec, None), output) as run:
            self._run, run.on_fault = run, self._note
            if run.episodes:
                print(f"resuming after {run.episodes:,} episodes")
            if run.needs_workers:
                with node_session(assigned_head(), None, None, self._resources) as node:
                    Path(names.JOINED_SESSION).write_text(node.session)
                    run.play(Workers(job.metadata.namespace, job.metadata.name))
        for name, error in run.policy_errors.items():
            print(f"{name}: {error}", file=sys.stderr)
        print(json.dumps(run.outcome.result))  # a job without a volume has it nowhere else
        if run.outcome.failure:
            raise FleetError(run.outcome.failure)

    def _note(self, fault: Fault) -> None:
        print(f"fault {fault.id}, {fault.kind}: {fault.headline}")
        if fault.simulator is None:  # agents count the others
            self._lost.add(fault)


def main() -> int:
    """Returns the exit status, which tells the Job whether to try again."""
    interrupt_on_signals()
    driver = Driver()
    try:
        driver.run()
        status, error = 0, None
    except KeyboardInterrupt:
        status, error = names.DRIVER_INTERRUPTED, "the driver's pod was told to stop"
    except FleetError as failure:
        print(failure, file=sys.stderr)
        may_pass = isinstance(failure, RayUnreachable | StoreUnreachable)
        status, error = 1 if may_pass else names.DRIVER_GAVE_UP, failure.headline
    except Exception as failure:
        traceback.print_exc()
        status, error = 1, f"{type(failure).__name__}: {failure}"
    print(final := driver.report(error).fitted())
    with contextlib.suppress(OSError):
        _TERMINATION_MESSAGE.write_text(final)
    return status


if __name__ == "__main__":
    sys.exit(main())
