"""`gymfleet run` for a job with `evaluate`."""

import argparse
import contextlib
import os
import sys
from typing import Any

from gymfleet.cli.console import DONE, FAILED, Console
from gymfleet.cli.local_run import FaultNotes, Problem, launched, located, problem_of
from gymfleet.cli.tables import results_table
from gymfleet.client.job_evaluate import JobEvaluation
from gymfleet.errors import FleetError
from gymfleet.runs.evaluate.progress import Progress
from gymfleet.runs.evaluate.results import Results
from gymfleet.runs.folder import Destination
from gymfleet.spec import names
from gymfleet.spec.load import Manifest
from gymfleet.spec.status import PolicyStatus


def evaluate(manifest: Manifest, output: Destination, arguments: argparse.Namespace, console: Console) -> int:
    """Returns the exit status."""
    arguments.no_result = Results().model_dump()
    evaluation, folder = JobEvaluation(manifest.job, output), output.store
    status, problem = evaluation.progress.status(), None
    if status.episodes:
        console.note(f"{folder} has {status.episodes:,} of the {status.episodes_wanted:,} episodes")
    try:
        sys.path.append(os.getcwd())  # as for `collect`
        with (
            launched(manifest, arguments, console) as fleet,
            contextlib.closing(_Bars(evaluation.progress, console)),
        ):
            evaluation.run_on(fleet, FaultNotes(folder, console).show)
    except (FleetError, KeyboardInterrupt) as error:
        problem = problem_of(error, manifest, arguments, evaluation.keep)
    finally:
        results = evaluation.finish()
    for name, failure in evaluation.errors.items():
        console.error(f"{name}: {located(failure, manifest, arguments)}", failure.details)
    has_scores = any(policy.episodes for policy in results.policies.values())
    if problem and "cannot resume" in problem.message:
        results, has_scores = Results(), False
    elif (problem or evaluation.errors) and has_scores:
        console.note(f"To go on from here, add: --output {folder} --resume")
    if not problem and (why := evaluation.why_broken(results) or results.why_unmet):
        problem = Problem(FAILED, why)
    if has_scores and evaluation.has_report:
        console.note(f"The report is {folder}/{names.REPORT_FILE}")
    console.json(results.model_dump() | {"error": problem and problem.message})
    if has_scores:
        console.text(results_table(results))
    if problem:
        console.error(problem.message, problem.details)
    return problem.status if problem else DONE


class _Bars:
    """A progress bar for each policy that plays."""

    def __init__(self, progress: Progress, console: Console) -> None:
        self._console, self._wanted, self._bars = console, progress.wanted, dict[str, Any]()
        progress.on_change, progress.on_count = self._change, lambda name: self._bars[name].update()

    def close(self) -> None:
        for bar in self._bars.values():
            bar.close()

    def _change(self, policy: PolicyStatus) -> None:
        if policy.state == "Running":
            self._bars[policy.name] = self._console.progress(self._wanted, policy.episodes, policy.name)
        elif policy.name in self._bars:
            self._bars.pop(policy.name).close()
