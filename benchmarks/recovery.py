"""How long a killed simulator's slot stands still."""

import subprocess
import sys
from collections.abc import Iterator

import psutil

from benchmarks.figure import Figure
from benchmarks.fleets import launched
from benchmarks.pairs import interleaved, timed
from benchmarks.work import PANDA

_COLD_START = """
import os, gymnasium
env = gymnasium.make("panda_gym:PandaReach-v3")
env.reset(seed=0)
env.step(env.action_space.sample())
os._exit(0)
"""


def recovery() -> Iterator[Figure]:
    with launched(env=PANDA.env) as fleet, fleet.env() as env:

        def recover() -> float:
            env.reset()
            # A simulator that has not lived through an episode is replaced only after a pause.
            while not any(env.step(env.action_space.sample())[2:4]):
                pass
            env.reset()
            [simulator] = [
                p for p in psutil.Process().children(recursive=True) if "gymfleet.simulator" in p.cmdline()
            ]

            def step_again() -> None:
                simulator.kill()
                while "fault" not in env.step(env.action_space.sample())[4]:
                    pass
                env.reset()
                env.step(env.action_space.sample())

            return timed(step_again)

        def start_cold() -> float:
            return timed(
                lambda: subprocess.run([sys.executable, "-c", _COLD_START], check=True, capture_output=True)
            )

        ours, theirs = interleaved(recover, start_cold)
    yield Figure(
        "Killed until it steps again, PandaReach",
        "A cold start",
        "s",
        ours,
        theirs,
        is_excess=True,
    )
