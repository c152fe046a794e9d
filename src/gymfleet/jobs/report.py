"""One HTML page about a run, which needs no other file, no network and no script."""

import base64
import contextlib
import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np
import yaml

from gymfleet.datasets.episodes_csv import Row
from gymfleet.datasets.folder import video_path
from gymfleet.datasets.tally import Tally
from gymfleet.jobs import report as charts
from gymfleet.spec.faults import Fault
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import FAULTS_FOLDER
from gymfleet.spec.work import MAX_VIDEOS

WIDTH, HEIGHT = 400, 110
_BINS = 24
# Beyond this a browser is slow to open the page, so further videos are linked.
EMBEDDED_BYTES = 48 * 2**20
_FAULTS_SHOWN = 50
_RETURNS_CHARTED = 1_000_000


@dataclass(frozen=True)
class Bar:
    """One bar, in the chart's own coordinates."""

    x: float
    width: float
    height: float
    label: str


@dataclass(frozen=True)
class Chart:
    """Bars in a box of WIDTH by HEIGHT, and the values at the ends of its axes."""

    bars: list[Bar]
    left: float
    right: float
    top: float


def histogram(values: Sequence[float]) -> Chart | None:
    """None if no value is finite."""
    finite = [value for value in values if abs(value) < 1e300]
    if not finite:
        return None
    low, high = min(finite), max(finite)
    margin = 0 if high - low > 1e-9 * max(1, abs(high)) else max(0.5, abs(high) / 100)
    counts, edges = np.histogram(finite, _BINS, (low - margin, high + margin))
    spans = list(itertools.pairwise(edges.tolist()))
    labels = [f"{count:,} from {a:.4g} to {b:.4g}" for count, (a, b) in zip(counts, spans, strict=True)]
    return _chart(spans, counts.tolist(), labels)


def throughput(marks: Sequence[tuple[float, int]]) -> Chart | None:
    """`marks` are seconds and steps so far."""
    pairs = [(a, b) for a, b in itertools.pairwise([(0.0, 0), *marks]) if b[0] > a[0]]
    rates = [(b[1] - a[1]) / (b[0] - a[0]) for a, b in pairs]
    spans = [(a[0], b[0]) for a, b in pairs]
    return _chart(spans, rates, [f"{rate:,.0f} steps a second" for rate in rates]) if any(rates) else None


def _chart(spans: list[tuple[float, float]], heights: list[float], labels: list[str]) -> Chart:
    left, right, top = spans[0][0], spans[-1][1], max(heights)
    scale = WIDTH / (right - left)
    bars = [
        Bar(
            round((start - left) * scale, 1),
            round((end - start) * scale, 1),
            round(height / top * HEIGHT, 1),
            label,
        )
        for (start, end), height, label in zip(spans, heights, labels, strict=True)
    ]
    return Chart(bars, left, right, top)


@dataclass(frozen=True)
class _Clip:
    episode: Row
    file: str
    encoded: str | None


def report_page(job: RolloutJob, tally: Tally, rows: Iterator[Row], folder: Path) -> str:
    """The text of report.html."""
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
