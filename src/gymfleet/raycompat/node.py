"""Runs one Ray node, head or not, as a child process."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import psutil

from gymfleet.process.assignment import NodeResources
from gymfleet.process.children import Child, is_alive, python_module, search_path
from gymfleet.spec import names

_SMALLEST_OBJECT_STORE = 80 * 2**20
# Units of a resource that only marks a node.
_PLACES = 1000
_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Even when off, a head reports that it is off. Nothing can be posted to this.
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    # Otherwise each of Ray's processes adds some 20 kB to its log every minute, even at rest.
    "RAY_event_stats_print_interval_ms": "0",
    **names.ANY_PYTHON_PATCH,
}

# Five checks must fail. That takes 3 s for a Ray node that has ended, and 23 s for one that is silent.
_HEALTH_CHECKS = {
    "RAY_health_check_initial_delay_ms": "1000",
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_timeout_ms": "4000",
}

# Runners and holders are few and last long, so spare processes would only take time and memory.
_NO_SPARES = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
# By default Ray frees objects once a second, so a large file that passes in pieces touches much of the store.
_PROMPT_FREEING = {"RAY_free_objects_period_milliseconds": "0"}
# A raylet often dials its object store just before that listens, and by default then sleeps for a second.
_PROMPT_DIALLING = {
    "RAY_raylet_client_connect_timeout_milliseconds": "100",
    "RAY_raylet_client_num_connect_attempts": "100",
}
# Above 100 kB an answer would pass through two object stores, which costs a light env a few percent.
_DIRECT_ANSWERS = {"RAY_max_direct_call_object_size": str(2**20)}

# The ray:// server forks for each client, and now and then gRPC's fork handlers abort the child.
_NO_FORK_HANDLERS = {"GRPC_ENABLE_FORK_SUPPORT": "0"}

# Only a dashboard shows these, and a long run piles them up. A head passes the settings to all who join.
_NO_HISTORY = {
    "task_events_report_interval_ms": 0,
    "maximum_gcs_destroyed_actor_cached_count": 1000,
    "maximum_gcs_dead_worker_cached_count": 1000,
}

_PRINT_SESSION = """
import sys, ray
print(ray._raylet.GcsClient(address=sys.argv[1]).internal_kv_get(b"session_name", b"session"))
"""
_ASK_SECONDS, _SIGN_OFF_SECONDS = 60, 2


class RayNode:
    """A running `ray start`. Make one with `head`, `joining` or `for_trainer`."""

    def __init__(
        self,
        scratch: Path,
        resources: NodeResources,
        options: Mapping[str, object],
        env: Mapping[str, str],
        python: str = sys.executable,
        echo: bool = True,
    ) -> None:
        self._started = scratch / names.RAY_STARTED_FILE
        self._started.unlink(missing_ok=True)
        self.folder = self._started.parent
        store = max(resources.memory // names.OBJECT_STORE_SHARE, _SMALLEST_OBJECT_STORE)
        # Everything is stated, so that Ray neither takes the host's size nor asks a cloud about it.
        options = {
            "node-ip-address": resources.ip,
            "temp-dir": self.folder,
            "num-cpus": 0,
            "num-gpus": 0,
            "memory": max(resources.memory - store, 1),
            "object-store-memory": store,
            "log-color": "false",
            **options,
        }
        if resources.ip == names.LOOPBACK:
            # Nodes share a network here, so the kernel picks the ports.
            options |= {"min-worker-port": 0, "max-worker-port": 0, "dashboard-agent-listen-port": 0}
        flags = [
            f"--{name}={value}" if value is not True else f"--{name}"
            for name, value in options.items()
            if value is not None
        ]
        command = python_module("gymfleet.raycompat.start", "start", "--block", *flags, python=python)
        settings = _QUIET | _NO_SPARES | _PROMPT_FREEING | _PROMPT_DIALLING
        env = {**os.environ, **settings, "PATH": search_path(python), **env}
        self.child = Child("ray", command, echo, env)

    @classmethod
    def head(
        cls,
        scratch: Path,
        resources: NodeResources,
        port: int,
        fleet: str,
        python: str,
        more: Mapping[str, object],
    ) -> Self:
        """Starts a head. `more` has options of `ray start`, and one that is None is left to Ray."""
        home = scratch / "head-home"
        home.mkdir(parents=True, exist_ok=True)
        # Without this file a head asks cloud metadata addresses where it runs, even with usage stats off.
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        user_packages = os.environ.get("PYTHONUSERBASE") or os.path.expanduser("~/.local")
        options = {
            "head": True,
            "port": port,
            "include-dashboard": "false",
            "no-monitor": True,
            "resources": _resources({names.node_resource("head", fleet): _PLACES}),
            **more,
        }
        if options["include-dashboard"] == "false":
            options["system-config"] = json.dumps(_NO_HISTORY)
        env = {**_HEALTH_CHECKS, **_NO_FORK_HANDLERS, "HOME": str(home), "PYTHONUSERBASE": user_packages}
        return cls(scratch, resources, options, env, python)

    @classmethod
    def joining(
        cls,
        head: str,
        scratch: Path,
        resources: NodeResources,
        *,
        cpus: int,
        offers: Mapping[str, int],
        env: Mapping[str, str],
        gpus: int = 0,
        python: str = sys.executable,
        label: str | None = None,
    ) -> Self:
        """Starts a node that joins `head`. `label` is KEY=VALUE, or several with commas between."""
        options = {
            "address": head,
            "num-cpus": cpus,
            "num-gpus": gpus,
            "resources": _resources(offers),
            "labels": label,
        }
        return cls(scratch, resources, options, _DIRECT_ANSWERS | dict(env), python)

    @classmethod
    def for_trainer(
        cls, head: str, scratch: Path, resources: NodeResources, fleet: str, gpus: int, python: str
    ) -> Self:
        offers = _resources({names.node_resource("driver", fleet): _PLACES})
        options = {"address": head, "num-cpus": resources.cpus, "num-gpus": gpus, "resources": offers}
        # Quiet, so that the pod's log ends with the trainer's last words.
        return cls(scratch, resources, options, {}, python, echo=False)

    @property
    def joined(self) -> bool:
        return self.child.running and self._started.exists()

    @property
    def session(self) -> str:
        """Ray's name for the life of the head that this node has joined."""
        return (self.folder / "session_latest").resolve().name

    def stop(self) -> None:
        # Told directly, the raylet signs off with the head, which then need not wait for it to time out.
        if raylet := self.raylet():
            with contextlib.suppress(psutil.NoSuchProcess):
                raylet.terminate()
            deadline = time.monotonic() + _SIGN_OFF_SECONDS
            while is_alive(raylet.pid) and time.monotonic() < deadline:
                time.sleep(0.02)
        self.child.stop()
        self._started.unlink(missing_ok=True)

    def raylet(self) -> psutil.Process | None:
        for process in self.child.descendants():
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.name() == "raylet" and is_alive(process.pid):
                    return process
        return None

    def read_id(self) -> str | None:
        with contextlib.suppress(psutil.NoSuchProcess):
            raylet = self.raylet()
            for argument in raylet.cmdline() if raylet else ():
                if argument.startswith("--node_id="):
                    return argument.partition("=")[2]
        return None


