"""What a benchmark has measured, and how that is written down."""

import statistics
from dataclasses import dataclass, field

RATE = "steps/s"
HEADING = "| Work | Against | Ours / theirs | Median (range) |\n|---|---|---|---|"


@dataclass(frozen=True)
class Figure:
    """The ratio of each pair, or with `is_excess` its difference. Without `theirs`, our values themselves."""

    work: str
    against: str
    unit: str
    ours: list[float]
    theirs: list[float] = field(default_factory=list)
    is_excess: bool = False

    @property
    def values(self) -> list[float]:
        if not self.theirs:
            return self.ours
        return [a - b if self.is_excess else a / b for a, b in zip(self.ours, self.theirs, strict=True)]

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def row(self) -> str:
        """Returns a row of a Markdown table."""
        result = f"**{self._written(self.median)}**"
        if len(self.values) > 1:
            result += f" ({self._written(min(self.values))} to {self._written(max(self.values))})"
        sides = " / ".join(_rounded(statistics.median(side)) for side in (self.ours, self.theirs) if side)
        cells = self.work, self.against, f"{sides} {self.unit}" if self.theirs else "", result
        return f"| {' | '.join(cells)} |"

    def _written(self, value: float) -> str:
        if not self.theirs:
            return f"{_rounded(value)} {self.unit}".strip()
        return f"{value:+.2f} {self.unit}" if self.is_excess else f"{value:.2f}"


def _rounded(value: float) -> str:
    return f"{value:,.{0 if value > 99 or value == int(value) else 2}f}"
