"""One simulator process, watched from outside."""

import contextlib
import os
import secrets
import select
import socket
import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import psutil

from gymfleet.process.children import Child, kill_all
from gymfleet.spec.capabilities import capabilities_of
from gymfleet.spec.health import Health
from gymfleet.wire import progress
from gymfleet.wire.channel import Channel
from gymfleet.wire.messages import Failure, Message, Recipe
from gymfleet.wire.progress import Progress
from gymfleet.wire.shared_buffer import memory_file
from gymfleet.wire.values import WireError
from gymfleet.worker.simulator_python import simulator_command

_POLL_MILLISECONDS = 100
# Listing descendants reads all of /proc.
_CENSUS_SECONDS = 1.0
MAX_STACK = 8000
# For each phase, what to say if it takes too long, and which of `health`'s timeouts limits it.
_DEADLINES = {
    progress.BUILD: ("the env was not built", "start"),
    progress.RENDER: ("render() did not return", "reset"),  # a first frame compiles shaders
    progress.RESET: ("reset() did not return", "reset"),
    progress.STEP: ("step() did not return", "step"),
    progress.CALL: ("a called method did not return", "step"),
    progress.CLOSE: ("close() did not return", "close"),
    progress.PROBE: ("the connection check did not return", "step"),
    progress.IDLE: ("the idle simulator did not respond", "step"),
}
_ACTIVITIES = {
    progress.RESET: "resetting the env",
    progress.STEP: "stepping the env",
    progress.RENDER: "drawing a frame",
    progress.CLOSE: "closing the env",
}


class Broken(Exception):
    """The simulator can no longer be used. Without a `failure`, its process has ended."""

    def __init__(self, failure: Failure | None = None) -> None:
        self.failure = failure