def local_driver_environment(head: str, scratch: Path) -> dict[str, str]:
    """The variables with which a command's own `ray.init()` finds a local run's head."""
    # Without the second, Ray would look for the head at the machine's outside address.
    own = {"RAY_ADDRESS": head, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_TMPDIR": str(scratch)}
    return own | names.ANY_PYTHON_PATCH


def is_same_head(address: str, session: str) -> bool:
    """Whether the head of that session still answers. Its successor has the same address."""
    if not is_listening(address):
        return False
    # In a process of its own, since Ray's client waits long for a head that goes, and may then abort.
    ask = [sys.executable, "-P", "-c", _PRINT_SESSION, address]
    try:
        return session in subprocess.run(ask, capture_output=True, text=True, timeout=_ASK_SECONDS).stdout
    except subprocess.TimeoutExpired:
        return False


def is_listening(address: str) -> bool:
    """Whether `host:port` takes a connection."""
    return resolve_if_listening(address) is not None


def resolve_if_listening(address: str) -> str | None:
    """The address in numbers, if something listens there."""
    host, _, port = address.rpartition(":")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), timeout=2) as connection:
            ip = connection.getpeername()[0]
    except OSError:
        return None
    return f"{names.url_host(ip)}:{port}"


def _resources(offers: Mapping[str, int]) -> str:
    return json.dumps({"TPU": 0, **offers})
