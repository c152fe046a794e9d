"""The main process of a collect Job's pod. It has no credentials, so the operator comes for its reports."""

import contextlib
import os
import sys
import traceback
from contextlib import ExitStack
from pathlib import Path

from gymfleet.client.fleet import Fleet
from gymfleet.datasets.folder import FolderBusy
from gymfleet.errors import FleetError, RayUnreachable
from gymfleet.jobs.collect import Collection
from gymfleet.leasing.workers import Workers
from gymfleet.process.signals import interrupt_on_signals
from gymfleet.raycompat.connection import node_session
from gymfleet.runtime.assignment import NodeResources, assigned_head, assigned_job
from gymfleet.runtime.status_server import FaultLog, serve_status
from gymfleet.spec import names
from gymfleet.spec.faults import Fault
from gymfleet.spec.reports import DriverReport
from gymfleet.spec.status import Summary

_TERMINATION_MESSAGE = Path("/dev/termination-log")


class Driver:
    """Runs the job's `collect`, and reports on it while it runs."""

    def __init__(self) -> None:
        self._job, self._resources = assigned_job(), NodeResources.from_environment()
        self._collection: Collection | None = None
        self._lost = FaultLog()

    def report(self, error: str | None = None) -> DriverReport:
        summary = self._collection.summary() if self._collection else Summary()
        on_volume = summary.dataset and os.path.relpath(summary.dataset, names.OUTPUT_MOUNT)
        summary = summary.model_copy(update={"dataset": on_volume})
        obstacle = self._collection.policy_obstacle if self._collection else ""
        return DriverReport(summary=summary, error=error, policy_obstacle=obstacle, faults=self._lost.tally())

    def run(self) -> None:
        job = self._job
        serve_status(
            self._resources.ip,
            {"status": lambda _: (200, self.report().only_counts())},
            {"status": lambda _: (200, self.report().model_dump_json()), "faults": self._lost.route},
        )
        folder = Path(output) if (output := os.environ.get(names.OUTPUT_VARIABLE)) else None
        with Collection(job, folder, resume="own") as collection:
            self._collection = collection
            if done := collection.summary().episodes:
                print(f"resuming after {done:,} episodes")
            if collection.remaining:
                with (
                    node_session(assigned_head(), None, None, self._resources),
                    Fleet.of(Workers(job.metadata.namespace, job.metadata.name), ExitStack(), None) as fleet,
                ):
                    collection.run(fleet, on_fault=self._note)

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
        may_pass = isinstance(failure, FolderBusy | RayUnreachable)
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
