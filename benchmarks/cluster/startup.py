"""From `kubectl apply` to a client's first step of PandaReach, and what the worker then holds at rest."""

import functools
import json
import multiprocessing
import secrets
import string
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import ray

import gymfleet
from benchmarks.cluster.site import census, installed, new_namespace
from benchmarks.figure import Figure
from benchmarks.pairs import interleaved, say
from benchmarks.work import PANDA
from gymfleet.raycompat.connection import ray_session
from gymfleet.raycompat.node import is_listening
from tests.cluster.harness.cluster import image_names
from tests.support.jobs import job_body
from tests.support.waiting import wait_for

_BY_HAND = string.Template(Path(__file__).with_name("by_hand.yaml").read_text())
_IDLE_SECONDS = 5


def startup() -> Iterator[Figure]:
    with installed() as cluster:
        ours, theirs = interleaved(*(functools.partial(side, cluster) for side in (_job, _by_hand)))
    (seconds, memory), (their_seconds, their_memory) = (
        map(list, zip(*side, strict=True)) for side in (ours, theirs)
    )
    against = "A head and a Deployment with Xvfb"
    yield Figure("`kubectl apply` to the first step", against, "s", seconds, their_seconds)
    work = "Idle worker, less its simulator"
    yield Figure(work, "A bare `ray start` pod", "MiB", memory, their_memory)


def _job(cluster: Any) -> tuple[float, float]:
    with new_namespace(cluster) as namespace:
        manifest = json.dumps(job_body(env=PANDA.env, rendering={"mode": "xvfb"}))
        seconds = _until_first_step(namespace, manifest, lambda: (_step_fleet, namespace.name))
        return seconds, _idle_memory(namespace, *namespace.pods("worker"))


def _by_hand(cluster: Any) -> tuple[float, float]:
    with new_namespace(cluster) as namespace:
        manifest = _BY_HAND.substitute(IMAGE=image_names()["worker"], TOKEN=(token := secrets.token_hex(32)))
        seconds = _until_first_step(
            namespace,
            manifest,
            lambda: (_step_actor, namespace.get("service", "head")["spec"]["clusterIP"], token),
        )
        return seconds, _idle_memory(namespace, "deployment/workers")


def _until_first_step(namespace: Any, manifest: str, call: Callable[[], tuple[Any, ...]]) -> float:
    """Each client is a new process, which has loaded its modules by then."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as client:
        client.submit(_load).result()
        started = time.monotonic()
        namespace.kubectl("apply", "--filename=-", input=manifest)
        seconds = float(client.submit(*call()).result(300)) - started
    say(f"  first step after {seconds:.1f} s")
    return seconds


def _idle_memory(namespace: Any, worker: str) -> float:
    time.sleep(_IDLE_SECONDS)
    return float(
        sum(p["proportional"] for p in census(namespace, worker) if "gymfleet.simulator" not in p["command"])
    )


def _load() -> object:
    return gymfleet.connect.__name__


def _step_fleet(namespace: str) -> float:
    with gymfleet.connect("job", namespace=namespace) as fleet, fleet.env() as env:
        env.reset(seed=0)
        env.step(env.action_space.sample())
        return time.monotonic()


def _step_actor(head: str, token: str) -> float:
    class Simulator:
        def step(self) -> None:
            import gymnasium

            env = gymnasium.make("panda_gym:PandaReach-v3")
            env.reset(seed=0)
            env.step(env.action_space.sample())

    wait_for(lambda: is_listening(f"{head}:10001"), "the head", period=0.1)
    with ray_session(f"ray://{head}:10001", token):
        simulator = ray.remote(num_cpus=1)(Simulator).remote()
        ray.get(simulator.step.remote())
        return time.monotonic()
