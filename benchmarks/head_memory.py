"""What a Ray head keeps of calls and of runners that have ended, with a client on `ray://`."""

import contextlib
import os
import secrets
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import ray

from benchmarks.figure import Figure
from gymfleet.process.assignment import NodeResources
from gymfleet.process.scratch import scratch_folder
from gymfleet.raycompat.connection import ray_session, token_environment
from gymfleet.raycompat.node import RayNode
from gymfleet.spec import names

# The address in the benchmarks' own network. On loopback a head serves no ray://.
_NODE = NodeResources("10.77.0.1", 1, 2**31)
# By what their commands hold.
_PROCESSES = {"Ray's GCS": "gcs_server", "The client's process in the head": "specific-server"}


def head() -> Iterator[Figure]:
    with _cluster() as node:
        actors = ray.remote(num_cpus=0, resources={"unit": 1})(_new_class())
        lasting = actors.remote()

        def call() -> None:
            ray.get(lasting.answer.remote())

        def replace() -> None:
            pair = actors.remote(), actors.remote()  # one starts on each core
            ray.get([actor.answer.remote() for actor in pair])
            for actor in pair:
                ray.kill(actor)

        yield from _growth(node, call, "calls", (10_000, 20_000, 20_000))
        # The GCS keeps records of the latest 1,000 actors.
        yield from _growth(node, replace, "pairs of actors", (100, 400, 250, 250))


def _growth(node: RayNode, work: Callable[[], None], what: str, counts: Sequence[int]) -> Iterator[Figure]:
    done = 0
    for count in counts:
        before = _memory(node)
        for _ in range(count):
            work()
        for name, mib in _memory(node).items():
            label = f"{name}: {what} {done + 1:,} to {done + count:,}"
            yield Figure(label, "", "MiB", [round(mib - before[name], 1)])
        done += count


def _new_class() -> Any:
    """A local class is pickled whole, so the workers need not import this module."""
    return type("Actor", (), {"answer": lambda _: bytes(10_000)})


def _memory(node: RayNode) -> dict[str, float]:
    """What each process has allocated, in MiB."""
    found = {}
    for process in node.child.descendants():
        for name in (name for name, mark in _PROCESSES.items() if mark in " ".join(process.cmdline())):
            status = Path(f"/proc/{process.pid}/status").read_text()
            found[name] = int(status.partition("RssAnon:")[2].split()[0]) / 1024
    return found


@contextlib.contextmanager
def _cluster() -> Iterator[RayNode]:
    os.environ.update(token_environment(secrets.token_hex(32)))
    with contextlib.ExitStack() as stack:

        def started(start: Callable[[Path], RayNode]) -> RayNode:
            node = start(stack.enter_context(scratch_folder()))
            stack.callback(node.stop)
            while not node.joined:
                assert node.child.running, node.child.tail
                time.sleep(0.1)
            return node

        first = started(lambda folder: RayNode.head(folder, _NODE, names.RAY_PORT, "a/b", sys.executable, {}))
        address, offers = f"{_NODE.ip}:{names.RAY_PORT}", {"unit": 5}
        started(lambda folder: RayNode.joining(address, folder, _NODE, cpus=1, offers=offers, env={}))
        stack.enter_context(ray_session(f"ray://{_NODE.ip}:{names.RAY_CLIENT_PORT}", None))
        yield first
