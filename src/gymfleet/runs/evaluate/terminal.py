"""An evaluation's results as text for the terminal."""

import itertools
from collections.abc import Iterator, Mapping

from gymfleet.runs.evaluate import tables
from gymfleet.runs.evaluate.results import Figures, Results
from gymfleet.runs.evaluate.variations.showing import variation_lines
from gymfleet.runs.terminal import columns, counts
from gymfleet.spec.figures import listed, number
from gymfleet.spec.status import EvaluationStatus, TimeSpent

# Of more tasks than the first number, only as many as the second are shown.
_MOST_TASKS, _LOWEST_TASKS = 16, 5


def results_table(results: Results) -> str:
    """The lines with which an evaluation ends. The verdict comes last, where the eye is."""
    # Each checkpoint has a row. Only the best has columns and sentences.
    rows, results = list(_policy_lines(results)), results.of_contenders()
    lines = [*_task_lines(results), *group_lines(results), *rows, ""]
    lines += variation_lines(results)
    lines += _time_lines(results.time)
    if results.faults:
        lines.append(f"Simulator faults: {counts(results.faults)}")
    lines += (f"Warning: {warning}" for warning in results.warnings)
    lines += departure_lines(results)
    lines += (it.verdict for it in results.comparisons if it.verdict not in results.verdict)
    lines += [""] * bool(lines[-1]) + [results.verdict]
    if results.requirement and results.requirement.met:
        lines.append(f"The requirement is met: {results.requirement.message}.")
    return "\n".join(lines)


def evaluation_table(status: EvaluationStatus) -> str:
    """What a job's status has of its evaluation."""
    each = status.episodes_wanted // max(1, len(status.policies))
    rates = tables.column([(it.success_rate, it.success_ci95) for it in status.policies], of_rates=True)
    returns = tables.column([(it.mean_return, None) for it in status.policies])
    rows = [
        (
            it.name,
            it.state,
            f"{it.episodes:,}/{each if it.episodes_wanted is None else it.episodes_wanted:,}",
            str(rate),
            str(mean_return),
            number(it.faulted),
            it.error or "",
        )
        for it, rate, mean_return in zip(status.policies, rates, returns, strict=True)
    ]
    heading = ("POLICY", "STATE", "EPISODES", "SUCCESS (95%)", "MEAN RETURN", "FAULTED")
    time = _time_lines({it.name: it.time for it in status.policies if it.time})
    lines = [*columns([heading, *rows]), *checkpoint_lines(status)]
    if status.waiting:
        lines.append("Waiting for a checkpoint")
    if status.details:
        lines += ["", *status.details]
    if status.verdict:
        early = [f"Stopped early, after {status.episodes:,} episodes in all"] if status.stopped_early else []
        lines += [""] * bool(lines[-1]) + [*time, *early, status.verdict]
    return "\n".join(lines)


def checkpoint_lines(status: EvaluationStatus) -> Iterator[str]:
    """A line for each policy of which a checkpoint has been played."""
    for policy in status.policies:
        if (curve := policy.checkpoints) and (curve.scored or curve.failed):
            failed = f", {curve.failed:,} failed" if curve.failed else ""
            standing = f"; {curve.in_words}" if curve.in_words else ""
            is_replayed = (policy.success_rate, policy.mean_return) != (None, None)
            row = ". Its row has the best on new episodes" if is_replayed else ""
            yield f"Checkpoints of {policy.name}: {curve.scored:,} scored{failed}{standing}{row}"


def detail_lines(results: Results) -> list[str]:
    """What a job's status says in text, beside its table."""
    contenders = results.of_contenders()
    return [*departure_lines(contenders), *results.what_hurts, *group_lines(contenders)]


def _time_lines(by_policy: Mapping[str, TimeSpent]) -> Iterator[str]:
    """A line for each policy's shares, and one for each different advice."""
    advised: dict[str, list[str]] = {}
    for name, time in by_policy.items():
        advised.setdefault(time.advice, []).append(name)
        yield f"Time of {name}: {time.in_words}"
    for advice, names in advised.items():
        yield f"To speed up{f' {listed(names)}' if len(advised) > 1 else ''}: {advice}"


def _policy_lines(results: Results) -> Iterator[str]:
    policies = list(results.policies.values())
    shown = [["POLICY", *results.policies]]
    for heading, cells in tables.policy_columns(policies).items():
        if heading in ("Success", "Return"):
            shown.append([f"{heading.upper()} (95%)", *map(str, cells)])
        else:
            shown.append([heading.upper(), *(cell.value for cell in cells)])
    shown += ([f"{name} (95%)", *map(str, cells)] for name, cells in tables.metric_columns(policies).items())
    if results.curves:
        shown.append(
            ["AGAINST THE BEST", *map(_against_the_best(results).get, results.policies, itertools.repeat(""))]
        )
    return columns(list(zip(*shown, strict=True)))


def _against_the_best(results: Results) -> dict[str, str]:
    return {
        name: "the best" if name == curve.best else "worse" if is_behind else "not shown worse"
        for curve in results.curves.values()
        for name, is_behind in zip(curve.policies, curve.behind_best, strict=True)
    }


def departure_lines(results: Results) -> list[str]:
    """A line for each departure from the benchmark's protocol."""
    return [f"Departure from the protocol: {it}" for it in results.protocol.departures]


def group_lines(results: Results) -> list[str]:
    """The table of groups, if there are several."""
    if not (rows := tables.group_rows(list(results.policies.values()))):
        return []
    what, cells = "SUCCESS", [row.successes for row in rows]
    if not results.by_success:
        what, cells = "RETURN", [row.returns for row in rows]
    body = ([row.name, *(cell.value for cell in own)] for row, own in zip(rows, cells, strict=True))
    return [*columns([[f"{what} BY GROUP", *results.policies], *body]), tables.average_note(rows), ""]


def _task_lines(results: Results) -> list[str]:
    def total(row: tables.Row) -> float:
        values = (it.estimate(results.by_success)[0] for it in row.figures)
        return sum(value or 0 for value in values)

    rows, heading = tables.task_rows(list(results.policies.values())), "TASK"
    if len(rows) > _MOST_TASKS:
        heading = f"LOWEST {_LOWEST_TASKS} OF {len(rows):,} TASKS"
        rows = sorted(rows, key=total)[:_LOWEST_TASKS]
    body = [[row.name, *map(_task_cell, row.figures, row.returns)] for row in rows]
    return [*columns([[heading, *results.policies], *body]), ""] if rows else []


def _task_cell(it: Figures, mean_return: tables.Cell) -> str:
    if not it.episodes:
        return "-"
    cell = f"return {mean_return.value}" if it.successes is None else f"{it.successes:,}/{it.judged:,}"
    return f"{cell}, {it.faulted:,} faulted" if it.faulted else cell
