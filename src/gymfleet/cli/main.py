"""Parses the command line. Nothing heavy is imported until the manifest has been read."""

import argparse
import re
import sys
from collections.abc import Callable
from pathlib import Path

import gymfleet
from gymfleet.cli.run import run_command
from gymfleet.spec import patterns
from gymfleet.spec.model import MAX_INT32, MAX_REPLICAS


def _count(most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and len(text) < 20 and 1 <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"must be a whole number from 1 to {most:,}, not {text!r:.40}")
        return int(text)

    return parse


def _policy(text: str) -> str:
    if not re.fullmatch(patterns.POLICY, text) or len(text) > 253:
        raise argparse.ArgumentTypeError(f"must be {patterns.MEANING[patterns.POLICY]}, not {text!r:.60}")
    return text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gymfleet", description=gymfleet.__doc__)
    parser.add_argument("--version", action="version", version=f"gymfleet {gymfleet.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    run = commands.add_parser(
        "run",
        help="run a RolloutJob on this machine",
        description="Runs a RolloutJob on this machine and writes its episodes as a Minari dataset.",
        epilog="Exit status: 0 done, 1 the job failed, 2 bad manifest or usage, 130 interrupted.",
    )
    run.add_argument("file", type=Path, metavar="FILE", help="the manifest, as YAML or JSON")
    run.add_argument("--episodes", type=_count(MAX_INT32), metavar="N", help="instead of collect.episodes")
    run.add_argument(
        "--policy", type=_policy, metavar="P", help="random or module:attribute; instead of collect.policy"
    )
    run.add_argument("--replicas", type=_count(MAX_REPLICAS), metavar="N", help="instead of replicas")
    run.add_argument(
        "--output", type=Path, metavar="DIR", help="a new or empty folder; default: a new one in runs/"
    )
    run.add_argument("--json", action="store_true", help="print the summary as one JSON object")
    run.add_argument("--verbose", action="store_true", help="show the output of simulators and Ray")
    run.set_defaults(command=run_command)
    return parser


def main() -> None:
    arguments = _parser().parse_args()
    sys.exit(arguments.command(arguments))
