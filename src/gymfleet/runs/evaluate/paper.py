"""Tables and charts to put into a paper."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gymfleet.runs.evaluate import tables
from gymfleet.runs.evaluate.checkpoints.report import curves_chart, highlights
from gymfleet.runs.evaluate.protocol import in_words
from gymfleet.runs.evaluate.results import Figures, Results
from gymfleet.runs.evaluate.variations import showing
from gymfleet.runs.evaluate.wording import episodes, joined
from gymfleet.runs.pages import charts

PAPER_FOLDER = "paper"
_CHARTS = ("policies", "groups", "tasks", "curves", "variations")
CHART_FILES = [f"{name}.{kind}" for name in _CHARTS for kind in ("svg", "pdf")]
# A float cannot be longer than a page.
_ROWS_A_PAGE = 40
_GREEK = "alpha beta gamma delta epsilon theta lambda mu pi sigma tau phi psi omega"
_IN_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "#$%&_{}"}
    # At a row's start, LaTeX would take these for an argument of the line break.
    | {sign: f"{{{sign}}}" for sign in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {'"': r"\texttt{\char34}", "`": r"\textasciigrave{}"}
    # Policies have such names, and pdfLaTeX knows Greek only in formulas.
    | {sign: f"$\\{name}$" for sign, name in zip("αβγδεθλμπστφψω", _GREEK.split(), strict=True)}
)


class Table(NamedTuple):
    """The first row has the headings, and the first column the names."""

    caption: str
    rows: list[list[str]]
    note: str


def charts_of(results: Results) -> dict[str, charts.Chart]:
    """Charts of the figure that policies are ranked by: overall, by group, by task and by step."""
    names = results.of_contenders().ranking
    policies = [results.policies[name] for name in names]

    def chart(rows: Sequence[str], series: Mapping[str, Sequence[Figures]]) -> charts.Chart:
        estimates = {name: [it.estimate(results.by_success) for it in own] for name, own in series.items()}
        return charts.intervals(
            rows, estimates, f"{_figure(results)}, with its 95% interval", results.by_success
        )

    drawn = {"policies": chart(names, {"": policies})} if names else {}
    if curves := curves_chart(results, f"{_figure(results)}, with its 95% interval"):
        drawn["curves"] = curves
    for kind, rows in ("groups", tables.group_rows(policies)), ("tasks", tables.task_rows(policies)):
        if len(rows) > 1:
            series = {name: [row.figures[at] for row in rows] for at, name in enumerate(names)}
            drawn[kind] = chart([row.name for row in rows], series)
    if varied := showing.chart_of(results):
        drawn["variations"] = varied
    return drawn


def paper_files(results: Results, drawn: Mapping[str, charts.Chart]) -> dict[str, bytes]:
    """The files by their names. They leave out the policies that did not finish."""
    made = [*_of_curves(results), *_tables(results.of_contenders())]
    protocol = " ".join([*in_words(results.protocol), results.protocol.departures_in_words]).strip()
    paragraphs = [protocol, *(f"Warning: {warning}" for warning in results.warnings)]
    texts: dict[str, Sequence[str]] = {
        "tables.md": [*map(_markdown, made), *map(_for_markdown, paragraphs)],
        "tables.tex": [
            r"% Needs \usepackage{booktabs,graphicx}",
            *(page for table in made for page in _latex(table)),
            *map(_for_latex, paragraphs),
        ],
        **{f"{name}.svg": [chart.svg] for name, chart in drawn.items()},
    }
    files = {
        name: ("\n\n".join(parts) + "\n").encode(errors="backslashreplace") for name, parts in texts.items()
    }
    return files | {f"{name}.pdf": chart.pdf() for name, chart in drawn.items()}


def _of_curves(results: Results) -> Iterator[Table]:
    headings, rows = highlights(results)
    if rows:
        cells = [["Checkpoint", *headings], *([name, *map(str, own)] for name, own in rows)]
        note = "The best is flattered by the episodes that chose it. The other tables have those episodes."
        yield Table("Checkpoints, with their 95% intervals.", cells, note)


def _tables(results: Results) -> Iterator[Table]:
    finished = {name: it for name, it in results.policies.items() if it.complete}
    if not finished:
        return
    names, policies = list(finished), list(finished.values())
    subject = f" on {results.protocol.benchmark}" if results.protocol.benchmark else ""
    figure = f"{_figure(results).capitalize()}{subject}"
    table = functools.partial(Table, note=_note(results))

    def cells(row: tables.Row) -> list[tables.Cell]:
        return row.successes if results.by_success else row.returns

    if groups := tables.group_rows(policies):
        *own, average = groups
        columns = [["Policy", *names], *([row.name, *(it.value for it in cells(row))] for row in own)]
        columns.append([average.name, *map(str, cells(average))])
        caption = f"{figure} by group, with the average's 95% interval. {tables.average_note(groups)}"
        yield table(caption, _transposed(columns))
    usual = [
        it for it in tables.policy_columns(policies).items() if it[0] in ("Episodes", "Success", "Return")
    ]
    columns = [
        [heading, *map(str, own)] for heading, own in (*usual, *tables.metric_columns(policies).items())
    ]
    caption = f"Means of all episodes{subject}, with their 95% intervals."
    yield table(caption, _transposed([["Policy", *names], *columns]))
    if len(tasks := tables.task_rows(policies)) > 1:
        rows = [[row.name, *(it.value for it in cells(row))] for row in tasks]
        yield table(f"{figure} by task.", [["Task", *names], *rows])
    if results.variations:
        yield Table(f"{figure} under variations.", showing.table_of(results), showing.NOTE)


def _note(results: Results) -> str:
    """What a reader of the figures must know."""
    sentences = [results.protocol.departures_in_words]
    for name, it in results.policies.items():
        if not it.complete:
            sentences.append(f"The policy {name} did not finish, and is left out.")
        elif it.faulted:
            failed = it.cut_short if results.by_success else 0
            counts = {"counted as failed": failed, "left out": it.faulted - failed}
            parts = [f"{episodes(count)} {effect}" for effect, count in counts.items() if count]
            sentences.append(f"Because the simulator faulted, {name} has {joined(parts)}.")
    return " ".join(sentences).strip()


def _figure(results: Results) -> str:
    return "success rate" if results.by_success else "mean return"


def _transposed(columns: Sequence[Sequence[str]]) -> list[list[str]]:
    return [list(row) for row in zip(*columns, strict=True)]


def _markdown(table: Table) -> str:
    heading, *rows = (f"| {' | '.join(map(_for_markdown, row))} |" for row in table.rows)
    rule = "|:--|" + "--:|" * (len(table.rows[0]) - 1)
    lines = [_for_markdown(table.caption), "", heading, rule, *rows, "", _for_markdown(table.note)]
    return "\n".join(lines).strip()


def _latex(table: Table) -> Iterator[str]:
    """Yield floats, which shrink if they are wider than the text."""
    heading, *rows = (" & ".join(map(_for_latex, row)) + r" \\" for row in table.rows)
    for start in range(0, len(rows), _ROWS_A_PAGE):
        lines = [
            r"\begin{table*}",
            r"\centering\small",
            rf"\caption{{{_for_latex(table.caption)}{' Continued.' if start else ''}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(table.rows[0]) - 1)}}}",
            r"\toprule",
            heading,
            r"\midrule",
            *rows[start : start + _ROWS_A_PAGE],
            r"\bottomrule",
            r"\end{tabular}}",
            rf"\par\smallskip{{\footnotesize {_for_latex(table.note)}\par}}" if table.note else "",
            r"\end{table*}",
        ]
        yield "\n".join(filter(None, lines))


def _for_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~&$]", r"\\\g<0>", " ".join(text.split()))


def _for_latex(text: str) -> str:
    escaped = " ".join(text.split()).translate(_IN_LATEX)
    # Doubled hyphens and quotes would fuse into other signs, and a number's hyphen is a minus.
    apart = re.sub(r"([-',])(?=\1)", r"\1{}", escaped)
    return re.sub(r"(?<![^ (])-(?=\d)", "$-$", apart)
