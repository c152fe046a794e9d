"""Turns what a failed simulator has left behind into a report."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sysconfig
import time
from typing import Any

from gymfleet.spec import names
from gymfleet.spec.faults import Fault
from gymfleet.spec.model import RolloutJob
from gymfleet.wire import progress
from gymfleet.wire.actions import pack_actions
from gymfleet.wire.lease_messages import REPORTED_OF_RESET, Reset, Step
from gymfleet.wire.messages import STACK_SIGNAL, Failure, from_bytes
from gymfleet.wire.progress import Progress
from gymfleet.wire.values import WireError
from gymfleet.wire.variation import Variation
from gymfleet.worker.simulator_process import MAX_STACK, SimulatorProcess

_ACTIONS_SHOWN = 10
_DURING = {
    progress.BUILD: " while building the env",
    progress.RESET: " in reset()",
    progress.STEP: " in step()",
    progress.CALL: " in a called method",
    progress.RENDER: " in render()",
    progress.CLOSE: " in close()",
}
_EXIT_SECONDS = 2
_SPY_SECONDS = 5
_SIGNAL_SECONDS = 1
_LAST_LINES, _LAST_CHARACTERS = 3, 400


def examine(process: SimulatorProcess, failure: Failure | None, job: RolloutJob, **known: Any) -> Fault:
    """Reports on a failed simulator, before it is told to close. Without a `failure`, it has died."""
    phase, slot = process.phase, process.progress.header[progress.SLOT]
    running = process.progress.running()
    if slot not in running and len(running) == 1:
        [slot] = running
    if episode := running.get(slot):
        known |= {"episode": episode.index, "seed": episode.seed, "steps": episode.steps}
        if not process.building:
            known |= _actions(process.progress, slot, episode.steps)
    if 0 <= slot < process.recipe.envs:
        task = process.progress.task_in(slot)
        if 0 <= task < len(process.recipe.tasks):  # native code may have written over the number
            known["task"] = process.recipe.tasks[task][0]
    process.measure()
    if failure is None:
        known |= _death(process, _DURING.get(phase, ""))
    else:
        known |= {"kind": failure.kind, "message": failure.message, "field": failure.field}
        known |= {"traceback": failure.details, "stack": _stack(process) if failure.kind == "hang" else ""}
    return Fault(
        phase=progress.PHASES[phase],
        starting=process.building,
        memory_bytes=process.memory or None,
        episodes=tuple(sorted(e.index for e in running.values() if e.index is not None)),
        running=len(running),
        earlier_episodes=max(0, process.progress.header[progress.EPISODES] - len(running)),
        recipe=json.loads(job.for_workers()),
        build_seed=process.recipe.build_seed + max(slot, 0),
        trial_seed=process.recipe.trial_seed,
        manifest=os.environ.get(names.MANIFEST_VARIABLE),
        **{key: _storable(value) for key, value in known.items()},
    )


def with_output(fault: Fault, output: str) -> Fault:
    """Adds a dead simulator's output, the only place where native code says why it ended a start."""
    lines = [line.strip() for line in output.splitlines() if line.strip()][-_LAST_LINES:]
    dies_at_start = fault.starting and fault.kind == "crash" and not fault.traceback
    said = f"; its last output: {' | '.join(lines)[-_LAST_CHARACTERS:]}" if dies_at_start and lines else ""
    return fault.model_copy(update={"output": output, "message": fault.message + said})


def _death(process: SimulatorProcess, during: str) -> dict[str, Any]:
    process.child.wait(_EXIT_SECONDS)
    if process.child.running:
        return {"kind": "crash", "message": f"the simulator closed its connection to the agent{during}"}
    status = process.child.process.returncode
    hint = ", perhaps by the kernel for lack of memory" if status == -signal.SIGKILL else ""
    name = {member.value: member.name for member in signal.Signals}.get(-status, f"signal {-status}")
    return {
        "kind": "crash",
        "message": f"the simulator {process.child.ending}{during}{hint}",
        "stack": process.stack,
        **({"signal": name} if status < 0 else {"exit_status": status}),
    }


def _stack(process: SimulatorProcess) -> str:
    """Where the simulator hangs, or an empty text if none can be had."""
    if not process.pid:
        return ""
    # py-spy sees native frames and needs no help from the process, but it needs the right to trace.
    return _spied(process.pid, "--native") or _asked(process) or _spied(process.pid, "--nonblocking")


def _spied(pid: int, option: str) -> str:
    program = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or "py-spy"
    try:
        dump = subprocess.check_output(
            [program, "dump", option, f"--pid={pid}"], stderr=subprocess.DEVNULL, timeout=_SPY_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    threads = dump.decode(errors="replace").partition("\n\n")[2].strip()
    return f"Stack (most recent call first):\n{threads}"[:MAX_STACK] if ".py:" in threads else ""


def _asked(process: SimulatorProcess) -> str:
    """Signals the simulator for its stack. faulthandler answers in the handler, without the GIL."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(process.pid, STACK_SIGNAL)
    deadline, before = time.monotonic() + _SIGNAL_SECONDS, ""
    while time.monotonic() < deadline:
        time.sleep(0.05)
        if before and process.stack == before:
            break
        before = process.stack
    return before


def _actions(shared: Progress, slot: int, steps: int) -> dict[str, Any]:
    newest_first: list[Any] = []
    unread: list[bool] = []
    reset: Reset | None = None
    # Native code may have written over the journal.
    with contextlib.suppress(WireError, IndexError, TypeError):
        for body in shared.requests_newest_first():
            request = from_bytes(body)
            if isinstance(request, Step) and slot in request.slots:
                newest_first.append(request.actions[request.slots.index(slot)])
                unread.append(slot in (request.unread or ()))
            elif isinstance(request, Reset) and slot in request.slots:
                reset = request.of_slot(slot)
                break
    actions = newest_first[::-1][:steps]
    return {
        "variation": str(Variation(*reset.variation)) if reset and reset.variation else None,
        "last_actions": tuple(f"{action!r:.200}" for action in actions[-_ACTIONS_SHOWN:]),
        "packed_actions": pack_actions(actions) if reset else None,
        "packed_unread": pack_actions(unread[::-1][:steps]) if reset and any(unread) else None,
        "packed_reset": reset and pack_actions([getattr(reset, name) for name in REPORTED_OF_RESET]),
    }


def _storable(value: Any) -> Any:
    """Escapes the lone surrogates that an undecodable file name leaves in a text, since JSON has none."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
