"""`python -m benchmarks.chart` draws the last speeds that were measured, for docs/performance.md."""

from matplotlib import figure, ticker

from benchmarks.__main__ import ROOT, stored

_SPEEDS = ("sampler", "vector_env", "rendering", "collect")
_TICKS = (0.2, 0.5, 1, 2, 5, 10, 20, 50)


def draw() -> None:
    rows = [row for name in _SPEEDS for row in stored(name) if row.at_least]
    page = figure.Figure(figsize=(9, 0.32 * len(rows) + 1.2), layout="constrained")
    axes = page.subplots()
    axes.axvline(1, color="grey", linewidth=1)
    for label, missed, colour, marker in (("Met", False, "#0072b2", "o"), ("Missed", True, "#d55e00", "s")):
        chosen = {at: row for at, row in enumerate(rows) if row.missed == missed}
        medians = [row.median for row in chosen.values()]
        below = [row.median - min(row.values) for row in chosen.values()]
        above = [max(row.values) - row.median for row in chosen.values()]
        axes.errorbar(medians, list(chosen), xerr=(below, above), fmt=marker, color=colour, label=label)
    axes.plot([row.at_least or 0 for row in rows], range(len(rows)), "k|", markersize=14, label="Target")
    labels = [f"{row.work}  ÷  {row.against}".replace("`", "") for row in rows]
    axes.set_yticks(range(len(rows)), labels)
    axes.invert_yaxis()
    axes.set(xscale="log", xlabel="Ratio of speeds: median and range")
    axes.xaxis.set(major_locator=ticker.FixedLocator(_TICKS), major_formatter="{x:g}")
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.grid(color="#eeeeee")
    page.legend(loc="outside upper right", ncols=3, frameon=False)
    page.savefig(ROOT / "docs/images/performance.png", dpi=110)


if __name__ == "__main__":
    draw()
