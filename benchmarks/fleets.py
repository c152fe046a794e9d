"""Starts the local fleets that are measured, with their health checks as they come."""

import contextlib
import json
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gymfleet
from tests.support.jobs import job_body


@contextlib.contextmanager
def manifest(**spec: Any) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "job.json")).write_text(json.dumps(job_body(**spec)))
        yield path


@contextlib.contextmanager
def launched(**spec: Any) -> Iterator[gymfleet.Fleet]:
    with manifest(**spec) as path, gymfleet.launch(path) as fleet:
        yield fleet


def evaluated_steps(fleet: gymfleet.Fleet, policies: Mapping[str, Any], episodes: int) -> int:
    """Runs a whole evaluation, with its report, and returns the steps of all its policies."""
    with tempfile.TemporaryDirectory() as folder:
        results = fleet.evaluate(policies, episodes=episodes, output=folder)["policies"]
    assert all(results[name]["episodes"] == episodes for name in policies), results
    return round(episodes * sum(result["mean_length"] for result in results.values()))
