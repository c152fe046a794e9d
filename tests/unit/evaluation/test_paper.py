"""The tables and charts for a paper, as their readers' programs take them."""

import subprocess
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from gymfleet.runs.evaluate.analysis import analyse
from gymfleet.runs.evaluate.paper import charts_of, paper_files
from gymfleet.runs.evaluate.results import Protocol
from tests.support.machine import require_packages
from tests.support.scores import made_up

NAMES = ["[a]_b & 5% #1", r"*$\frac$* {x}", "<b>|`c`|~d~^", "π0--fast"]
GROUPS = {"pick_up": "a_b", "put $1": "a_b", "<i>": "c|d"}


@pytest.fixture(scope="module")
def files():
    scores = {
        name: [score for task in GROUPS for score in made_up([1] * (n + (task == "<i>")) + [0] * 4, task)[:4]]
        for n, name in enumerate([*NAMES, "stopped"])
    }
    results = analyse(scores, unfinished={"stopped": None}, groups=GROUPS)
    results.protocol = Protocol(benchmark="pusht", departures=['env.kwargs.a_b is "$1"'])
    results.warnings = ["a_1 and b differ in env.kwargs.g"]
    return paper_files(results, charts_of(results))


def test_markdown_shows_names_as_they_are_and_departures_under_each_table(files):
    html = MarkdownIt("gfm-like", {"linkify": False}).render(files["tables.md"].decode())
    parts = list(ElementTree.fromstring(f"<body>{html}</body>"))
    tables = [at for at, part in enumerate(parts) if part.tag == "table"]
    groups, _, tasks = ([[cell.text for cell in row] for row in parts[at].iter("tr")] for at in tables)
    assert groups[0] == ["Policy", "a_b", "c|d", "Average"]
    assert [row[0] for row in groups[1:]] == tasks[0][1:] == NAMES
    assert (groups[2][1:3], groups[2][3][:7]) == (["25.0%", "50.0%"], "37.5% (")
    assert [row[0] for row in tasks[1:]] == list(GROUPS)
    assert {parts[at + 1].text for at in tables} == {
        'This departs from the protocol of pusht: env.kwargs.a_b is "$1". '
        "The policy stopped did not finish, and is left out."
    }


@pytest.mark.parametrize("name", ["tables.md", "tables.tex"])
def test_the_tables_end_with_the_warnings(files, name):
    assert files[name].decode().endswith("\n\nWarning: a\\_1 and b differ in env.kwargs.g\n")


def test_charts_are_whole_files_whose_names_stay_text(files):
    for chart in "policies", "groups", "tasks":
        texts = {text.strip() for text in ElementTree.fromstring(files[f"{chart}.svg"]).itertext()}
        assert set(NAMES) <= texts
        assert files[f"{chart}.pdf"].startswith(b"%PDF")
        assert b"/Type3" not in files[f"{chart}.pdf"]


def test_a_chart_tells_the_long_names_of_checkpoints_apart():
    scores = {f"smolvla_libero_finetuned_with_wrist_{step}": made_up([0, 1]) for step in (20000, 40000)}
    svg = charts_of(analyse(scores))["policies"].svg
    assert "wrist_20000" in svg
    assert "wrist_40000" in svg


def test_latex_has_its_signs_escaped(files):
    assert r"{[}a{]}\_b \& 5\% \#1 & 0.0\% & 25.0\% & 12.5\% (" in files["tables.tex"].decode()


@pytest.mark.long
def test_latex_compiles_and_shows_names_as_they_are(files, tmp_path):
    require_packages(
        {"texlive-latex-recommended": "pdflatex", "lmodern": "pdflatex", "poppler-utils": "pdftotext"}
    )
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{lmodern,booktabs,graphicx}"
        r"\begin{document}\input{tables}\par\includegraphics[width=\linewidth]{groups}\end{document}"
    )
    subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL
    )
    text = subprocess.check_output(["pdftotext", "-layout", tmp_path / "paper.pdf", "-"], text=True)
    rows = [line.strip() for line in text.splitlines() if "% (" in line]
    assert [name for name in NAMES if not any(row.startswith(name) for row in rows)] == []
