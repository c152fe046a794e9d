"""Builds the Run of `gymfleet run` on a fleet of its own, and shows it in the terminal."""

import argparse
import itertools
import os
import sys

from gymfleet.cli.console import DONE, FAILED, INTERRUPTED, Console, exit_status
from gymfleet.cli.overrides import located
from gymfleet.client.launch import launch_manifest
from gymfleet.errors import FleetError
from gymfleet.runs.folder import Destination, Resume
from gymfleet.runs.policy import policies_of
from gymfleet.runs.run import Run
from gymfleet.runs.work import Progress, work_class
from gymfleet.spec import names
from gymfleet.spec.faults import Fault
from gymfleet.spec.load import Manifest
from gymfleet.storage.store import Store

_FAULTS_SHOWN = 20


class LocalRun:
    """A manifest's finite job on this machine."""

    def __init__(
        self, manifest: Manifest, folder: Store, arguments: argparse.Namespace, console: Console
    ) -> None:
        self._manifest, self._folder, self._arguments, self._console = manifest, folder, arguments, console
        self._faults_shown: set[str] = set()

    def play(self, start_seconds: float) -> int:
        """Returns the exit status. The workers have `start_seconds` to get ready."""
        job, arguments = self._manifest.job, self._arguments
        arguments.no_result = dict(work_class(job).NO_RESULT)
        resume: Resume = "changed" if arguments.resume_changed else "asked" if arguments.resume else "never"
        output = Destination(self._folder, resume, self._manifest.path)
        run = Run(job, policies_of(job.spec, start_seconds, self._manifest.path.absolute().parent), output)
        run.on_fault, run.on_progress = self._show_fault, self._show_progress
        run.on_wait = self._show_wait
        if run.episodes:
            wanted = sum(progress.wanted for progress in run.progress.values())
            self._console.note(f"{self._folder} has {run.episodes:,} of the {wanted:,} episodes")
        try:
            with run:
                if run.needs_workers:
                    self._play_on_a_fleet(run, start_seconds)
        except (FleetError, KeyboardInterrupt) as error:
            return self._show_outcome(run, error)
        return self._show_outcome(run, None)

    def _play_on_a_fleet(self, run: Run, start_seconds: float) -> None:
        spec, note = self._manifest.job.spec, self._console.note
        sys.path.append(os.getcwd())  # for --policy
        note(f"Starting {spec.env.label} on {spec.replicas} worker{'s' * (spec.replicas != 1)}")
        with launch_manifest(self._manifest, start_seconds, self._arguments.verbose) as fleet:
            if fleet.description.external:
                note(f"Simulators can call in at {fleet.external.url}")
                if not os.environ.get(names.EXTERNAL_TOKEN_VARIABLE):
                    note(f"with the token {fleet.external.token}; or set {names.EXTERNAL_TOKEN_VARIABLE}")
            run.play(fleet.provider.workers, start_seconds, spec.simulators)

    def _show_progress(self, progress: Progress) -> None:
        """Each policy has a bar while it plays."""
        self._console.show_progress(progress.done, progress.wanted, progress.policy)
        if not progress.is_playing:
            self._console.end_progress(progress.policy)
        if progress.error:
            self._console.note(f"{progress.policy} has failed; the run goes on")

    def _show_wait(self) -> None:
        settings = self._manifest.job.spec.evaluate
        assert settings
        patterns = " or ".join(it.checkpoints for it in settings.policies if it.checkpoints)
        self._console.note(
            f"Waiting for {patterns}, until nothing new has come for {settings.watch_seconds:g} s"
        )

    def _show_fault(self, fault: Fault) -> None:
        """Tells of each fault that is unlike the earlier ones."""
        if fault.message in self._faults_shown or len(self._faults_shown) >= _FAULTS_SHOWN:
            return
        self._faults_shown.add(fault.message)
        self._console.note(f"gymfleet: {fault.kind}: {fault.headline}")
        report = f"{self._folder}/{names.FAULTS_FOLDER}/{fault.id}"
        self._console.note(f"  report: {report}.json; repeats go only to that folder")

    def _show_outcome(self, run: Run, error: FleetError | KeyboardInterrupt | None) -> int:
        """Returns the exit status. What went wrong comes last, where the eye is."""
        console, outcome = self._console, run.outcome
        status, message, details = FAILED if outcome.failure else DONE, outcome.failure, ""
        if isinstance(error, FleetError):
            status = exit_status(error)
            message, details = located(error, self._manifest, self._arguments), error.details
        elif error:
            status, message = INTERRUPTED, "interrupted"
        for name, failure in itertools.islice(run.policy_errors.items(), _FAULTS_SHOWN):
            console.error(f"{name}: {located(failure, self._manifest, self._arguments)}", failure.details)
        if outcome.table and outcome.has_report:
            console.note(f"The report is {self._folder}/{names.REPORT_FILE}")
        if report := outcome.fault_report:
            hint = (
                "Its report, for gymfleet replay, is"
                if "://" in report
                else "To run it again: gymfleet replay"
            )
            details += f"\n{hint} {report}"
        if outcome.table and (error or run.policy_errors):
            flag = "--resume, or --resume-changed once you have changed code"
            details += f"\nTo go on from here, add: --output {self._folder} {flag}"
        console.json(outcome.result | {"error": message})
        if outcome.table:
            console.text(outcome.table)
        if message:
            console.error(message, details)
        return status
