"""The holder's side of a lease, and how to get one from the agent of the worker that this process runs on."""

import contextlib
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, Self

from gymfleet.errors import RecipeChanged, UsageError
from gymfleet.spec import names
from gymfleet.spec.faults import Fault
from gymfleet.wire.channel import Channel
from gymfleet.wire.lease_messages import (
    STEP_ROWS,
    STEPPED_ROWS,
    AccessAttribute,
    Render,
    Reset,
    Results,
    ShareMemory,
    Step,
    StepScene,
    UsePipes,
)
from gymfleet.wire.messages import (
    DRAINING,
    REFUSED,
    AskState,
    Attach,
    Describe,
    Description,
    Failure,
    Faulted,
    Lease,
    Message,
    Refusal,
    from_bytes,
)
from gymfleet.wire.pipes import Pipes
from gymfleet.wire.shared_buffer import WORTH_SHARING, OfferedBuffer
from gymfleet.wire.values import Buffer, WireError

_AGENT_TIMEOUT_SECONDS = 30


class Unavailable(Exception):
    """The agent cannot lend a simulator just now. `unfit` means that its simulators keep failing."""

    def __init__(self, message: str, unfit: bool = False, earlier_faults: Sequence[Fault] = ()) -> None:
        super().__init__(message)
        self.unfit, self.earlier_faults = unfit, earlier_faults


class NoRoom(Unavailable):
    """Others hold the simulators of every worker."""


class Leaving(Unavailable):
    """This worker is draining, and will lend the caller nothing again."""


class SimulatorGone(Exception):
    """The simulator has gone. `fault` is the agent's report, or None if the agent has gone too."""

    def __init__(self, fault: Fault | None) -> None:
        self.fault = fault


def describe() -> Description:
    """What this worker runs. Raises Unavailable if its agent cannot say yet."""
    with _asking_agent() as agent, agent:
        answer = agent.ask(Describe())
    if not isinstance(answer, Description):
        raise Unavailable(getattr(answer, "message", ""))
    return answer


def worker_is_draining() -> bool:
    """Whether this process's worker is draining. False in a process that is on no worker."""
    if names.AGENT_SOCKET_VARIABLE not in os.environ:
        return False
    with contextlib.suppress(Unavailable), _asking_agent() as agent, agent:
        return getattr(agent.ask(AskState()), "reason", "") == DRAINING
    return False


class LeaseSource(Protocol):
    """Whoever a lease came from."""

    def cause(self) -> Fault | None:
        """Why the simulator's connection has closed, if the agent is still there to say."""

    def close(self) -> None: ...


class AgentConnection:
    """The connection on which an agent has granted a lease."""

    def __init__(self, agent: Channel, answer: Message) -> None:
        self.earlier_faults = granted(answer)
        self._agent = agent
        # The agent has the deadlines, and takes its time over the evidence.
        agent.socket.settimeout(None)

    @classmethod
    def open(cls, connection: socket.socket) -> Self:
        """Leases a simulator of this worker to whoever is at the other end of `connection`."""
        with _asking_agent() as agent:
            agent.send(Lease(brings_socket=True))
            agent.send_socket(connection)
            return cls(agent, agent.receive())

    def cause(self) -> Fault | None:
        try:
            return fault_in(self._agent.receive())
        except OSError:
            return None

    def close(self) -> None:
        self._agent.close()


