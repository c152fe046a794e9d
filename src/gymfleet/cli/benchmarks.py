"""`gymfleet benchmarks`"""

import argparse
import textwrap

from gymfleet.cli.console import DONE, Console
from gymfleet.errors import UsageError
from gymfleet.runs.terminal import columns
from gymfleet.simulator.process_state import versions_of
from gymfleet.spec import names
from gymfleet.spec.benchmarks import BENCHMARKS, why_unknown

_MANIFEST = """\
{comments}
apiVersion: {api_version}
kind: {kind}
metadata:
  name: {job}
spec:
  env:
    benchmark: {name}{only}{rendering}
  simulatorsPerReplica: 1   # up to one for each core
  evaluate:
    # episodes: 1   # of each task, for a first try
    policies:
      - {{name: random, policy: random}}
      # - {{name: mine, policy: "my_policies:act"}}   # or a checkpoint's path; `chunk: 5` for chunks
      # - {{name: served, server: {{protocol: openpi, url: "ws://localhost:8000"}}, chunk: 5}}"""


def benchmarks_command(arguments: argparse.Namespace, console: Console) -> int:
    """Prints the table of benchmarks, or the manifest for one. Returns the exit status."""
    name = arguments.name
    if name is None:
        console.text(_table())
        console.note("For a manifest to start from: gymfleet benchmarks NAME > job.yaml")
    elif problem := why_unknown(name):
        raise UsageError(problem)
    else:
        console.text(_manifest(name))
    return DONE


def _table() -> str:
    rows = [["NAME", "TASKS", "EPISODES", "PACKAGES", "WHAT"]]
    for name, benchmark in BENCHMARKS.items():
        tasks = len(benchmark.spec["env"].get("tasks", ())) or 1
        episodes = tasks * benchmark.spec["evaluate"]["episodes"]
        is_installed = versions_of(benchmark.packages[:1])
        packages = "installed" if is_installed else f"needs the extra {benchmark.extra}"
        rows.append([name, str(tasks), f"{episodes:,}", packages, benchmark.summary])
    return "\n".join(columns(rows))


def _manifest(name: str) -> str:
    benchmark = BENCHMARKS[name]
    sentences = [f"{benchmark.summary}. Needs gymfleet's extra {benchmark.extra}.", *benchmark.protocol]
    comments = textwrap.wrap(" ".join(sentences), 100, break_on_hyphens=False)
    tasks = [task["name"] for task in benchmark.spec["env"].get("tasks", ())]
    draws = "observe" in benchmark.spec.get("rendering", {})
    return _MANIFEST.format(
        comments="\n".join(f"# {line}" for line in comments),
        api_version=names.API_VERSION,
        kind=names.KIND,
        job=name.replace("/", "-"),
        name=name,
        only=f"\n    # only: [{', '.join(tasks[:2])}]" if tasks else "",
        rendering="" if draws else "\n  # rendering: {observe: both}   # for the camera",
    )
