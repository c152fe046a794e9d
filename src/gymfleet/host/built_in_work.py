"""Runs a `collect` or an `evaluate` in the driver's pod. The operator comes for its reports."""

import contextlib
import json
import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from gymfleet.client.fleet import Fleet
from gymfleet.client.job_collect import JobCollection
from gymfleet.client.job_evaluate import JobEvaluation
from gymfleet.errors import FleetError, FolderBusy, RayUnreachable, StoreUnreachable
from gymfleet.leasing.workers import Workers
from gymfleet.process.assignment import NodeResources, assigned_head, assigned_job
from gymfleet.process.signals import checkpoint, interrupt_on_signals
from gymfleet.raycompat.connection import node_session
from gymfleet.runs.folder import Destination
from gymfleet.spec import names
from gymfleet.spec.faults import Fault
from gymfleet.spec.reports import DriverReport
from gymfleet.spec.status import Summary
from gymfleet.storage.places import store_at
from gymfleet.worker.status_server import FaultLog, serve_status

_TERMINATION_MESSAGE = Path("/dev/termination-log")
_BUSY_SECONDS = 10


class Driver:
    """Runs the job's `collect` or `evaluate`, and reports on it while it runs."""

    def __init__(self) -> None:
        self._job, self._resources = assigned_job(), NodeResources.from_environment()
        self._collection: JobCollection | None = None
        self._evaluation: JobEvaluation | None = None
        self._lost = FaultLog()

    def report(self, error: str | None = None, unmet: bool = False) -> DriverReport:
        summary = self._collection.summary() if self._collection else Summary()
        on_volume = summary.dataset and summary.dataset.removeprefix(f"{names.OUTPUT_MOUNT}/")
        work = self._collection or self._evaluation
        return DriverReport(
            summary=summary.model_copy(update={"dataset": on_volume}),
            evaluation=self._evaluation.progress.status() if self._evaluation else None,
            error=error,
            unmet=unmet,
            policy_obstacle=work.policy_obstacle if work else "",
            faults=self._lost.tally(),
        )

    def run(self) -> None:
        serve_status(
            self._resources.ip,
            {"status": lambda _: (200, self.report().only_counts())},
            {"status": lambda _: (200, self.report().model_dump_json()), "faults": self._lost.route},
        )
        place, evaluate = os.environ.get(names.OUTPUT_VARIABLE), self._job.spec.evaluate
        output = (
            Destination(store_at(place), "asked" if evaluate and evaluate.resume else "own")
            if place
            else None
        )
        while True:
            try:
                return self._evaluate(output) if evaluate else self._collect(output)
            except FolderBusy as busy:  # as when the last driver lives on, on a node that is cut off
                print(f"{busy}; waiting for it to stop")
            for _ in range(_BUSY_SECONDS):
                checkpoint()
                time.sleep(1)

    def _collect(self, output: Destination | None) -> None:
        with JobCollection(self._job, output) as collection:
            self._collection = collection
            if done := collection.summary().episodes:
                print(f"resuming after {done:,} episodes")
            if collection.remaining:
                with self._fleet() as fleet:
                    collection.run_on(fleet, on_fault=self._note)

    def _evaluate(self, output: Destination | None) -> None:
        self._evaluation = evaluation = JobEvaluation(self._job, output)
        if done := evaluation.progress.status().episodes:
            print(f"resuming after {done:,} episodes")
        try:
            with self._fleet() as fleet:
                evaluation.run_on(fleet, self._note)
        finally:
            results = evaluation.finish()
        for name, error in evaluation.errors.items():
            print(f"{name}: {error}", file=sys.stderr)
        print(json.dumps(results.model_dump()))  # a job without a volume has them nowhere else
        if why := evaluation.why_broken(results):
            raise FleetError(why)
        if results.why_unmet:
            raise _Unmet(results.why_unmet)

    @contextlib.contextmanager
    def _fleet(self) -> Iterator[Fleet]:
        workers = Workers(self._job.metadata.namespace, self._job.metadata.name)
        with node_session(assigned_head(), None, None, self._resources) as node:
            Path(names.JOINED_SESSION).write_text(node.session)
            with Fleet.of(workers, ExitStack(), None) as fleet:
                yield fleet

    def _note(self, fault: Fault) -> None:
        print(f"fault {fault.id}, {fault.kind}: {fault.headline}")
        if fault.simulator is None:  # agents count the others
            self._lost.add(fault)


class _Unmet(FleetError):
    """The evaluation is complete, and `require` does not hold."""


def main() -> int:
    """Returns the exit status, which tells the Job whether to try again."""
    interrupt_on_signals()
    driver, unmet = Driver(), False
    try:
        driver.run()
        status, error = 0, None
    except KeyboardInterrupt:
        status, error = names.DRIVER_INTERRUPTED, "the driver's pod was told to stop"
    except FleetError as failure:
        print(failure, file=sys.stderr)
        may_pass, unmet = (
            isinstance(failure, RayUnreachable | StoreUnreachable),
            isinstance(failure, _Unmet),
        )
        status, error = 1 if may_pass else names.DRIVER_GAVE_UP, failure.headline
    except Exception as failure:
        traceback.print_exc()
        status, error = 1, f"{type(failure).__name__}: {failure}"
    print(final := driver.report(error, unmet).fitted())
    with contextlib.suppress(OSError):
        _TERMINATION_MESSAGE.write_text(final)
    return status


if __name__ == "__main__":
    sys.exit(main())
