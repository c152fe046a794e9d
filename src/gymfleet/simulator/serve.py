"""A simulator's life: start, build, then serve one lease after another until something goes wrong."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import os
import socket
import sys
import time
from collections.abc import Callable

from gymfleet.simulator.lookup import source_path
from gymfleet.simulator.problems import RequestRefused, as_failure
from gymfleet.simulator.process_state import resident_bytes
from gymfleet.simulator.rendering.clock import DRAWING
from gymfleet.simulator.scheduling import Scheduling
from gymfleet.simulator.simulation import Simulation
from gymfleet.wire.channel import Channel
from gymfleet.wire.files import OwnFiles
from gymfleet.wire.lease_messages import (
    STEP_ROWS,
    STEPPED_ROWS,
    AccessAttribute,
    AskLoaded,
    AskTimes,
    Chunk,
    CollectGarbage,
    Loaded,
    Reset,
    Results,
    ShareMemory,
    Step,
    Times,
    UsePipes,
    ended_slots,
)
from gymfleet.wire.messages import (
    REFUSED,
    STACK_SIGNAL,
    Attach,
    Failure,
    Message,
    Recipe,
    Released,
    from_bytes,
)
from gymfleet.wire.pipes import Pipes
from gymfleet.wire.progress import (
    EPISODES,
    HELPER_BYTES,
    IDLE,
    LEAVING,
    PHASE,
    PID,
    RETIRE,
    STEP_NANOSECONDS,
    STEPS,
    Progress,
)
from gymfleet.wire.shared_buffer import SharedBuffer
from gymfleet.wire.values import Buffer, WireError, encode

Rows = list[list[object]]


def main(
    new_simulation: Callable[[Recipe, Progress], Simulation], control: int, shared: int, stack: int
) -> int:
    """Runs a simulator, which inherits its socket, its progress and its stack. Returns the exit status."""
    for descriptor in (shared, stack):
        os.set_inheritable(descriptor, False)
    faulthandler.enable(stack)
    faulthandler.register(STACK_SIGNAL, stack)
    # If the kernel must kill for memory, it should take this process and not the agent or Ray.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
    del sys.argv[1:]  # an env may parse them
    agent = Channel(socket.socket(fileno=control))
    recipe = agent.receive()
    assert isinstance(recipe, Recipe)
    progress = Progress(shared, recipe.envs)
    progress.header[PID] = os.getpid()
    simulation = new_simulation(recipe, progress)
    # Only now, so that a user's file cannot shadow a module that we import.
    sys.path[:0] = source_path()
    return Server(agent, recipe, progress, simulation).run()


class _Gone(Exception):
    """The other end of a channel has closed. An env's own ConnectionError is something else."""


