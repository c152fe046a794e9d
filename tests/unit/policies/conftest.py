"""A served policy without Ray, and its server in a thread."""

import contextlib
import time

import anyio.from_thread
import numpy as np
import pytest
from gymnasium import spaces
from vla_eval.model_servers.serve import serve_async
from websockets.asyncio.server import serve

from gymfleet.policies.outage import PolicyUnavailable
from gymfleet.policies.served.policy import ServedPolicy
from gymfleet.policies.settings import endpoint_of, server_argument

SPACE = spaces.Box(-np.inf, np.inf, (1,))


@pytest.fixture
def connect():
    """Starts a vla-eval model server or an openpi handler, and returns a ServedPolicy for it."""

    async def openpi(handler, task_status):
        async with serve(handler, "127.0.0.1", 0) as server:
            task_status.started(server.sockets[0].getsockname()[1])
            await anyio.sleep_forever()

    def connect(served, adapter=None, benchmark=None, space=SPACE, chunk=None, **settings):
        protocol = "openpi" if callable(served) else "vla-eval"
        start = (openpi, served) if callable(served) else (serve_async, served, "127.0.0.1", 0)
        task, port = portal.start_task(*start)
        stack.callback(task.cancel)
        fields = {"protocol": protocol, "url": f"ws://127.0.0.1:{port}", "timeout_seconds": 20} | settings
        endpoint = endpoint_of(server_argument(fields)[0], "")
        policy = ServedPolicy(endpoint, adapter, space, chunk, contextlib.nullcontext(), benchmark)
        stack.callback(lambda: [session.close() for session in policy._sessions.values()])
        policy.endpoint = endpoint
        return policy

    with anyio.from_thread.start_blocking_portal() as portal, contextlib.ExitStack() as stack:
        yield connect


def answer(policy, episode):
    """Returns the planned actions. Like a runner, it asks again while the policy is away."""
    while not episode.planned:
        try:
            policy.choose([episode])
        except PolicyUnavailable as outage:
            if outage.forgotten:
                raise
            time.sleep(0.01)
    return [action for action, _, _ in episode.planned]
