"""Sampling on two nodes, with a fault every few seconds. Each episode is checked."""

import itertools
import os
import signal
import statistics
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import gymfleet
from benchmarks.cluster.census import describe
from benchmarks.cluster.site import SYSTEM, census, installed, new_namespace
from benchmarks.figure import Figure
from benchmarks.options import OPTIONS
from benchmarks.pairs import say
from benchmarks.work import CARTPOLE
from gymfleet_operator.objects import Pod
from tests.cluster.harness.second_node import SPREAD, second_node
from tests.cluster.namespace import Namespace
from tests.support.jobs import job_body

_MINUTES = 2 * OPTIONS.scale
_FAULT_SECONDS, _FAULTS_TO_A_CENSUS, _FAULTS_TO_A_POD = 3, 5, 15
_STALL_SECONDS = 120
# In a shorter run, warming up would look like a leak.
_LEAK_MINUTES = 10
# The signal, and what the command of its victim holds.
_BLOWS = [("KILL", "gymfleet.simulator")] * 3 + [("STOP", "gymfleet.simulator"), ("KILL", "ray::Runner")]
_UNITS = {"memory": "MiB", "descriptors": "", "processes": ""}


def soak() -> Iterator[Figure]:
    with installed() as cluster, second_node(cluster), new_namespace(cluster) as namespace:
        health = {"stepTimeoutSeconds": 3, "resetTimeoutSeconds": 3, "probePeriodSeconds": 1}
        resources = {"requests": {"cpu": "250m"}}
        namespace.apply(
            job_body(
                **CARTPOLE.spec(envsPerSimulator=4), replicas=2, health=health, resources=resources, **SPREAD
            )
        )
        namespace.wait_until_ready("job", 2)
        assert len({Pod(body).node for body in namespace.pods("worker").values()}) == 2
        saboteur = _Saboteur(namespace)
        with (
            gymfleet.connect("job", namespace=namespace.name) as fleet,
            fleet.sampler(_policy) as sampler,
            ThreadPoolExecutor(1) as background,
        ):
            episodes = sampler.episodes(10**8, max_failed=10**8)
            first, counts = next(episodes), Counter[str]()
            sabotage = background.submit(saboteur.run)
            try:
                env = CARTPOLE.make()
                signal.signal(signal.SIGALRM, _give_up)
                for index, episode in enumerate(itertools.chain([first], episodes)):
                    signal.alarm(_STALL_SECONDS)
                    counts.update(episodes=1, misplaced=episode.index != index, cut=bool(episode.fault))
                    counts.update(different=not (episode.fault or _is_true(episode, env)))
                    if sabotage.done():
                        break
            finally:
                signal.alarm(0)
                saboteur.stop.set()
            sabotage.result()
            say(f"  dealt: {dict(saboteur.dealt)}; seen: {dict(sampler.fault_counts)}")
    assert saboteur.dealt.keys() == {"pod", *map(" ".join, _BLOWS)}, "some blow found no victim"
    assert sampler.fault_counts.keys() >= {"crash", "hang", "lost"}, "some blow went unnoticed"
    yield Figure(f"Faults dealt in {_MINUTES:g} minutes", "", "", [saboteur.dealt.total()])
    yield Figure("Episodes delivered", "", "", [counts["episodes"]])
    yield Figure("Episodes run again", "", "", [sampler.retries])
    wrong = counts["misplaced"] + counts["different"] + counts["cut"]
    yield Figure("Episodes lost, doubled, cut or unlike a plain loop's", "", "", [wrong])
    assert not wrong, counts
    for (who, what), readings in saboteur.readings.items() if _MINUTES >= _LEAK_MINUTES else ():
        quarter = len(readings) // 4
        early, late = (statistics.median(part) for part in (readings[:quarter], readings[-quarter:]))
        yield Figure(f"{who}, {what}: last quarter", "First quarter", _UNITS[what], [late], [early])


def _give_up(*_: object) -> None:
    raise AssertionError(f"no episode for {_STALL_SECONDS} s: one that is lost holds all later ones up")


def _new_policy() -> Callable[[Any], Any]:
    """A lambda is pickled whole, so the workers need not import this module."""
    return lambda observations: (observations[:, 2] + observations[:, 3] > 0).astype(int)


_policy = _new_policy()


def _is_true(episode: gymfleet.Episode, env: gymnasium.Env[Any, Any]) -> bool:
    observations, ended = [env.reset(seed=gymfleet.episode_seed(0, episode.index))[0]], False
    while not ended:
        observation, _, terminated, truncated, _ = env.step(_policy(observations[-1][None])[0])
        observations.append(observation)
        ended = terminated or truncated
    return np.array_equal(observations, episode.observations)


def _name(command: str) -> str:
    """The module or script that a Python runs, or else the program."""
    words = [Path(word).name for word in command.split() if not word.startswith("-")]
    return next((word for word in words if not word.startswith("python")), "python")


class _Saboteur:
    """One worker is never deleted, so that a leak in it would show."""

    def __init__(self, namespace: Any) -> None:
        self._namespace = namespace
        self._lasting = min(namespace.pods("worker"))
        self.stop = threading.Event()
        self.dealt = Counter[str]()
        self.readings: defaultdict[tuple[str, str], list[float]] = defaultdict(list)

    def run(self) -> None:
        started = time.monotonic()
        for turn in range(1, int(_MINUTES * 60 / _FAULT_SECONDS) + 1):
            if self.stop.wait(max(0, started + turn * _FAULT_SECONDS - time.monotonic())):
                return
            if turn % _FAULTS_TO_A_CENSUS == 0:
                self._take_readings()
            pods = self._namespace.pods("worker")
            others = [name for name, pod in pods.items() if name != self._lasting and Pod(pod).ready]
            if others and turn % _FAULTS_TO_A_POD == 0:
                force = ["--force", "--grace-period=0"] * (self.dealt["pod"] % 2)
                self._namespace.kubectl("delete", "pod", others[0], "--wait=false", *force)
                self.dealt["pod"] += 1
            else:
                self._strike(others[0] if others and turn % 2 else self._lasting, *_BLOWS[turn % len(_BLOWS)])

    def _strike(self, pod: str, blow: str, victim: str) -> None:
        if found := [p["pid"] for p in census(self._namespace, pod) if victim in p["command"]]:
            # The oldest, which is the likeliest to be at work.
            kill = ("kubectl", f"--namespace={self._namespace.name}", "exec", pod, "--", "sh", "-c")
            if not self._namespace.cluster.run(*kill, f"kill -{blow} {min(found)}", check=False).returncode:
                self.dealt[f"{blow} {victim}"] += 1

    def _take_readings(self) -> None:
        namespace = self._namespace
        for who, processes in {
            "Worker": census(namespace, self._lasting),
            "Head": census(namespace, *namespace.pods("head")),
            "Operator": census(Namespace(namespace.cluster, SYSTEM), "deployment/gymfleet-operator"),
            "Client": [dict[str, Any](describe(Path(f"/proc/{os.getpid()}")))],
        }.items():
            self.readings[who, "memory"].append(sum(process["proportional"] for process in processes))
            self.readings[who, "descriptors"].append(sum(process["descriptors"] for process in processes))
            if who in ("Worker", "Head"):
                self.readings[who, "processes"].append(len(processes))
                each = (f"{_name(p['command'])} {p['proportional']:.1f}" for p in processes)
                say(f"  {who}, MiB by process: {', '.join(each)}")
        say("  " + ", ".join(f"{' '.join(key)} {values[-1]:.0f}" for key, values in self.readings.items()))
