"""Talking to the agent of the worker that this process runs on."""

import contextlib
import os
from typing import Any

from gymfleet.wire.channel import Channel
from gymfleet.wire.messages import (
    AGENT_SOCKET_VARIABLE,
    Attach,
    Describe,
    Description,
    Failure,
    Lease,
    Reset,
    Results,
    Step,
)

_AGENT_TIMEOUT_SECONDS = 30


class Unavailable(Exception):
    """The agent cannot help just now. The message says why."""


class SimulatorGone(Exception):
    """`failure` is the agent's account of it, or None if the agent is gone too."""

    def __init__(self, failure: Failure | None) -> None:
        self.failure = failure


def describe() -> Description:
    try:
        with _dial_agent() as agent:
            answer = agent.ask(Describe())
    except OSError as error:
        raise Unavailable(f"the worker's agent does not answer: {error}") from None
    if not isinstance(answer, Description):
        raise Unavailable(getattr(answer, "message", ""))
    return answer


class LeasedSimulator:
    """Exclusive use of one simulator, until this closes or its process dies."""

    def __init__(self) -> None:
        self.warnings: set[str] = set()
        with contextlib.ExitStack() as on_failure:
            try:
                self._agent = on_failure.enter_context(_dial_agent())
                answer = self._agent.ask(Lease())
                if not isinstance(answer, Attach):
                    raise Unavailable(getattr(answer, "message", ""))
                self._simulator = Channel(self._agent.receive_socket())
            except OSError as error:
                raise Unavailable(f"the worker's agent does not answer: {error}") from None
            on_failure.pop_all()

    def run(self, request: Reset | Step) -> list[list[Any]]:
        try:
            answer = self._simulator.ask(request)
        except ConnectionError:
            raise SimulatorGone(self._cause()) from None
        assert isinstance(answer, Results)
        self.warnings.update(answer.warnings)
        return answer.rows

    def close(self) -> None:
        self._simulator.close()
        self._agent.close()

    def _cause(self) -> Failure | None:
        try:
            cause = self._agent.receive()
        except OSError:
            return None
        return cause if isinstance(cause, Failure) else None


def _dial_agent() -> Channel:
    return Channel.dial(os.environ[AGENT_SOCKET_VARIABLE], _AGENT_TIMEOUT_SECONDS)