class LeasedSimulator:
    """Exclusive use of one simulator, until this closes or its process dies."""

    def __init__(
        self,
        connection: socket.socket,
        source: LeaseSource,
        earlier_faults: Sequence[Fault],
        is_relayed: bool = False,
    ) -> None:
        self.is_relayed = is_relayed
        self._may_share = self._may_use_pipes = not is_relayed
        self._has_large_answers = self._has_hung_up = False
        self._offered: OfferedBuffer | None = None
        self.channel = Channel(connection, reads_ahead=True)
        self.source = source
        self.earlier_faults = earlier_faults
        """Faults from before this lease that no holder has heard of."""
        self.warnings: dict[str, str] = {}
        self.spent = self.leaving = False
        self.meanwhile: Callable[[], None] | None = None
        """Called after each request is sent, so that the holder works while the simulator does."""

    @classmethod
    def accept(cls, agent: Channel, answer: Message) -> Self:
        """Takes the simulator that the agent has granted in `answer`."""
        source = AgentConnection(agent, answer)
        return cls(agent.receive_socket(), source, source.earlier_faults)

    @classmethod
    def from_agent(cls, can_move: bool = True) -> Self:
        with _asking_agent() as agent:
            return cls.accept(agent, agent.ask(Lease(can_move=can_move)))

    @property
    def takes_episodes(self) -> bool:
        return not (self.spent or self.leaving)

    def run(self, request: Reset | Step | Render | StepScene | AccessAttribute | UsePipes) -> list[list[Any]]:
        self.send(request.to_bytes())
        return self.results()

    def send(self, request: bytes) -> None:
        try:
            if self._has_large_answers and self._may_share:
                self._share_memory()
            self.channel.send_bytes(request)
        except ConnectionError:
            pass  # waiting for the answer finds out why the simulator has gone
        if self.meanwhile:
            try:
                self.meanwhile()
            except BaseException:
                self.hang_up()  # the simulator's answer would be taken for that of a later request
                raise

    def step(self, slot: int, action: Any) -> list[Any]:
        """Runs a Step of one slot. While its rows keep their layouts, no message is built."""
        if self._may_use_pipes:
            self._use_pipes()
        self.send(STEP_ROWS.pack_one((slot, action)) or Step([slot], [action]).to_bytes())
        body = self._receive()
        return STEPPED_ROWS.unpack_one(body) or self._rows_in(body)[0]

    def results(self) -> list[list[Any]]:
        return self._rows_in(self._receive())

    def ask(self, request: Message) -> Message:
        self.send(request.to_bytes())
        return from_bytes(self._receive())

    def hang_up(self) -> None:
        """Shuts the socket down. Closing would not do, since a forked child would keep it open."""
        self._has_hung_up = True
        with contextlib.suppress(OSError):
            self.channel.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()
        self.channel.close()
        self.source.close()
        if self._offered:
            self._offered.close()
            self.channel.shared = self._offered = None

    def _share_memory(self) -> None:
        """Offers memory for large answers. A simulator that cannot open it keeps to the socket."""
        self._may_share = False
        with contextlib.suppress(OSError, AttributeError):
            self.channel.shared = self._offered = OfferedBuffer()
        if self._offered:
            self.channel.send(ShareMemory(self._offered.path, self._offered.name))

    def _use_pipes(self) -> None:
        self._may_use_pipes = False
        with Pipes.offer(self.channel.socket) as (pipes, ends), contextlib.ExitStack() as unless_taken:
            unless_taken.callback(pipes.close)
            if self.run(UsePipes(ends))[0][0]:
                self.channel.use_pipes(pipes)
                unless_taken.pop_all()

    def _receive(self) -> Buffer:
        try:
            if self._has_hung_up:  # an answer that is still on its way is to an earlier request
                raise ConnectionResetError
            return self.channel.receive_bytes()
        except ConnectionError:
            raise SimulatorGone(self.source.cause()) from None

    def _rows_in(self, body: Buffer) -> list[list[Any]]:
        answer = from_bytes(body)
        if not isinstance(answer, Results):
            if isinstance(answer, Failure) and answer.kind == REFUSED:
                raise UsageError(answer.message)
            raise WireError(getattr(answer, "message", "the simulator's answer holds no results"))
        self._has_large_answers |= len(body) >= WORTH_SHARING
        self.warnings.update(answer.warnings)
        self.spent |= answer.spent
        self.leaving |= answer.leaving
        return answer.rows


def granted(answer: Message) -> list[Fault]:
    """Returns the earlier faults that come with a lease. Raises Unavailable if the lease was refused."""
    earlier_faults = [Fault.model_validate_json(report) for report in getattr(answer, "faults", ())]
    if isinstance(answer, Attach):
        return earlier_faults
    if not isinstance(answer, Refusal):
        raise Unavailable(getattr(answer, "message", ""), earlier_faults=earlier_faults)
    if answer.leaving:
        raise Leaving(answer.message, answer.unfit, earlier_faults)
    raise (NoRoom if answer.no_room else Unavailable)(answer.message, answer.unfit, earlier_faults)


def fault_in(message: Message) -> Fault | None:
    """The fault that the message reports, if any."""
    return Fault.model_validate_json(message.report) if isinstance(message, Faulted) else None


def require_recipe(description: Description, recipe_hash: str) -> None:
    """Raises RecipeChanged if the worker runs another recipe."""
    if description.recipe_hash != recipe_hash:
        raise recipe_changed()


def recipe_changed() -> RecipeChanged:
    """The error for a Fleet whose job has been updated."""
    return RecipeChanged(
        "the job's env, rendering, seed, source, clipping or envsPerSimulator has changed since this "
        "Fleet was made; close it and connect again"
    )


@contextlib.contextmanager
def _asking_agent() -> Iterator[Channel]:
    """Connects to this worker's agent. The connection stays open unless the block raises."""
    with contextlib.ExitStack() as on_failure:
        try:
            path = os.environ[names.AGENT_SOCKET_VARIABLE]
            yield on_failure.enter_context(Channel.dial(path, _AGENT_TIMEOUT_SECONDS))
        except OSError as error:
            raise Unavailable(f"the worker's agent does not answer: {error}") from None
        on_failure.pop_all()
