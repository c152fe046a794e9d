"""Talking to the agent of the worker that this process runs on."""

import contextlib
import os
import socket
from collections.abc import Sequence
from typing import Any, Self

from gymfleet.spec.faults import Fault
from gymfleet.wire.channel import Channel
from gymfleet.wire.messages import (
    AGENT_SOCKET_VARIABLE,
    Attach,
    Describe,
    Description,
    Faulted,
    Lease,
    Message,
    Refusal,
    Reset,
    Results,
    Step,
)

_AGENT_TIMEOUT_SECONDS = 30


class Unavailable(Exception):
    """The agent cannot help just now. `unfit`: because its simulators keep failing."""

    def __init__(self, message: str, unfit: bool = False, news: Sequence[Fault] = ()) -> None:
        super().__init__(message)
        self.unfit, self.news = unfit, news


class SimulatorGone(Exception):
    """`fault` is the agent's account of it, or None if the agent is gone too."""

    def __init__(self, fault: Fault | None) -> None:
        self.fault = fault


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

    def __init__(self, agent: Channel, answer: Message) -> None:
        """`answer` is the agent's to a request for a lease."""
        news = [Fault.model_validate_json(report) for report in getattr(answer, "faults", ())]
        if not isinstance(answer, Attach):
            raise Unavailable(
                getattr(answer, "message", ""), isinstance(answer, Refusal) and answer.unfit, news
            )
        self._agent = agent
        self._simulator = Channel(agent.receive_socket())
        # The agent has the deadlines, and takes its time over the evidence.
        agent.socket.settimeout(None)
        self.news = news
        """Faults from before this lease that no holder has heard of."""
        self.warnings: dict[str, str] = {}
        self.spent = False

    @classmethod
    def from_agent(cls) -> Self:
        with contextlib.ExitStack() as on_failure:
            try:
                agent = on_failure.enter_context(_dial_agent())
                simulator = cls(agent, agent.ask(Lease()))
            except OSError as error:
                raise Unavailable(f"the worker's agent does not answer: {error}") from None
            on_failure.pop_all()
            return simulator

    def run(self, request: Reset | Step) -> list[list[Any]]:
        answer = self.ask(request)
        assert isinstance(answer, Results), answer
        self.warnings.update(answer.warnings)
        self.spent |= answer.spent
        return answer.rows

    def ask(self, request: Message) -> Message:
        try:
            return self._simulator.ask(request)
        except ConnectionError:
            raise SimulatorGone(self._cause()) from None

    def close(self) -> None:
        # A process that this one has forked would keep the socket open.
        with contextlib.suppress(OSError):
            self._simulator.socket.shutdown(socket.SHUT_RDWR)
        self._simulator.close()
        self._agent.close()

    def _cause(self) -> Fault | None:
        try:
            cause = self._agent.receive()
        except OSError:
            return None
        return Fault.model_validate_json(cause.report) if isinstance(cause, Faulted) else None


def _dial_agent() -> Channel:
    return Channel.dial(os.environ[AGENT_SOCKET_VARIABLE], _AGENT_TIMEOUT_SECONDS)
