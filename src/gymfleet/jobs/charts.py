"""The geometry of the report's charts, in a box of WIDTH by HEIGHT."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

WIDTH, HEIGHT = 400, 110
_BINS = 24


@dataclass(frozen=True)
class Bar:
    x: float
    width: float
    height: float
    label: str


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    left: float
    right: float
    top: float


def histogram(values: Sequence[float]) -> Chart | None:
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
