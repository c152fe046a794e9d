"""Starts the local fleets that are measured, with their health checks as they come."""

import contextlib
import json
import tempfile
from collections.abc import Iterator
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
