"""Parses the command line. Nothing heavy is imported until the manifest has been read."""

import argparse
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import gymfleet
from gymfleet.cli.cluster import fetch_command, status_command
from gymfleet.cli.console import BAD_INPUT, FAILED, INTERRUPTED, Console
from gymfleet.cli.diagnose.commands import check_command, doctor_command, replay_command
from gymfleet.cli.follow import follow_command
from gymfleet.cli.results import compare_command, film_command
from gymfleet.cli.run import run_command
from gymfleet.cli.submit import submit_command, upload_command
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


def _add_run(commands: Any) -> None:
    run = _command(
        commands,
        "run",
        "run a RolloutJob on this machine: collect a dataset, evaluate policies, or run its driver",
        run_command,
    )
    run.add_argument("file", type=Path, metavar="FILE", help="the manifest, as YAML or JSON")
    run.add_argument("--episodes", type=_count(MAX_INT32), metavar="N", help="instead of the job's episodes")
    run.add_argument(
        "--policy",
        type=_policy,
        metavar="P",
        help="random, module:attribute or a file; instead of collect.policy",
    )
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
    run.add_argument("--json", action="store_true", help="print the summary as one JSON object")
    run.add_argument("--verbose", action="store_true", help="show the output of simulators and Ray")
    run.set_defaults(no_result=Summary().model_dump())


def _add_results(commands: Any) -> None:
    compare = _command(commands, "compare", "compare the policies of finished runs", compare_command)
    compare.add_argument(
        "folders",
        type=_place,
        nargs="+",
        metavar="DIR",
        help="of an evaluation or a collect; may be in a bucket",
    )
    compare.add_argument("--json", action="store_true", help="print the results as one JSON object")
    compare.add_argument("--report", type=Path, metavar="FILE", help="also write them as an HTML page")
    compare.set_defaults(no_result={"policies": {}, "comparisons": []})
    film = _command(commands, "film", "make a video of one episode of a finished run", film_command)
    film.add_argument("folder", type=_place, metavar="DIR", help="of an evaluation or a collect")
    film.add_argument("episode", type=_count(MAX_INT32, 0), metavar="EPISODE", help="as in episodes.csv")
    film.add_argument("--policy", metavar="NAME", help="whose episode, if the run has several policies")
    film.add_argument("--output", type=Path, metavar="FILE", help="default: a file in DIR/videos")
    film.add_argument(
        "--source", type=Path, metavar="PATH", help="the folder or manifest with the env's code"
    )
    film.add_argument("--rendering", choices=("none", "xvfb", "egl", "gpu"), help="instead of rendering.mode")


def _add_diagnosis(commands: Any) -> None:
    check = _command(
        commands, "check", "test whether an env will work in a fleet, and how fast", check_command
    )
    check.add_argument("file", type=Path, metavar="FILE", help="the manifest, as YAML or JSON")
    check.add_argument("--json", action="store_true", help="print the checks as one JSON object")
    check.set_defaults(no_result={"ok": False, "checks": []})
    replay = _command(commands, "replay", "run a fault's episode again, in the foreground", replay_command)
    replay.add_argument("report", type=Path, metavar="REPORT", help="a fault report")
    replay.add_argument(
        "--source", type=Path, metavar="PATH", help="the folder or manifest with the env's code"
    )
    replay.add_argument("--pdb", action="store_true", help="stop in Python's debugger at the fault")


def _namespace(text: str) -> str:
    if not re.fullmatch(patterns.NAMESPACE, text):
        raise argparse.ArgumentTypeError(f"must be {patterns.MEANING[patterns.NAMESPACE]}, not {text!r:.70}")
    return text


def _add_namespace(command: argparse.ArgumentParser, default: str = "kubectl's") -> None:
    command.add_argument("-n", "--namespace", type=_namespace, metavar="NS", help=f"default: {default}")


def _add_submit(commands: Any) -> None:
    submit = _command(commands, "submit", "run a RolloutJob and its folder on a cluster", submit_command)
    follow = _command(commands, "follow", "show a job on a cluster until it ends", follow_command)
    upload = _command(
        commands, "upload", "copy a job's largeFiles to their claims and buckets", upload_command
    )
    follow.add_argument("job", metavar="JOB", help="the RolloutJob's name")
    for command in (submit, upload):
        command.add_argument("file", type=Path, metavar="FILE", help="the manifest, as YAML or JSON")
        _add_namespace(command, "the manifest's, or else kubectl's")
    upload.add_argument("paths", nargs="*", metavar="PATH", help="which of spec.largeFiles; default: all")
    _add_namespace(follow)
    for command in (submit, follow):
        command.add_argument(
            "--output", type=_place, metavar="DIR", help="a new or empty folder for the results"
        )
    submit.add_argument(
        "--detach", action="store_true", help="return once the cluster has the job and its folder"
    )
    submit.add_argument(
        "--replace", action="store_true", help="first delete a job of this name, with its own claim"
    )
    upload.add_argument("--replace", action="store_true", help="write over files that are already there")


def _add_cluster(commands: Any) -> None:
    status = _command(commands, "status", "show a job's simulators, throughput and faults", status_command)
    fetch = _command(commands, "fetch", "bring a finished job's results to this machine", fetch_command)
    status.add_argument("job", metavar="JOB", help="the RolloutJob's name")
    fetch.add_argument(
        "job", metavar="JOB", help="the RolloutJob's name, or the URL of its results in a bucket"
    )
    doctor = _command(commands, "doctor", "check whether a cluster is ready for jobs", doctor_command)
    doctor.add_argument("--json", action="store_true", help="print the checks as one JSON object")
    doctor.set_defaults(no_result={"ok": False, "checks": []})
    for command in (status, fetch, doctor):
        _add_namespace(command)
    status.add_argument("--save", type=_folder, metavar="DIR", help="save the latest fault reports there")
    status.add_argument("--json", action="store_true", help="print one JSON object")
    fetch.add_argument("folder", type=_place, metavar="DIR", help="a new or empty folder; may be in a bucket")
    fetch.add_argument(
        "--no-dataset", action="store_true", help="only the summary, the table and fault reports"
    )


def _command(commands: Any, name: str, purpose: str, run: Callable[..., int]) -> argparse.ArgumentParser:
    command: argparse.ArgumentParser = commands.add_parser(
        name,
        help=purpose,
        description=f"{purpose[0].upper()}{purpose[1:]}.",
        epilog="Exit status: 0 done, 1 failed, 2 bad manifest or usage, 130 interrupted.",
    )
    command.set_defaults(command=run, json=False, no_result={})
    return command


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gymfleet", description=gymfleet.__doc__)
    parser.add_argument("--version", action="version", version=f"gymfleet {gymfleet.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for add in (_add_run, _add_submit, _add_results, _add_diagnosis, _add_cluster):
        add(commands)
    return parser


def main() -> None:
    """Runs the subcommand, and exits with its status."""
    arguments = _parser().parse_args()
    interrupt_on_signals()
    console = Console(as_json=arguments.json)
    try:
        sys.exit(arguments.command(arguments, console))
    except ManifestError as error:
        status, problem, details = BAD_INPUT, str(error), ""
    except FleetError as error:
        status = BAD_INPUT if error.field or isinstance(error, UsageError) else FAILED
        problem, details = error.headline, error.details
    except KeyboardInterrupt:
        status, problem, details = INTERRUPTED, "interrupted", ""
    console.error(problem, details)
    console.json(arguments.no_result | {"error": problem})
    sys.exit(status)
