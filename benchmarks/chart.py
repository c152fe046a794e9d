"""`python -m benchmarks.chart` draws the last speeds that were measured, for docs/performance.md."""

from matplotlib import figure, ticker

from benchmarks.__main__ import ROOT, stored

_SPEEDS = ("rollouts", "agents", "vector_env", "chunks", "libero", "checkpoints")
_TICKS = (0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50)


def draw() -> None:
    rows = [row for name in _SPEEDS for row in stored(name)]
    page = figure.Figure(figsize=(12, 0.28 * len(rows) + 1.2), layout="constrained")
    axes = page.subplots()
    axes.axvline(1, color="grey", linewidth=1)
    below = [row.median - min(row.values) for row in rows]
    above = [max(row.values) - row.median for row in rows]
    axes.errorbar([row.median for row in rows], range(len(rows)), xerr=(below, above), fmt="o")
    labels = [f"{row.work}  ÷  {row.against}".replace("`", "") for row in rows]
    axes.set_yticks(range(len(rows)), labels)
    axes.invert_yaxis()
    axes.set(xscale="log", xlabel="Ratio of speeds: median and range")
    axes.xaxis.set(major_locator=ticker.FixedLocator(_TICKS), major_formatter="{x:g}")
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.grid(color="#eeeeee")
    page.savefig(ROOT / "docs/images/performance.png", dpi=110)


if __name__ == "__main__":
    draw()
