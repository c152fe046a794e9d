"""A simulator's life: build, then serve one lease after another until something goes wrong."""

from __future__ import annotations

import contextlib

from gymfleet.simulator.envs import Envs
from gymfleet.simulator.problems import as_failure
from gymfleet.wire.channel import Channel
from gymfleet.wire.messages import Attach, Failure, Message, Recipe, Released, Reset, Results, Step
from gymfleet.wire.values import WireError, encode


def serve(agent: Channel) -> int:
    """Returns the exit status. An env that has raised is never used again: the agent starts a new process."""
    envs = Envs()
    try:
        while request := _receive(agent):
            if isinstance(request, Recipe):
                agent.send(envs.build(request))
            elif isinstance(request, Attach):
                with Channel(agent.receive_socket()) as holder:
                    _serve_lease(holder, envs)
                agent.send(Released())
        return 0
    except Exception as error:
        with contextlib.suppress(ConnectionError):
            agent.send(as_failure(error, envs.doing, envs.slot))
        return 1
    finally:
        envs.close()


def _serve_lease(holder: Channel, envs: Envs) -> None:
    while request := _receive(holder):
        if isinstance(request, (Reset, Step)):
            reply = _encode_results(envs.run(request))
        else:
            reply = Failure(f"a simulator does not answer {type(request).__name__}").to_bytes()
        try:
            holder.send_bytes(reply)
        except ConnectionError:
            return


def _receive(channel: Channel) -> Message | None:
    try:
        return channel.receive()
    except (ConnectionError, WireError):
        return None


def _encode_results(rows: list[list[object]]) -> bytes:
    try:
        return Results(rows, []).to_bytes()
    except WireError:
        encode([row[:-1] for row in rows])  # only an info may hold what is not data
    kinds: set[str] = set()
    encode(rows, lambda value: kinds.add(type(value).__qualname__))
    warnings = [
        f"info holds a {kind}, which is not plain data; it arrives as its repr()" for kind in sorted(kinds)
    ]
    return Results(rows, warnings).to_bytes(repr)
