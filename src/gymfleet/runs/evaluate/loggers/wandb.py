"""Logs to one W&B run, each row exactly once however often the evaluation is killed and resumed.

A journal in the output numbers the rows before they are sent. W&B says how many it has, and gets the rest.
"""

import json
import os
import secrets
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gymfleet.errors import FleetError
from gymfleet.process.children import Child, python_module
from gymfleet.runs.evaluate.loggers import wandb_sender
from gymfleet.runs.evaluate.loggers.points import Point
from gymfleet.spec.log import Wandb
from gymfleet.spec.names import WANDB_KEY_VARIABLE
from gymfleet.storage.disk import Disk
from gymfleet.storage.log import Log
from gymfleet.storage.store import Store

FOLDER = "wandb"
# A trainer's own run must not get our rows.
_OF_ANOTHER_RUN = ("WANDB_SERVICE", "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH", "WANDB_RESUME")


class WeightsAndBiases:
    """The client runs in a process of its own, which can be killed, and leaves a trainer's run alone."""

    def __init__(self, settings: Wandb, job_name: str, output: Store, scratch: Path) -> None:
        self._settings, self._job_name = settings, job_name
        self._output, self._scratch = output, scratch
        self._journal: Log | None = None
        self._run_id = ""
        self._rows: list[Point] = []
        self._points: Sequence[Point] = ()
        self._sender: Child | None = None
        self._spooled = 0
        self._starting, self._is_closed = threading.Lock(), False

    def show(self, points: Sequence[Point]) -> None:
        """W&B cannot take a figure back, so one that has changed needs a new run.

        That begins only at the start or the end, since `stop: whenSure` may revise figures many times.
        """
        journal, self._points = self._journal or self._read_journal(), points
        rows, has_changed = _lacking(self._rows, points)
        if not self._run_id or (has_changed and not self._sender):
            self._run_id, self._rows, rows = "", [], list(points)
            journal.clear()
            run_id = secrets.token_hex(8)
            journal.add(_lines([run_id]))
            self._run_id = run_id
        journal.add(_lines(rows))
        self._rows += rows
        ended = self._sender if self._sender and not self._sender.running else None
        self._spool()
        if ended:
            raise _failure(ended)

    def finish(self) -> None:
        self._end_run()
        if _lacking(self._rows, self._points)[1]:
            self._stop_sender()
            self.show(self._points)
            self._end_run()

    def close(self) -> None:
        with self._starting:
            self._is_closed = True
            self._stop_sender()

    def _end_run(self) -> None:
        """Wait until the sender has sent everything. An offline run then goes into the output."""
        if not (sender := self._sender):
            return
        self._queue.write(wandb_sender.END, b"")
        if sender.process.wait():
            raise _failure(sender)
        for run in self._queue.path.glob("wandb/offline-run-*"):
            for file in [*run.glob("*.wandb"), *run.glob("files/**/*")]:
                if file.is_file():
                    with file.open("rb") as source:
                        name = f"{FOLDER}/offline-run-{self._run_id}/{file.relative_to(run)}"
                        self._output.copy_in(name, source)

    def _read_journal(self) -> Log:
        journal = Log(self._output.inside(FOLDER), "rows")
        self._run_id, *rows = list(map(json.loads, journal.lines())) or [""]
        self._rows, self._journal = [Point(*row) for row in rows], journal
        return journal

    def _spool(self) -> None:
        """Hand the sender the rows that it lacks. A new sender lacks all."""
        with self._starting:
            if not (self._is_closed or (self._sender and self._sender.running)):
                self._start_sender()
        for row in self._rows[self._spooled :]:
            videos = {tag: video for tag, video in row.videos.items() if self._output.exists(video)}
            for video in videos.values():
                self._queue.write(video, self._output.read(video))
            self._queue.write(f"{self._spooled}.json", _lines([row._replace(videos=videos)]))
            self._spooled += 1

    def _start_sender(self) -> None:
        self._stop_sender()
        self._queue, self._spooled = Disk(self._scratch / secrets.token_hex(4)), 0
        settings = self._settings
        given = {
            "run_id": self._run_id,
            "project": settings.project,
            "entity": settings.entity,
            "run_name": settings.name or self._job_name,
            "base_url": settings.url,
            "mode": "offline" if settings.offline else None,
        }
        self._queue.write(wandb_sender.SETTINGS, _lines([{key: it for key, it in given.items() if it}]))
        env = {name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_RUN}
        env |= {"WANDB_ERROR_REPORTING": "false", "WANDB_DIR": str(self._queue)}
        env |= {"WANDB_CACHE_DIR": str(self._queue), "WANDB_DATA_DIR": str(self._queue)}
        if _key():
            env[WANDB_KEY_VARIABLE] = _key()
        command = python_module(wandb_sender.__name__, str(self._queue))
        self._sender = Child("wandb", command, echo=False, env=env)

    def _stop_sender(self) -> None:
        sender, self._sender = self._sender, None
        if sender:
            sender.stop()


def _lacking(rows: Sequence[Point], points: Sequence[Point]) -> tuple[list[Point], bool]:
    """The rows that would add what `rows` lack of the points, and whether they have any other figure."""
    logged: dict[tuple[str, int], dict[str, Any]] = {}
    for row in rows:
        logged.setdefault((row.curve, row.step), {}).update(row.scalars | row.videos)
    lacking, has_changed = [], False
    for curve, step, scalars, videos in points:
        known = logged.get((curve, step), {})
        has_changed |= any(known.get(tag, value) != value for tag, value in scalars.items())
        scalars = {tag: value for tag, value in scalars.items() if tag not in known}
        videos = {tag: video for tag, video in videos.items() if tag not in known}
        if scalars or videos:
            lacking.append(Point(curve, step, scalars, videos))
    return lacking, has_changed


def _lines(values: Sequence[object]) -> bytes:
    return "".join(f"{json.dumps(value)}\n" for value in values).encode()


def _key() -> str:
    return os.environ.get(WANDB_KEY_VARIABLE, "").strip()  # a Secret made from a file ends with a newline


def _failure(sender: Child) -> FleetError:
    said = sender.tail.rpartition("\n")[2] or f"its client {sender.ending}"
    return FleetError(said.replace(_key(), "***") if _key() else said)
