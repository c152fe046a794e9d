"""Follows docs/tutorial.md as a reader would, with the files and commands of the page itself.

A `python` or `yaml` block is a file, whose name ends the paragraph before it. An `sh` block is run, unless
`<!-- not run by the tests -->` stands above it. A `text` block is all that the command before it prints.
"""

import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.paths import ROOT

_CLUSTER_HEADING = "\n## Run it on a cluster\n"
_BLOCK = re.compile(r"([^\n]*)\n+```(\w*)\n(.*?)```", re.DOTALL)
# What depends on the machine: times, speeds, memory, and how far `check` gets.
_VARYING = re.compile(
    r"[\d,.]+(?=%? (s$|ms$|resets|steps of|MiB|steps a second|a second))"
    r"|(?<=^To speed up ).*|(?<=^Time ).*",
    re.M,
)


@dataclass
class File:
    name: str
    text: str


@dataclass
class Command:
    text: str
    output: str | None = None


def local_steps():
    return _steps(_parts()[0])


def cluster_steps():
    return _steps(_parts()[1])


def follow(steps, folder, run, setup=""):
    """`run` takes a program with its arguments, and returns its stdout. `setup` precedes each command."""
    activate = f"export PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH"
    for step in steps:
        if isinstance(step, File):
            (folder / step.name).write_text(step.text)
            continue
        printed = run("bash", "-ec", f"{activate}\ncd {shlex.quote(str(folder))}\n{setup}\n{step.text}")
        if step.output is not None:
            assert _VARYING.sub("*", printed) == _VARYING.sub("*", step.output), (
                f"{step.text}printed:\n{printed}but the tutorial shows:\n{step.output}"
            )


def _parts():
    local, cluster = (ROOT / "docs/tutorial.md").read_text().split(_CLUSTER_HEADING)
    return local, cluster


def _steps(markdown):
    steps = []
    for line_before, language, text in _BLOCK.findall(markdown):
        if language == "text":
            steps[-1].output = text
        elif language != "sh":
            name = re.search(r"`([\w.]+)`:$", line_before)
            assert name, f"this line must end with the name of the file below it: {line_before}"
            steps.append(File(name[1], text))
        elif line_before != "<!-- not run by the tests -->":
            steps.append(Command(text))
    assert any(isinstance(step, Command) and step.output for step in steps)
    return steps
