"""Parses the command line. Only the module of the chosen command is imported, since some are slow."""

import argparse
import pkgutil
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import gymfleet
from gymfleet.cli.console import BAD_INPUT, INTERRUPTED, Console, exit_status
from gymfleet.errors import FleetError, UsageError
from gymfleet.process.signals import interrupt_on_signals
from gymfleet.spec import patterns
from gymfleet.spec.base import MAX_INT32
from gymfleet.spec.output import Format
from gymfleet.spec.problems import ManifestError
from gymfleet.spec.scaling import MAX_REPLICAS
from gymfleet.spec.status import Summary
from gymfleet.spec.work import MAX_VIDEOS
from gymfleet.storage.disk import Disk
from gymfleet.storage.places import store_at
from gymfleet.storage.store import Store

_SOURCE = "the folder or manifest with the env's code"


def _count(most: int, least: int = 1) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(
                f"must be a whole number from {least} to {most:,}, not {text!r:.40}"
            )
        return int(text)

    return parse


def _policy(text: str) -> str:
    if not re.fullmatch(patterns.POLICY, text) or len(text) > 253:
        raise argparse.ArgumentTypeError(f"must be {patterns.MEANING[patterns.POLICY]}, not {text!r:.60}")
    return text


def _place(text: str) -> Store:
    try:
        return store_at(text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(error.message) from None


def _folder(text: str) -> Path:
    if not isinstance(place := _place(text), Disk):
        raise argparse.ArgumentTypeError(f"must be a folder on this machine, not {text!r:.80}")
    return place.path


def _namespace(text: str) -> str:
    if not re.fullmatch(patterns.NAMESPACE, text):
        raise argparse.ArgumentTypeError(f"must be {patterns.MEANING[patterns.NAMESPACE]}, not {text!r:.70}")
    return text


def _add_run(commands: Any) -> None:
    purpose = "run a RolloutJob on this machine: collect a dataset, evaluate policies, or run its driver"
    run = _command(commands, "run", "run", purpose)
    run.add_argument("file", type=Path, metavar="FILE", help="the manifest, as YAML or JSON")
    episodes = "instead of the job's episodes: of each task for evaluate, and in all for collect"
    run.add_argument("--episodes", type=_count(MAX_INT32), metavar="N", help=episodes)
    policies = "random, module:attribute or a file"
    run.add_argument("--policy", type=_policy, metavar="P", help=f"{policies}; instead of collect.policy")
    run.add_argument("--videos", type=_count(MAX_VIDEOS, 0), metavar="N", help="instead of the job's videos")
    run.add_argument("--replicas", type=_count(MAX_REPLICAS), metavar="N", help="instead of replicas")
    run.add_argument(
        "--output",
        type=_place,
        metavar="DIR",
        help="a new or empty folder, also in s3:// or gs://; default: output.url, or a new one in runs/",
    )
    run.add_argument("--format", choices=get_args(Format), help="instead of output.format")
    run.add_argument("--resume", action="store_true", help="continue the run that is in --output")
    run.add_argument(
        "--resume-changed", action="store_true", help="the same, although code or assets have changed"
    )
    _add_json(run, "the summary", no_result=Summary().model_dump())
    run.add_argument("--verbose", action="store_true", help="show the output of simulators and Ray")


def _add_benchmarks(commands: Any) -> None:
    purpose = "list the built-in benchmarks, or print a manifest for one"
    benchmarks = _command(commands, "benchmarks", "benchmarks", purpose)
    benchmarks.add_argument("name", nargs="?", metavar="NAME", help="the benchmark to print a manifest for")


def _add_results(commands: Any) -> None:
    results = "of an evaluation or a collect; may be in a bucket"
    compare = _command(commands, "compare", "results", "compare the policies of finished runs")
    compare.add_argument("folders", type=_place, nargs="+", metavar="DIR", help=results)
    _add_json(compare, "the results", no_result={"policies": {}, "comparisons": []})
    compare.add_argument("--changed", action="store_true", help="even if the env's files or packages differ")
    compare.add_argument("--report", type=Path, metavar="FILE", help="also write them as an HTML page")
    compare.add_argument("--paper", type=Path, metavar="DIR", help="also write tables and charts for a paper")
    film = _command(commands, "film", "results", "make a video of one episode of a finished run")
    film.add_argument("folder", type=_place, metavar="DIR", help=results)
    film.add_argument("episode", type=_count(MAX_INT32, 0), metavar="EPISODE", help="as in episodes.csv")
    film.add_argument("--policy", metavar="NAME", help="whose episode, if the run has several policies")
    film.add_argument("--output", type=Path, metavar="FILE", help="default: a file in DIR/videos")
    film.add_argument("--source", type=Path, metavar="PATH", help=_SOURCE)
    film.add_argument("--rendering", choices=("none", "xvfb", "egl", "gpu"), help="instead of rendering.mode")


def _add_diagnosis(commands: Any) -> None:
    module = "diagnose.commands"
    check = _command(commands, "check", module, "test whether an env will work in a fleet, and how fast")
    check.add_argument("file", type=Path, metavar="FILE", help="the manifest, as YAML or JSON")
    budget = "cut the later checks short after this long; default: %(default)s"
    check.add_argument("--seconds", type=_count(MAX_INT32), default=120, metavar="N", help=budget)
    replay = _command(commands, "replay", module, "run a fault's episode again, in the foreground")
    replay.add_argument("report", type=Path, metavar="REPORT", help="a fault report")
    replay.add_argument("--source", type=Path, metavar="PATH", help=_SOURCE)
    replay.add_argument("--pdb", action="store_true", help="stop in Python's debugger at the fault")
    doctor = _command(commands, "doctor", module, "check whether a cluster is ready for jobs")
    for command in (check, doctor):
        _add_json(command, "the checks", no_result={"ok": False, "complete": False, "checks": []})
    _add_namespace(doctor)


def _add_submit(commands: Any) -> None:
    submit = _command(commands, "submit", "submit", "run a RolloutJob and its folder on a cluster")
    follow = _command(commands, "follow", "follow", "show a job on a cluster until it ends")
    upload = _command(commands, "upload", "submit", "copy a job's largeFiles to their claims and buckets")
    follow.add_argument("job", metavar="JOB", help="the RolloutJob's name")
    for command in (submit, upload):
        command.add_argument("file", type=Path, metavar="FILE", help="the manifest, as YAML or JSON")
        _add_namespace(command, "the manifest's, or else kubectl's")
    upload.add_argument("paths", nargs="*", metavar="PATH", help="which of spec.largeFiles; default: all")
    _add_namespace(follow)
    for command in (submit, follow):
        command.add_argument("--output", type=_place, metavar="DIR", help="a new or empty folder for results")
    submit.add_argument("--detach", action="store_true", help="return once the cluster has job and folder")
    submit.add_argument(
        "--replace", action="store_true", help="first delete a job of this name, with its own claim"
    )
    upload.add_argument("--replace", action="store_true", help="write over files that are already there")


def _add_cluster(commands: Any) -> None:
    status = _command(commands, "status", "cluster", "show a job's simulators, throughput and faults")
    status.add_argument("job", metavar="JOB", help="the RolloutJob's name")
    _add_namespace(status)
    status.add_argument("--save", type=_folder, metavar="DIR", help="save the latest fault reports there")
    _add_json(status, "the status", no_result={})
    fetch = _command(commands, "fetch", "cluster", "bring a finished job's results to this machine")
    fetch.add_argument("job", metavar="JOB", help="the RolloutJob's name, or its results' URL in a bucket")
    fetch.add_argument("folder", type=_place, metavar="DIR", help="a new or empty folder; may be in a bucket")
    _add_namespace(fetch)
    fetch.add_argument("--no-dataset", action="store_true", help="only the summary, table and fault reports")


def _add_namespace(command: argparse.ArgumentParser, default: str = "kubectl's") -> None:
    command.add_argument("-n", "--namespace", type=_namespace, metavar="NS", help=f"default: {default}")


def _add_json(command: argparse.ArgumentParser, what: str, no_result: dict[str, Any]) -> None:
    """Adds --json. A command that fails prints `no_result` with its error."""
    command.add_argument("--json", action="store_true", help=f"print {what} as one JSON object")
    command.set_defaults(no_result=no_result)


def _command(commands: Any, name: str, module: str, purpose: str) -> argparse.ArgumentParser:
    """Adds a command that the function `NAME_command` of that module in gymfleet.cli carries out."""
    command: argparse.ArgumentParser = commands.add_parser(
        name,
        help=purpose,
        description=f"{purpose[0].upper()}{purpose[1:]}.",
        epilog="Exit status: 0 done, 1 failed, 2 bad manifest or usage, 130 interrupted.",
    )
    command.set_defaults(command=f"gymfleet.cli.{module}:{name}_command", json=False, no_result={})
    return command


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gymfleet", description=gymfleet.__doc__)
    parser.add_argument("--version", action="version", version=f"gymfleet {gymfleet.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for add in (_add_run, _add_benchmarks, _add_submit, _add_results, _add_diagnosis, _add_cluster):
        add(commands)
    return parser


def main() -> None:
    """Runs the subcommand, and exits with its status."""
    arguments = _parser().parse_args()
    interrupt_on_signals()
    console = Console(as_json=arguments.json)
    try:
        sys.exit(pkgutil.resolve_name(arguments.command)(arguments, console))
    except ManifestError as error:
        status, problem, details = BAD_INPUT, str(error), ""
    except FleetError as error:
        status = exit_status(error)
        problem, details = error.headline, error.details
    except KeyboardInterrupt:
        status, problem, details = INTERRUPTED, "interrupted", ""
    console.error(problem, details)
    console.json(arguments.no_result | {"error": problem})
    sys.exit(status)
