"""`gymfleet compare` and `gymfleet film`, which work on the folders of finished runs."""

import argparse
import logging
from pathlib import Path

from gymfleet.cli.console import DONE, Console
from gymfleet.errors import UsageError
from gymfleet.runs.evaluate.terminal import results_table
from gymfleet.storage.disk import Disk
from gymfleet.storage.places import require_empty
from gymfleet.storage.store import Store, explained


def compare_command(arguments: argparse.Namespace, console: Console) -> int:
    """Prints the results of all the folders' policies together. Returns the exit status."""
    from gymfleet.runs.evaluate.paper import charts_of, paper_files
    from gymfleet.runs.evaluate.report import report_page
    from gymfleet.runs.evaluate.stored import compare_runs, read_run

    _require_new(arguments.report, ".html")
    if arguments.paper:
        require_empty(Disk(arguments.paper))
    runs = [read_run(folder) for folder in arguments.folders]
    results, subject, scores = compare_runs(runs, arguments.changed)
    charts = charts_of(results) if arguments.report or arguments.paper else {}
    if path := arguments.paper:
        for name, content in paper_files(results, charts).items():
            _write(Disk(path), name, content)
        console.note(f"The tables and charts are in {path}")
    if path := arguments.report:
        _write(
            Disk(path.parent),
            path.name,
            report_page(subject, results, scores, charts, [], runs[0].path).encode(),
        )
        console.note(f"The report is {path}")
    console.json(results.model_dump() | {"error": None})
    console.text(results_table(results))
    return DONE


def film_command(arguments: argparse.Namespace, console: Console) -> int:
    """Writes a video of one episode, and prints its path. Returns the exit status."""
    from gymfleet.cli.diagnose.film import film_episode, find_episode
    from gymfleet.runs.evaluate.stored import read_run

    logging.disable()  # the error says all that the supervisor would log
    _require_new(arguments.output, ".mp4")
    run = read_run(arguments.folder)
    policy, score = find_episode(run, arguments.episode, arguments.policy)
    video = film_episode(run, policy, score, arguments.source, arguments.rendering)
    path = arguments.output
    folder, name = (Disk(path.parent), path.name) if path else (run.path, run.video_name(policy, score))
    _write(folder, name, video)
    console.text(str(path or f"{folder}/{name}"))
    return DONE


def _write(folder: Store, name: str, content: bytes) -> None:
    with explained(f"{folder}/{name}", UsageError):
        folder.impatient().write(name, content)


def _require_new(path: Path | None, suffix: str) -> None:
    if path and path.exists():
        raise UsageError(f"{path} exists, and gymfleet never overwrites data; choose another name")
    if path and path.suffix.lower() != suffix:
        raise UsageError(f"the name {path} must end in {suffix}, which is the file's format")
