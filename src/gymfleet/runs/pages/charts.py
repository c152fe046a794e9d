"""Charts for a page or a paper. In SVG their text stays text, in the page's own colour."""

import contextlib
import io
import itertools
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from gymfleet.spec.figures import Estimate

# Okabe and Ito's colours, which people with any kind of colour vision can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#999999")
_MARKERS = "osD^v"
# This colour stands for the page's text colour, which depends on the reader's theme.
_INK = "#010203"
_STYLE = {
    "svg.fonttype": "none",
    # Publishers refuse the Type 3 fonts that are the default.
    "pdf.fonttype": 42,
    "svg.hashsalt": "gymfleet",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.alpha": 0.15,
    "legend.frameon": False,
    **dict.fromkeys(
        ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color", "grid.color"), _INK
    ),
}
_BEST = {"marker": "*", "markersize": 14, "markeredgecolor": _INK, "markeredgewidth": 0.6, "linestyle": ""}
_AGAIN = {"marker": "D", "markersize": 4.5, "linestyle": "", "zorder": 4}
_MOST_MARKERS = 100
_BINS, _LONGEST_LABEL, _LARGEST = 24, 32, 1e300

Point = tuple[float | str, Estimate]
"""A setting's value, and the estimate at it."""


class Chart(NamedTuple):
    """A chart's SVG, and the figure that it was drawn from."""

    svg: Markup
    figure: Any

    def pdf(self) -> bytes:
        logging.getLogger("fontTools").setLevel(logging.WARNING)  # it logs each table of an embedded font
        file = io.BytesIO()
        with _style():
            self.figure.set_layout_engine(None)  # drawing the SVG has laid it out
            self.figure.savefig(file, format="pdf", metadata={"CreationDate": None})
        return file.getvalue()


class Line(NamedTuple):
    """Estimates over a trainer's steps."""

    steps: Sequence[int]
    estimates: Sequence[Estimate]
    # The position of the best, and its second estimate.
    best: int
    again: Estimate | None


def histogram(values: Sequence[float], across: str, upwards: str) -> Markup | None:
    """Chart how the finite values are spread. None if there are none."""
    finite = [value for value in values if abs(value) < _LARGEST]
    if not finite:
        return None
    low, high = min(finite), max(finite)
    margin = 0 if high - low > 1e-9 * max(1, abs(high)) else max(0.5, abs(high) / 100)
    with _axes(4.6, 2.2, across, upwards) as axes:
        axes.stairs(*np.histogram(finite, _BINS, (low - margin, high + margin)), fill=True, color=COLOURS[0])
        axes.locator_params(axis="y", integer=True)
        return _svg(axes)


def rate_over_time(marks: Sequence[tuple[float, int]], upwards: str) -> Markup | None:
    """Chart a rate from `marks`, which are seconds and counts so far. None if nothing was counted."""
    pairs = [(a, b) for a, b in itertools.pairwise([(0.0, 0), *marks]) if b[0] > a[0]]
    rates = [(b[1] - a[1]) / (b[0] - a[0]) for a, b in pairs]
    if not any(rates):
        return None
    with _axes(4.6, 2.2, "seconds", upwards) as axes:
        axes.stairs(rates, [pairs[0][0][0], *(b[0] for _, b in pairs)], fill=True, color=COLOURS[0])
        return _svg(axes)


