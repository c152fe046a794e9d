"""Starts a job's head and workers on this machine."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import psutil

from gymfleet.client.local.env_argument import PackedEnv
from gymfleet.client.local.layout import Layout, LocalSource, local_source
from gymfleet.client.local.manager import STOP_AGENTS, WITHOUT_HEAD
from gymfleet.errors import EnvError, FleetError, UsageError
from gymfleet.process.assignment import NodeResources
from gymfleet.process.children import python_module
from gymfleet.process.memory import find_budget
from gymfleet.process.scratch import scratch_folder
from gymfleet.process.waiting import Wait
from gymfleet.raycompat.connection import token_environment
from gymfleet.spec import names
from gymfleet.spec.faults import Fault
from gymfleet.spec.load import Manifest
from gymfleet.spec.model import RolloutJob, Spec
from gymfleet.spec.names import LOOPBACK
from gymfleet.wire.channel import Channel
from gymfleet.wire.messages import AskState, State
from gymfleet.worker.display import require_xvfb
from gymfleet.worker.driver_command import require_program
from gymfleet.worker.requirements import python_with, user_cache
from gymfleet.worker.simulator_python import local_variables

_MIB = 2**20
# The least memory of an agent with its Ray node, and of a small env's simulator with its runner.
_WORKER_BYTES, _SIMULATOR_BYTES = 300 * _MIB, 100 * _MIB
_LEAST_NODE_MEMORY, _MOST_NODE_MEMORY, _NODE_MEMORY_A_SIMULATOR = 2048 * _MIB, 32_768 * _MIB, 1024 * _MIB


@dataclass(frozen=True)
class Started:
    """How to reach a local run whose workers are ready."""

    address: str
    token: str
    layout: Layout
    source: LocalSource
    python: str
    # The environment of the job's processes.
    env: dict[str, str]
    manager: subprocess.Popen[bytes]
    # The names of all jobs that have been on this run's head.
    job_names: set[str]

    def stop_agents(self) -> None:
        """Returns once only the head is left."""
        self.manager.send_signal(STOP_AGENTS)
        while self.layout.worker(0).exists() and self.manager.poll() is None:
            time.sleep(0.02)


@contextmanager
def local_workers(
    manifest: Manifest,
    wait_timeout: float | None,
    verbose: bool,
    given_env: PackedEnv | None = None,
    beside: Started | None = None,
) -> Iterator[Started]:
    """Runs the job's workers, and yields once all are ready. They join `beside`'s head, or get their own."""
    job = manifest.job.with_spec(replicas=manifest.job.spec.replicas or 1)  # nothing scales it here
    _check_machine(job.spec)
    token = beside.token if beside else secrets.token_hex(32)
    with ExitStack() as stack:
        layout = Layout(stack.enter_context(scratch_folder()))
        address = beside.address if beside else stack.enter_context(_reserved_address())
        # The log is opened here, so that it can be read after the manager has removed the folder.
        log = stack.enter_context(layout.log.open("a+b"))
        source = local_source(manifest, layout.root)
        python = python_with(job.spec.requirements, user_cache(), source.folder)
        if job.spec.driver:
            require_program(job.spec.driver.command[0], python, source.folder)
        env = _environment(job, address, token) | source.variables | {names.PYTHON_VARIABLE: python}
        env |= local_variables(job.spec.env, source.folder)
        if job.spec.env.can.calls_in:
            env |= _gateway_variables(job.spec, stack)
        if given_env:
            (layout.root / "env").write_bytes(given_env.content)
            env[names.LAUNCHED_ENV_VARIABLE] = str(layout.root / "env")
            env[names.LAUNCHED_DIGEST_VARIABLE] = given_env.digest
        arguments = [str(os.getpid()), str(layout.root), *([WITHOUT_HEAD] if beside else [])]
        manager = subprocess.Popen(
            python_module("gymfleet.client.local.manager", *arguments),
            cwd=source.folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=None if verbose else log,
            start_new_session=True,
        )
        stack.callback(manager.wait)
        stack.callback(manager.terminate)
        started = Started(address, token, layout, source, python, env, manager, {job.metadata.name})
        wait = Wait(wait_timeout, logged=True)
        _await_workers(started, job.spec.replicas, (beside or started).layout, log, wait)
        yield started


def _check_machine(spec: Spec) -> None:
    if sys.platform != "linux":
        raise FleetError("a local run needs Linux; from here, use gymfleet submit and gymfleet.connect")
    needed = spec.replicas * _WORKER_BYTES + spec.simulators * _SIMULATOR_BYTES
    if needed > (total := psutil.virtual_memory().total):
        raise UsageError(
            f"{spec.replicas:,} workers with {spec.simulators:,} simulators need at least "
            f"{needed / 2**30:,.0f} GiB, and this machine has {total / 2**30:,.0f}; "
            "run fewer here (gymfleet run takes --replicas)",
            "spec.replicas",
        )
    if spec.rendering.has_display:
        require_xvfb()


@contextmanager
def _reserved_address(port: int = 0) -> Iterator[str]:
    """Binds a port without listening, so that Ray's head or a gateway can take it, and nobody else."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((LOOPBACK, port))
        yield f"{LOOPBACK}:{holder.getsockname()[1]}"


