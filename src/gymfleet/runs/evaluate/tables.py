"""The results as rows of cells, which the terminal, the report and a paper's tables share."""

from collections.abc import Sequence
from typing import NamedTuple

from gymfleet.runs.evaluate.results import Figures, PolicyResult
from gymfleet.spec.figures import Estimate, alike, percent

AVERAGE = "Average"


class Cell(NamedTuple):
    """A figure as text, and its interval if it has one."""

    value: str
    interval: str = ""

    def __str__(self) -> str:
        return f"{self.value} ({self.interval})" if self.interval else self.value


class Row(NamedTuple):
    """Each policy's figures on one task or group, and their cells."""

    name: str
    figures: list[Figures]
    successes: list[Cell]
    returns: list[Cell]


def column(estimates: Sequence[Estimate], of_rates: bool = False) -> list[Cell]:
    """Cells whose numbers all have the same decimals."""
    write = percent if of_rates else alike([value for value, _ in estimates])
    return [Cell(write(value), " to ".join(map(write, interval or ()))) for value, interval in estimates]


def policy_columns(policies: Sequence[Figures]) -> dict[str, list[Cell]]:
    """The usual figures of each policy, by heading. A column that no policy has a figure for is left out."""
    columns = {
        "Episodes": [Cell(f"{it.episodes:,}") for it in policies],
        "Success": column([it.estimate(by_success=True) for it in policies], of_rates=True),
        "Any step": column([(it.success_rate_any, None) for it in policies], of_rates=True),
        "Last step": column([(it.success_rate_last, None) for it in policies], of_rates=True),
        "Return": column([it.estimate(by_success=False) for it in policies]),
        "Length": column([(it.mean_length, it.length_ci95) for it in policies]),
        "Faulted": [Cell(f"{it.faulted:,}" if it.faulted else "-") for it in policies],
    }
    return {heading: cells for heading, cells in columns.items() if any(it.value != "-" for it in cells)}


def metric_columns(policies: Sequence[Figures]) -> dict[str, list[Cell]]:
    """Each policy's figure of each of `evaluate.metrics`."""
    return {
        name: column([(it.metrics[name].mean, it.metrics[name].ci95) for it in policies])
        for name in policies[0].metrics
    }


def task_rows(policies: Sequence[PolicyResult]) -> list[Row]:
    """A row for each task that any policy has played."""
    tasks = dict.fromkeys(task for it in policies for task in it.tasks)
    return _rows([(task, [it.tasks.get(task, Figures()) for it in policies]) for task in tasks])


def group_rows(policies: Sequence[PolicyResult]) -> list[Row]:
    """A row for each group, and one for their average. Fewer than two groups need no rows."""
    groups = dict.fromkeys(group for it in policies for group in it.groups)
    rows = [(group, [it.groups.get(group, Figures()) for it in policies]) for group in groups]
    average = AVERAGE, [it.group_average or Figures() for it in policies]
    return _rows([*rows, average]) if len(rows) > 1 else []


def average_note(rows: Sequence[Row]) -> str:
    """Says which average the last of `group_rows` is."""
    *groups, _ = rows
    is_even = len({max(it.episodes for it in row.figures) for row in groups}) == 1
    others = "" if is_even else " Other overall figures, and comparisons, give each episode the same weight."
    return f"The average gives each of the {len(groups)} groups the same weight.{others}"


def _rows(named: Sequence[tuple[str, list[Figures]]]) -> list[Row]:
    """Returns have the same decimals throughout, since a table may be read along either side."""
    returns = iter(column([it.estimate(by_success=False) for _, figures in named for it in figures]))
    return [
        Row(
            name,
            figures,
            column([it.estimate(by_success=True) for it in figures], of_rates=True),
            [next(returns) for _ in figures],
        )
        for name, figures in named
    ]
