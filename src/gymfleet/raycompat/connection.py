"""Connects this process to Ray."""

import atexit
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import ray
from ray._raylet import AuthenticationTokenLoader, Config

from gymfleet.errors import RayUnreachable
from gymfleet.process.assignment import NodeResources
from gymfleet.process.scratch import scratch_folder
from gymfleet.process.waiting import Wait
from gymfleet.raycompat.error_text import is_about_the_token, version_mismatch, versions_in
from gymfleet.raycompat.node import RayNode, is_listening
from gymfleet.spec import names

_CLIENT_NODE_MEMORY = 2**30


def leave_to_parent() -> None:
    """Keeps a forked child's exit from ending its parent's connection."""
    atexit.unregister(ray.shutdown)


def token_environment(token: str) -> dict[str, str]:
    """The variables with which Ray uses that token. An empty one is for a cluster that has none."""
    return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token} if token else {"RAY_AUTH_MODE": "disabled"}


@contextmanager
def ray_session(address: str, token: str | None, **options: Any) -> Iterator[None]:
    """Connects to Ray for the block. Without a token, Ray reads its own environment variables."""
    with _ray_environment(names.ANY_PYTHON_PATCH | ({} if token is None else token_environment(token))):
        try:
            try:
                with _own_sigterm_handler_kept():
                    ray.init(address, logging_level=logging.ERROR, **options)
            except Exception as error:
                raise _refused(f"could not connect to Ray at {address}", str(error), token) from error
            yield
        finally:
            ray.shutdown()


@contextmanager
def node_session(
    head: str, token: str | None, timeout: float | None, resources: NodeResources | None = None
) -> Iterator[RayNode]:
    """Joins a Ray cluster as a node with no CPUs, which a process needs unless it connects by ray://."""
    wait = Wait(timeout)
    while not is_listening(head):
        wait.check(lambda: f"nothing answers at {head}; from outside the cluster, leave address out")
        time.sleep(0.5)
    resources = resources or NodeResources(_own_address(head), 1, _CLIENT_NODE_MEMORY)
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        env = {} if token is None else token_environment(token)
        node = RayNode.joining(head, scratch, resources, cpus=0, offers={}, env=env)
        stack.callback(node.stop)
        while not node.joined:
            if not node.child.running:
                raise _refused(f"could not join Ray at {head}", node.child.tail, token)
            wait.check(lambda: f"could not join Ray at {head}")
            time.sleep(0.1)
        stack.enter_context(
            ray_session(head, token, _node_ip_address=resources.ip, _temp_dir=str(node.folder))
        )
        yield node


def _refused(what: str, said: str, token: str | None) -> RayUnreachable:
    if versions := versions_in(said):
        cause = version_mismatch("the job", versions[0], "this process", versions[1])
    elif is_about_the_token(said):
        given = token or any(name in os.environ for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"))
        cause = (
            f"{'the token was refused' if given else 'it needs a token, and none was given'}; "
            f"pass token= with the key {names.TOKEN_KEY} of the Secret {names.token_secret('JOB')}"
        )
    else:
        earlier, _, cause = said.strip().rpartition("\n")
        return RayUnreachable(f"{what}: {cause}", details=said if earlier else "")
    return RayUnreachable(f"{what}: {cause}")


@contextmanager
def _own_sigterm_handler_kept() -> Iterator[None]:
    """Restores the program's handler, which `ray.init` replaces with one that dumps the stack and exits."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        handler = handler if callable(handler) else signal.getsignal(signal.SIGTERM)
        if callable(handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _own_address(head: str) -> str:
    host, _, port = head.rpartition(":")
    with socket.create_connection((host.strip("[]"), int(port)), timeout=10) as connection:
        return str(connection.getsockname()[0])


@contextmanager
def _ray_environment(settings: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    _reread_environment()
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        _reread_environment()


def _reread_environment() -> None:
    """Makes Ray read its token again. It would keep the first, and the next cluster has another."""
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()
