"""One HTML page about a run, which needs no other file, no network and no script."""

import base64
import contextlib
import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import jinja2
import yaml

from gymfleet.datasets.episodes_csv import Row
from gymfleet.datasets.minari_writer import video_path
from gymfleet.datasets.tally import Tally
from gymfleet.jobs import charts
from gymfleet.spec.faults import Fault
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import FAULTS_FOLDER
from gymfleet.spec.work import MAX_VIDEOS

# Beyond this a browser is slow to open the page, so further videos are linked.
EMBEDDED_BYTES = 48 * 2**20
_FAULTS_SHOWN = 50
_RETURNS_CHARTED = 1_000_000


@dataclass(frozen=True)
class _Clip:
    episode: Row
    file: str
    encoded: str | None


def report_page(job: RolloutJob, tally: Tally, rows: Iterator[Row], folder: Path) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["number"] = _number
    rows = itertools.islice(rows, _RETURNS_CHARTED)
    first = list(itertools.islice(rows, MAX_VIDEOS))
    returns = [row.total_reward for row in itertools.chain(first, rows) if not row.fault]
    # Not the whole spec: a pod template may hold secrets.
    settings = json.loads(job.for_driver())["spec"]
    page = pages.get_template("report.html").render(
        job=job,
        summary=tally.summary(None),
        seconds=tally.seconds,
        charted=len(returns),
        returns=charts.histogram(returns),
        throughput=charts.throughput([*tally.marks[:-1], (tally.seconds, tally.steps)]),
        box=(charts.WIDTH, charts.HEIGHT),
        clips=list(_clips(folder, first)),
        faults=list(_latest_faults(folder)),
        settings=yaml.safe_dump(settings, allow_unicode=True, default_flow_style=None),
    )
    return page.encode(errors="backslashreplace").decode()


def _number(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def _clips(folder: Path, rows: list[Row]) -> Iterator[_Clip]:
    room = EMBEDDED_BYTES
    for row in rows:
        if (path := video_path(folder, row.episode)).exists():
            fits = (size := path.stat().st_size) <= room
            room -= size * fits
            encoded = base64.b64encode(path.read_bytes()).decode() if fits else None
            yield _Clip(row, path.relative_to(folder).as_posix(), encoded)


def _latest_faults(folder: Path) -> Iterator[Fault]:
    for path in sorted((folder / FAULTS_FOLDER).glob("*.json"))[-_FAULTS_SHOWN:]:
        with contextlib.suppress(OSError, ValueError):
            yield Fault.read(path)