def intervals(
    rows: Sequence[str], series: Mapping[str, Sequence[Estimate]], across: str, of_rates: bool
) -> Chart:
    """A line for each row, on which each series has a point with its interval."""
    step = 0.7 / len(series)
    height = 0.9 + len(rows) * max(0.26, 0.1 * len(series) + 0.06) + 0.2 * (len(series) // 3)
    with _axes(7, height, across, "") as axes:
        points = []
        for position, estimates in enumerate(series.values()):
            colour, marker = COLOURS[position % len(COLOURS)], _MARKERS[position % len(_MARKERS)]
            places = np.arange(len(rows)) + (position - (len(series) - 1) / 2) * step
            values, lows, highs = _drawable(estimates)
            axes.hlines(places, lows, highs, color=colour, linewidth=1.4)
            points += axes.plot(values, places, marker, color=colour, markersize=4.5, clip_on=False)
        for row in range(1, len(rows), 2):
            axes.axhspan(row - 0.5, row + 0.5, color=_INK, alpha=0.05, linewidth=0)
        axes.set_yticks(range(len(rows)), map(_short, rows))
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.tick_params(labeltop=len(rows) > 10, top=len(rows) > 10, left=False)
        axes.grid(axis="x")
        if of_rates:
            axes.set_xlim(0, 1)
            axes.xaxis.set_major_formatter(lambda rate, _: f"{rate:.0%}")
        if len(series) > 1:
            # matplotlib leaves out a label that begins with an underscore.
            labels = [f" {_short(name)}" for name in series]
            axes.figure.legend(points, labels, loc="outside upper center", ncols=min(3, len(series)))
        return Chart(_svg(axes), axes.figure)


def curves(
    lines: Mapping[str, Line], levels: Mapping[str, float | None], upwards: str, of_rates: bool
) -> Chart:
    """A line with a band for each curve, with its best marked, and a dashed line for each level."""
    from matplotlib.ticker import EngFormatter

    colours = itertools.cycle(COLOURS)
    with _axes(7, 3.2 + 0.2 * ((len(lines) + len(levels) + 1) // 3), "step", upwards) as axes:
        named = []
        for name, line in lines.items():
            colour, (values, lows, highs) = next(colours), _drawable(line.estimates)
            axes.fill_between(line.steps, lows, highs, color=colour, alpha=0.18, linewidth=0)
            if len(line.steps) == 1:  # which has no band
                axes.vlines(line.steps, lows, highs, color=colour, alpha=0.3, linewidth=6)
            marker = "o" if len(line.steps) <= _MOST_MARKERS else ""
            [drawn] = axes.plot(line.steps, values, marker=marker, color=colour, markersize=3, clip_on=False)
            named.append((drawn, name))
            step = line.steps[line.best]
            axes.plot(step, values[line.best], color=colour, clip_on=False, **_BEST)
            if line.again:
                value, low, high = _drawable([line.again])
                axes.vlines([step], low, high, color=_INK, linewidth=1.1, zorder=3)
                axes.plot([step], value, color=_INK, clip_on=False, **_AGAIN)
        for name, level in levels.items():
            [value], _, _ = _drawable([(level, None)])
            named.append((axes.axhline(value, color=next(colours), linestyle="--", linewidth=1.1), name))
        named.append((axes.plot([], [], color=COLOURS[-1], **_BEST)[0], "the best"))
        if any(line.again for line in lines.values()):
            named.append((axes.plot([], [], color=_INK, **_AGAIN)[0], "the best on new episodes"))
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(axis="y")
        if of_rates:
            axes.set_ylim(0, 1)
            axes.yaxis.set_major_formatter(lambda rate, _: f"{rate:.0%}")
        labels = [f" {_short(name)}" for _, name in named]
        axes.figure.legend(
            [it for it, _ in named], labels, loc="outside upper center", ncols=min(3, len(named))
        )
        return Chart(_svg(axes), axes.figure)


def _drawable(estimates: Sequence[Estimate]) -> Any:
    """The values, their lower bounds and their upper bounds, with NaN for each that cannot be drawn."""
    rows = np.array([(value, *(span or (None, None))) for value, span in estimates], float)
    return np.where(abs(rows) < _LARGEST, rows, np.nan).T


def against_values(
    panels: Mapping[str, Mapping[str, Sequence[Point]]],
    levels: Mapping[str, float | None],
    upwards: str,
    of_rates: bool,
) -> Chart:
    """A panel for each setting, on which each series has its points, and a dashed line at its level."""
    from matplotlib.figure import Figure

    across = 2 if len(panels) in (2, 4) else min(3, len(panels))
    down = -(-len(panels) // across)
    with _style():
        figure = Figure((min(7, 4.6 * across), 0.4 + 2.1 * down), layout="constrained")
        marks, first = {}, None
        for at, (setting, series) in enumerate(panels.items()):
            axes = figure.add_subplot(down, across, at + 1, sharey=first, xlabel=_short(setting))
            first = first or axes
            axes.set_ylabel("" if at % across else upwards)
            axes.grid(axis="y")
            places = _value_axis(axes, [value for points in series.values() for value, _ in points])
            for position, (name, level) in enumerate(levels.items()):
                colour, marker = COLOURS[position % len(COLOURS)], _MARKERS[position % len(_MARKERS)]
                points = sorted(series.get(name, ()), key=lambda point: places[point[0]])
                xs = [places[value] for value, _ in points]
                [height, *ys], [_, *lows], [_, *highs] = _drawable([(level, None), *(it for _, it in points)])
                axes.axhline(height, color=colour, linewidth=0.9, linestyle="--", clip_on=False)
                axes.vlines(xs, lows, highs, color=colour, linewidth=1.2, alpha=0.6)
                line = "" if any(isinstance(value, str) for value in places) else "-"
                [marks[name]] = axes.plot(xs, ys, marker + line, color=colour, markersize=4.5, clip_on=False)
            if of_rates:
                axes.set_ylim(0, 1)
                axes.yaxis.set_major_formatter(lambda rate, _: f"{rate:.0%}")
        labels = [f" {_short(name)}" for name in marks]
        figure.legend(marks.values(), labels, loc="outside upper center", ncols=min(3, len(marks)))
        return Chart(_svg(axes), figure)


def _value_axis(axes: Any, values: Sequence[float | str]) -> dict[float | str, float]:
    """Sets the horizontal axis up for these values, and returns the place of each."""
    numbers = sorted({it for it in values if not isinstance(it, str) and abs(it) < _LARGEST})
    if len(numbers) < len(set(values)):
        places = {value: float(at) for at, value in enumerate(dict.fromkeys(values))}
        axes.set_xticks(list(places.values()), [_short(str(it)) for it in places], rotation=20, ha="right")
        axes.set_xlim(-0.5, len(places) - 0.5)
        return places
    if numbers[0] > 0 and numbers[-1] > 20 * numbers[0]:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}")
    else:
        axes.locator_params(axis="x", nbins=5, integer=all(it == int(it) for it in numbers))
    return {number: float(number) for number in numbers}


@contextlib.contextmanager
def _style() -> Iterator[None]:
    from matplotlib import style  # late, since it takes half a second

    # The browser draws an SVG's text, so matplotlib's font may lack a glyph.
    with style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
        yield


@contextlib.contextmanager
def _axes(width: float, height: float, across: str, upwards: str) -> Iterator[Any]:
    from matplotlib.figure import Figure

    with _style():
        yield Figure((width, height), layout="constrained").add_subplot(xlabel=across, ylabel=upwards)


def _svg(axes: Any) -> Markup:
    text = io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    axes.figure.savefig(text, format="svg", transparent=True, metadata=no_metadata)
    svg = text.getvalue()
    return Markup(svg[svg.index("<svg") :].replace(f": {_INK}", ": currentColor"))


def _short(label: str) -> str:
    """Keeps both ends, since the names of checkpoints differ at the last."""
    half = _LONGEST_LABEL // 2
    return (
        label if len(label) <= _LONGEST_LABEL else f"{label[:half]}\N{HORIZONTAL ELLIPSIS}{label[1 - half :]}"
    )