class SimulatorProcess:
    """Starts a simulator, talks to it, and times what it does."""

    def __init__(
        self, recipe: Recipe, health: Health, env: Mapping[str, str], echo: bool, scratch: Path | None
    ) -> None:
        self.recipe, self._health = recipe, health
        # Each simulator gets its own folder in `scratch`, since envs write scene files under fixed names.
        self._temporary = tempfile.TemporaryDirectory(prefix="", dir=scratch, ignore_cleanup_errors=True)
        env = {**env, "TMPDIR": self._temporary.name}
        shared, self._stack = memory_file("progress"), memory_file("stack")
        self.progress = Progress(shared, recipe.envs)
        near, far = socket.socketpair()
        with far:
            inherited = [far.fileno(), shared, self._stack]
            module = capabilities_of(recipe.type).module
            command, env = simulator_command(module, *map(str, inherited), variables=env)
            self.child = Child(f"simulator {recipe.number}", command, echo, env, pass_fds=inherited)
        os.close(shared)
        near.settimeout(health.step_timeout_seconds)
        self.control = Channel(near)
        self.memory = self.memory_when_built = 0
        self.verdict: Failure | None = None
        self.helpers: list[psutil.Process] = []
        self._main: psutil.Process | None = None
        self._census_at = 0.0
        self._ticks, self._ticked_at = 0, time.monotonic()
        self._build_deadline: float | None = None
        self._trial_task = 0
        self._build_began = self.build_seconds = 0.0

    @property
    def pid(self) -> int:
        return self.progress.header[progress.PID]

    @property
    def phase(self) -> int:
        return min(max(self.progress.header[progress.PHASE], 0), progress.CLOSED)

    @property
    def building(self) -> bool:
        return self._build_deadline is not None

    @property
    def activity(self) -> str:
        """What a starting simulator is doing, in words for someone who waits for it."""
        recipe, phase = self.recipe, self.phase
        if not self.pid:
            return "starting a simulator"
        if recipe.tried:
            return "building the envs for use"
        doing = "importing and building the env" if phase == progress.BUILD else _ACTIVITIES.get(phase)
        trial = "trying the env"
        if len(recipe.tasks) > 1 and (task := self.progress.task_in(0)) in range(len(recipe.tasks)):
            trial = f"trying task {task + 1} of {len(recipe.tasks)}, {recipe.tasks[task][0]}"
        return f"{trial}: {doing}" if doing else trial

    @property
    def stack(self) -> str:
        """What Python wrote when it crashed, or when it was asked."""
        text = os.pread(self._stack, MAX_STACK, 0).decode(errors="replace")
        return text.partition("\nExtension modules:")[0].strip()

    def begin_build(self, recipe: Recipe) -> None:
        # The seed is new each time, or envs that are never given one would repeat the last lease.
        self.recipe = replace(recipe, build_seed=secrets.randbits(62))
        self._build_began = self._ticked_at = time.monotonic()
        self._build_deadline = self._ticked_at + self._health.start_timeout_seconds
        with contextlib.suppress(OSError):
            self.control.send(self.recipe)

    def end_build(self) -> None:
        self._build_deadline = None
        self.build_seconds = time.monotonic() - self._build_began
        self.measure(census=True)
        self.memory_when_built = self.memory_when_built or self.memory

    def poll(self) -> Message | None:
        """Waits a moment for a message. Raises Broken if the simulator has failed, died or overrun."""
        poller = select.poll()
        poller.register(self.control.socket, select.POLLIN)
        if poller.poll(_POLL_MILLISECONDS):
            try:
                message = self.control.receive()
            except (OSError, WireError):
                raise Broken from None
            if isinstance(message, Failure):
                raise Broken(message)
            return message
        if self.verdict or not self.child.running:
            raise Broken(self.verdict)
        self.measure()
        self._check_deadlines()
        return None

    def measure(self, census: bool = False) -> None:
        """Updates `memory`, the resident memory of the simulator and all that it started."""
        census = census or bool(self.pid and not self._main)
        if census or time.monotonic() > self._census_at:
            self._census_at = time.monotonic() + _CENSUS_SECONDS
            if family := self.child.descendants() if census else self.child.recent_descendants():
                self._main = next((process for process in family if process.pid == self.pid), None)
                self.helpers = [process for process in family if process.pid != self.pid]
        if self._main and (own := _resident_bytes(self._main)):
            helpers = sum(map(_resident_bytes, self.helpers))
            self.progress.header[progress.HELPER_BYTES] = helpers
            self.memory = own + helpers

    def retire(self) -> None:
        """Has the simulator replaced once its episodes have ended."""
        self.progress.header[progress.RETIRE] = 1

    def condemn(self, verdict: Failure) -> None:
        """Freezes the simulator at once, for its supervisor to kill. Any thread may call this."""
        self.verdict = verdict
        for process in filter(None, (self._main, *self.helpers)):
            with contextlib.suppress(psutil.Error):
                process.suspend()

    def close_envs(self) -> None:
        """Asks the simulator to close its envs and exit. Raises Broken if an env's close() overruns."""
        self.control.close()
        deadline = time.monotonic() + self._health.close_timeout_seconds
        self.child.wait(self._health.close_timeout_seconds)
        if time.monotonic() >= deadline and self.child.running and self.phase == progress.CLOSE:
            raise _overrun(*_DEADLINES[progress.CLOSE], self._health.close_timeout_seconds)

    def __enter__(self) -> "SimulatorProcess":
        return self

    def __exit__(self, *_: object) -> None:
        self.control.close()
        self.child.stop()
        kill_all(self.helpers)  # they outlive a reaper that was itself killed
        os.close(self._stack)
        self._temporary.cleanup()

    def _check_deadlines(self) -> None:
        now, health, phase = time.monotonic(), self._health, self.phase
        if (ticks := self.progress.header[progress.TICKS]) != self._ticks:
            self._ticks, self._ticked_at = ticks, now
        if self._build_deadline and (task := self.progress.header[progress.TRIAL_TASK]) != self._trial_task:
            self._trial_task, self._build_deadline = task, now + health.start_timeout_seconds
        if self._build_deadline and now > self._build_deadline:
            raise _overrun("the env was not built, reset and stepped", "start", health.start_timeout_seconds)
        if phase in _DEADLINES:
            what, setting = _DEADLINES[phase]
            seconds = getattr(health, f"{setting}_timeout_seconds")
            if phase == progress.IDLE:  # an idle simulator probes itself, so silence means that it is frozen
                seconds += health.probe_period_seconds
            if now - self._ticked_at > seconds:
                raise _overrun(what, setting, seconds)


def _overrun(what: str, setting: str, seconds: float) -> Broken:
    advice = f"if it is only slow, raise health.{setting}TimeoutSeconds"
    return Broken(Failure(f"{what} within {seconds:g} s; {advice}", kind="hang"))


def _resident_bytes(process: psutil.Process) -> int:
    try:
        return int(process.memory_info().rss)
    except psutil.Error:
        return 0
