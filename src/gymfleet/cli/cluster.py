"""`gymfleet status` and `gymfleet fetch`"""

import argparse
import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import ValidationError

from gymfleet.cli.console import DONE, Console
from gymfleet.client.kube import api as kube
from gymfleet.client.kube.api import KubeJob
from gymfleet.client.kube.fetch import fetch, fetch_url, save_reports
from gymfleet.errors import FleetError
from gymfleet.runs.collect.terminal import summary_table
from gymfleet.runs.evaluate.results import Results
from gymfleet.runs.evaluate.terminal import detail_lines, evaluation_table
from gymfleet.runs.terminal import columns, counts
from gymfleet.spec import names
from gymfleet.spec.reports import WorkerReport, status_headers
from gymfleet.storage.places import store_at
from gymfleet.storage.store import Store, explained

_PODS_AT_ONCE = 16


@dataclass(frozen=True)
class Worker:
    """One worker's pod, with its agent's report."""

    name: str
    report: WorkerReport | None = None
    # Why there is no report.
    silence: str = ""


def status_command(arguments: argparse.Namespace, console: Console) -> int:
    """Shows a job and its workers. Returns the exit status."""
    job = find_job(arguments)
    with ThreadPoolExecutor(_PODS_AT_ONCE) as pool:
        workers = list(pool.map(partial(_ask, job), job.pods("worker")))
    with explained(arguments.save, FleetError):
        saved = save_reports(job, arguments.save) if arguments.save else []
    simulators = [
        {"pod": worker.name, "simulator": number, **simulator.model_dump()}
        for worker in workers
        for number, simulator in enumerate(worker.report.simulators if worker.report else ())
    ]
    rate = round(sum(simulator["steps_per_second"] for simulator in simulators), 1)
    console.text("\n".join(_overview(job, workers, rate)))
    if saved:
        console.text(f"\nSaved {len(saved)} reports. To run the latest again: gymfleet replay {saved[-1]}")
    elif job.status.faults:
        console.text(
            "\nNo report is kept." if arguments.save else "\nTo save these for replay, add --save DIR."
        )
    result = job.status.model_dump(
        include={"phase", "ready", "renderer", "conditions", "collect", "evaluate"}
    )
    result |= {"faults": job.faults.counts, "latest_faults": [it.model_dump() for it in job.faults.latest]}
    result |= {"steps_per_second": rate, "simulators": simulators, "saved": list(map(str, saved))}
    console.json(result | {"error": None})
    return DONE


def fetch_command(arguments: argparse.Namespace, console: Console) -> int:
    """Copies a job's results into a folder. Returns the exit status."""
    folder, with_dataset = arguments.folder, not arguments.no_dataset
    if "://" in arguments.job:
        fetch_url(store_at(arguments.job), folder, with_dataset)
        console.text(_contents(folder))
        return DONE
    job = find_job(arguments)
    if job.status.finished and (failed := job.status.condition("Failed")):
        console.text(f"{job.name} failed: {failed.message}")
    bring_home(job, folder, console, with_dataset)
    return DONE


def bring_home(job: KubeJob, folder: Store, console: Console, with_dataset: bool = True) -> None:
    """Copies a finished job's results, and shows them."""
    fetch(job, folder, with_dataset)
    details = None
    if job.spec.evaluate:
        with contextlib.suppress(ValidationError):  # without a volume, the summary is only the status
            details = detail_lines(Results.model_validate_json(folder.read(names.SUMMARY_FILE)))
    show_results(job, console, str(folder) if names.DATA_FOLDER in folder.entries() else None, details)
    if job.spec.work and not job.has_output:
        console.note(f"{job.name} had no volume, so it kept no {'dataset' if job.spec.collect else 'files'}")
    console.text(_contents(folder))


def show_results(
    job: KubeJob, console: Console, dataset: str | None = None, details: list[str] | None = None
) -> None:
    """Prints the tables with which a local run would end. The status may lack some of `details`."""
    if (summary := job.status.collect) and summary.episodes:
        console.text(summary_table(summary.model_copy(update={"dataset": dataset})))
    if evaluation := job.status.evaluate:
        console.text(
            evaluation_table(evaluation.model_copy(update={"details": details or evaluation.details}))
        )


def _contents(folder: Store) -> str:
    return f"{folder} has {', '.join(sorted(folder.entries())) or 'nothing'}"


def find_job(arguments: argparse.Namespace) -> KubeJob:
    """The job that the command line names."""
    return KubeJob(kube.api_client(), arguments.namespace or kube.default_namespace(), arguments.job)


def _ask(job: KubeJob, pod: Any) -> Worker:
    """Asks a worker for its report. The API server's proxy makes that work from outside the cluster."""
    name = pod.metadata.name
    if pod.metadata.deletion_timestamp or pod.status.phase != "Running":
        return Worker(name, silence="stopping" if pod.metadata.deletion_timestamp else pod.status.phase)
    try:
        with kube.explained("get pods/proxy"):
            path = f"/api/v1/namespaces/{job.namespace}/pods/{name}:{names.STATUS_PORT}/proxy/status"
            reply = job.get(path, status_headers(job.api.sanitize_for_serialization(pod)))
        return Worker(name, WorkerReport.model_validate_json(reply))
    except (FleetError, ValidationError) as error:
        return Worker(name, silence=f"no answer ({error!s:.100})")


def _overview(job: KubeJob, workers: Sequence[Worker], rate: float) -> Iterator[str]:
    name, status = job.name, job.status
    if status.phase is None:
        yield f"{name} has no status; is the operator running?"
        return
    yield f"{name}: {status.env}, {status.phase}, {status.ready} workers ready, {rate:,.0f} steps a second"
    if status.renderer:
        yield f"Renderer: {status.renderer}"
    for condition in status.conditions:
        if condition.status == "True" and condition.type != "Ready":
            yield f"{condition.type}: {condition.message}"
    if status.collect and status.collect.episodes:
        yield f"\n{summary_table(status.collect)}"
    if status.evaluate:
        yield f"\n{evaluation_table(status.evaluate)}"
    if workers:
        heading = ("POD", "SIMULATOR", "STATE", "STEPS/S", "EPISODES", "MEMORY", "FAULTS", "RECYCLED")
        yield ""
        yield from columns([heading, *(row for worker in workers for row in _rows(worker))])
    yield f"\nFaults: {counts(status.faults.counts) if status.faults else 'none'}"
    if status.faults:
        yield from columns(
            [(f.time, f.kind, f.pod or "", " ".join(f.message.split())) for f in job.faults.latest]
        )


def _rows(worker: Worker) -> Iterator[Sequence[str]]:
    if not worker.report:
        yield worker.name, "", worker.silence
        return
    for number, s in enumerate(worker.report.simulators):
        figures = (f"{s.steps_per_second:,.0f}", f"{s.episodes:,}", f"{s.memory_bytes / 2**20:,.0f}Mi")
        yield worker.name, str(number), s.state, *figures, str(s.faults), str(s.recycled)
