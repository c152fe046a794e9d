"""`gymfleet compare` and `gymfleet film`, which work on the folders of finished runs."""

import argparse
import logging
from pathlib import Path

from gymfleet.cli.console import DONE, Console
from gymfleet.cli.tables import results_table
from gymfleet.errors import UsageError


def compare_command(arguments: argparse.Namespace, console: Console) -> int:
    """Prints the results of all the folders' policies together. Returns the exit status."""
    from gymfleet.datasets.disk import explained, replace_file
    from gymfleet.evaluation.stored import compare_runs, read_run

    _require_new(arguments.report, ".html")
    results, report = compare_runs([read_run(folder) for folder in arguments.folders])
    if path := arguments.report:
        with explained(path, UsageError):
            replace_file(path, report().encode())
        console.note(f"The report is {path}")
    console.json(results.model_dump() | {"error": None})
    console.text(results_table(results))
    return DONE


def film_command(arguments: argparse.Namespace, console: Console) -> int:
    """Writes a video of one episode, and prints its path. Returns the exit status."""
    from gymfleet.datasets.disk import explained, replace_file
    from gymfleet.diagnose.film import film_episode, find_episode
    from gymfleet.evaluation.stored import read_run

    logging.disable()  # the error says all that the supervisor would log
    _require_new(arguments.output, ".mp4")
    run = read_run(arguments.folder)
    policy, score = find_episode(run, arguments.episode, arguments.policy)
    path = arguments.output or run.video_path(policy, score)
    video = film_episode(run, policy, score, arguments.source, arguments.rendering)
    with explained(path, UsageError):
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, video)
    console.text(str(path))
    return DONE


def _require_new(path: Path | None, suffix: str) -> None:
    if path and path.exists():
        raise UsageError(f"{path} exists, and gymfleet never overwrites data; choose another name")
    if path and path.suffix.lower() != suffix:
        raise UsageError(f"the name {path} must end in {suffix}, which is the file's format")