class Server:
    """Answers the agent, and each lease's holder."""

    def __init__(self, agent: Channel, recipe: Recipe, progress: Progress, simulation: Simulation) -> None:
        self._agent, self._recipe, self._progress = agent, recipe, progress
        self._simulation = simulation
        self._probe_at = 0.0
        self._sent_warnings: dict[str, str] = {}
        self._files = OwnFiles()
        self._scheduling = Scheduling()
        self._started_at = time.time()

    def run(self) -> int:
        """Returns the exit status. An env that has failed is never used again."""
        status = 0
        try:
            self._serve_agent()
        except _Gone:
            pass
        except BaseException as error:
            status = 1
            self._agent.while_waiting = None
            with contextlib.suppress(ConnectionError):
                self._agent.send(as_failure(error, self._progress.header[PHASE]))
                self._agent.receive()  # the agent hangs up once it has its evidence
        self._simulation.close()
        return status

    def _serve_agent(self) -> None:
        request: object = self._recipe
        self._keep_probing(self._agent)
        while True:
            if isinstance(request, Recipe):
                _send(self._agent, self._simulation.build(request).to_bytes())
            elif isinstance(request, Attach):
                with (
                    Channel(self._agent.receive_socket(), reads_ahead=True) as holder,
                    contextlib.suppress(_Gone),
                ):
                    try:
                        self._serve_holder(holder)
                    except RequestRefused as refusal:
                        _send(holder, Failure(str(refusal), kind=REFUSED).to_bytes())
                self._progress.forget_episodes()
                _send(self._agent, Released().to_bytes())
            self._probe_if_due()
            request = from_bytes(_receive(self._agent))

    def _serve_holder(self, holder: Channel) -> None:
        self._keep_probing(holder)
        self._files.begin_again()
        self._sent_warnings = {}
        self._take_times()
        while True:
            body = _receive(holder)
            self._probe_if_due()
            if step := STEP_ROWS.unpack_one(body):
                self._progress.record(body)
                self._step_one(holder, *step)
                continue
            try:
                request = from_bytes(body)
            except WireError as error:
                _send(holder, Failure(str(error)).to_bytes())
                continue
            if isinstance(request, Step):
                self._progress.record(body)
                self._send_steps(holder, request, self._simulation.run(request), may_share=True)
            elif isinstance(request, Reset):
                self._reset(holder, request, body)
            elif isinstance(request, Chunk):
                self._run_chunk(holder, request)
            elif isinstance(request, AccessAttribute):
                _send(holder, Results(self._simulation.access_attributes(request), {}).to_bytes())
            elif isinstance(request, AskTimes):
                _send(holder, self._take_times().to_bytes())
            elif isinstance(request, CollectGarbage):
                gc.collect()
            elif isinstance(request, ShareMemory):
                holder.shared = SharedBuffer.open(request.path, request.name)
            elif isinstance(request, UsePipes):
                pipes = Pipes.open(request.ends, holder.socket)
                _send(holder, Results([[bool(pipes)]], {}).to_bytes())
                if pipes:
                    holder.use_pipes(pipes, self._recipe.probe_seconds)
            elif isinstance(request, AskLoaded):
                if request.retire:
                    self._progress.header[RETIRE] = 1
                _send(holder, Loaded(*self._files.take_new(), self._started_at).to_bytes())
            else:
                self._answer_other(holder, request)

    def _reset(self, holder: Channel, request: Reset, body: Buffer | None = None) -> None:
        """Without a `body`, the reset follows a step, whose answer may still be in the shared memory."""
        header = self._progress.header
        mean_step = header[STEP_NANOSECONDS] / max(1, header[STEPS])
        self._scheduling.suit(0 if request.independent else self._recipe.envs * mean_step)
        is_seeded = None not in request.seeds
        self._progress.record(
            body if body and is_seeded else self._simulation.with_generators(request).to_bytes()
        )
        self._send_rows(holder, request.slots, self._simulation.run(request), self._spent(), bool(body))

    def _run_chunk(self, holder: Channel, chunk: Chunk) -> None:
        """Each step is answered at once, so the holder has all those before a fault."""
        ended: set[int] = set()
        for step, render in chunk.steps(ended):
            self._progress.record(step.to_bytes())
            ended.update(self._send_steps(holder, step, self._simulation.run(step), may_share=False))
            if render.slots:
                self._answer_other(holder, render)

    def _answer_other(self, holder: Channel, request: Message) -> None:
        answer = self._simulation.answer(request)
        if isinstance(answer, Results):
            answer.spent, answer.leaving = self._spent(), bool(self._progress.header[LEAVING])
        _send(holder, *answer.to_parts())

    def _keep_probing(self, channel: Channel) -> None:
        channel.call_while_waiting(self._probe, self._recipe.probe_seconds)

    def _probe(self) -> None:
        self._simulation.probe()
        self._probe_at = time.monotonic() + self._recipe.probe_seconds

    def _probe_if_due(self) -> None:
        if time.monotonic() > self._probe_at:
            self._probe()

    def _take_times(self) -> Times:
        times = Times(self._simulation.env_nanoseconds / 1e9, DRAWING.nanoseconds / 1e9)
        self._simulation.env_nanoseconds = DRAWING.nanoseconds = 0
        return times

    def _step_one(self, holder: Channel, slot: int, action: object, *resets: int) -> None:
        """The usual request. If its answer has nothing but a row like the last, no message is built."""
        row = self._simulation.step(slot, action)
        has_news = self._progress.header[LEAVING] or self._simulation.warnings() != self._sent_warnings
        if not (has_news or row[2] or row[3]) and (reply := STEPPED_ROWS.pack_one(row)):
            self._progress.enter(IDLE)
            _send(holder, reply)
            return
        row = self._simulation.detached(row)
        self._progress.enter(IDLE)
        self._send_steps(holder, Step([slot], [action], resets=[*resets]), [row], may_share=True)

    def _send_steps(self, holder: Channel, step: Step, rows: Rows, may_share: bool) -> list[int]:
        """Returns the slots whose episodes have ended. Resets come after, so their fault costs no step."""
        ended = ended_slots(step.slots, rows)
        sent = self._send_rows(holder, step.slots, rows, bool(ended) and self._spent(), may_share)
        for slot in ended:
            self._simulation.end_episode(slot)
        if not (sent.spent or sent.leaving) and (reset := step.next_reset(ended)):
            self._reset(holder, reset)
        return ended

    def _send_rows(
        self, holder: Channel, slots: list[int], rows: Rows, spent: bool, may_share: bool
    ) -> Results:
        warnings = dict(self._simulation.warnings())
        news = warnings if warnings != self._sent_warnings else {}
        self._sent_warnings = warnings
        results = Results(rows, news, spent, bool(self._progress.header[LEAVING]))
        try:
            reply = results.to_parts()
        except WireError:
            self._blame_slot(slots, rows)
            raise
        _send(holder, *reply, may_share=may_share)
        return results

    def _blame_slot(self, slots: list[int], rows: Rows) -> None:
        """Raises in the slot whose row cannot be sent."""
        for slot, row in zip(slots, rows, strict=True):
            self._progress.enter(IDLE, slot)
            encode(row)

    def _spent(self) -> bool:
        header, recipe = self._progress.header, self._recipe
        # Measured here as well as by the agent, since a fast env can leak much between the agent's looks.
        if (recipe.recycle_episodes and header[EPISODES] >= recipe.recycle_episodes) or (
            recipe.recycle_bytes and resident_bytes() + header[HELPER_BYTES] > recipe.recycle_bytes
        ):
            header[RETIRE] = 1
        return bool(header[RETIRE])


def _receive(channel: Channel) -> Buffer:
    try:
        return channel.receive_bytes()
    except (ConnectionError, WireError):
        raise _Gone from None


def _send(channel: Channel, *parts: Buffer, may_share: bool = False) -> None:
    try:
        (channel.send_shared if may_share else channel.send_bytes)(*parts)
    except ConnectionError:
        raise _Gone from None