def _gateway_variables(spec: Spec, stack: ExitStack) -> dict[str, str]:
    """Chooses the gateways' ports here, so that a gateway that is replaced keeps its port."""
    first = (spec.env.external and spec.env.external.local_port) or 0
    try:
        addresses = [stack.enter_context(_reserved_address(first))]
        addresses += [stack.enter_context(_reserved_address()) for _ in range(1, spec.replicas)]
    except OSError as error:
        raise UsageError(
            f"port {first} cannot be used: {error.strerror}", "spec.env.external.localPort"
        ) from None
    return {
        names.EXTERNAL_URL_VARIABLE: f"http://{addresses[0]}",
        names.EXTERNAL_TOKEN_VARIABLE: os.environ.get(names.EXTERNAL_TOKEN_VARIABLE) or secrets.token_hex(32),
        names.GATEWAY_PORT_VARIABLE: ",".join(address.rpartition(":")[2] for address in addresses),
    }


def _environment(job: RolloutJob, address: str, token: str) -> dict[str, str]:
    # The user's Ray settings are for other clusters, and could lead ours there.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    cpus = max(1, len(os.sched_getaffinity(0)) // job.spec.replicas)
    trainer = {"driver": {"command": job.spec.driver.command[:1]}} if job.spec.driver else {}
    return {
        **inherited,
        **token_environment(token),
        **NodeResources(LOOPBACK, cpus, _node_memory(job)).as_environment(),
        names.HEAD_VARIABLE: address,
        names.FLEET_VARIABLE: job.metadata.key,
        names.JOB_VARIABLE: job.for_workers(replicas=job.spec.replicas, **trainer),
    }


def _await_workers(started: Started, count: int, head: Layout, log: BinaryIO, wait: Wait) -> None:
    while True:
        states = [_state(started.layout.agent_socket(number)) for number in range(count)]
        unready = [state for state in states if not state.ready]
        if not unready and head.head_started.exists():
            return
        for state in unready:
            if state.fault:
                raise EnvError.of(Fault.model_validate_json(state.fault))
        if started.manager.poll() is not None:
            raise FleetError("the local fleet stopped while starting", details=_tail(log))
        wait.check(lambda: unready[0].message if unready else "starting the Ray head")  # noqa: B023
        time.sleep(0.1)


def _state(agent_socket: Path) -> State:
    try:
        with Channel.dial(str(agent_socket), timeout=10) as agent:
            state = agent.ask(AskState())
    except OSError:
        return State(False, "Starting", "starting the workers")
    assert isinstance(state, State)
    return state


def _node_memory(job: RolloutJob) -> int:
    """A node's memory, which sizes Ray's object store. That spills unless every runner's episode fits."""
    for_all = min(find_budget().limit, shutil.disk_usage("/dev/shm").free * names.OBJECT_STORE_SHARE // 2)
    wanted = min(_NODE_MEMORY_A_SIMULATOR * job.spec.simulators_per_replica, _MOST_NODE_MEMORY)
    return max(_LEAST_NODE_MEMORY, min(wanted, for_all // job.spec.replicas))


def _tail(log: BinaryIO) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - 3000))
    return log.read().decode(errors="replace")
