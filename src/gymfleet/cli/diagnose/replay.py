"""Runs a fault's episode again from its report."""

import os
import signal
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from gymfleet.cli.diagnose.process_setup import as_in_a_simulator, find_source
from gymfleet.errors import UsageError
from gymfleet.process.children import start_under_reaper
from gymfleet.process.reaper import end_as
from gymfleet.simulator.rerun import rerun
from gymfleet.spec import names
from gymfleet.spec.capabilities import capabilities_of
from gymfleet.spec.faults import FORMAT_VERSION, SOURCE_FOLDER, Fault
from gymfleet.spec.model import RolloutJob, Spec
from gymfleet.wire.actions import unpack_actions
from gymfleet.wire.lease_messages import REPORTED_OF_RESET, Render, Reset, Step
from gymfleet.wire.messages import Failure, Rerun, from_bytes
from gymfleet.worker.recipes import recipe_for
from gymfleet.worker.simulator_python import simulator_command

# What to call it, its time limit, and the encoded request.
_Call = tuple[str, float, bytes | None]


class Replay:
    """A fault's report, ready to run again. Raises UsageError at once for one that cannot."""

    def __init__(self, path: Path, source: Path | None) -> None:
        self.fault = fault = _read(path)
        if fault.recipe is None:
            raise UsageError(
                f"{path} is of a lost worker or runner, so no simulator failed that could run again"
            )
        kind = str(fault.recipe.get("spec", {}).get("env", {}).get("type"))
        if not capabilities_of(kind).seeds_episodes:
            raise UsageError(
                f"{path} is of env type {kind}, whose episodes cannot be seeded, so none can run again"
            )
        if fault.steps is not None and not fault.starting and fault.packed_actions is None:
            raise UsageError(
                f"the episode in {path} had more actions than a report holds, so it cannot run again"
            )
        try:
            self._spec: Spec = RolloutJob.model_validate(fault.recipe).spec
            self._actions = unpack_actions(fault.packed_actions) if fault.packed_actions else []
            flags = unpack_actions(fault.packed_unread) if fault.packed_unread else []
            self._unread = {number: [0] for number, is_unread in enumerate(flags, 1) if is_unread}
            # A report may lack the reset's later fields.
            given: list[Any] = unpack_actions(fault.packed_reset) if fault.packed_reset else [[fault.seed]]
            parts = zip(REPORTED_OF_RESET, given, strict=False)
            self._reset = Reset([0], **dict(parts))
        except (ValueError, TypeError) as error:
            raise UsageError(f"{path} is damaged: {error!s:.300}") from None
        self.source = find_source(source, fault.manifest, path.parent.absolute() / SOURCE_FOLDER)

    def run(self, say: Callable[[str], None], debug: bool) -> Failure | None:
        """Returns the failure if it comes again. A crash ends this process, and a hang hangs it."""
        fault = self.fault
        recipe = replace(
            recipe_for(self._spec), envs=1, build_seed=fault.build_seed, trial_seed=fault.trial_seed
        )
        recipe.tried = not fault.starting  # a fault at the start may be in the trial
        recipe.tasks = [task for task in recipe.tasks if task[0] == fault.task] or recipe.tasks
        close_seconds = self._spec.health.close_timeout_seconds
        plan = Rerun(recipe.to_bytes(), self._calls(), close_seconds, debug, fault.kind in ("crash", "hang"))
        with as_in_a_simulator(self._spec, self.source), tempfile.TemporaryDirectory() as temporary:
            # A native debugger follows this process, and not its children.
            if _is_traced() and os.environ[names.SIMULATOR_PYTHON_VARIABLE] == sys.executable:
                return rerun(plan, say)
            status, failure = _rerun_in_a_child(plan, temporary)
        if status:
            end_as(status)
        return failure

    def _calls(self) -> list[_Call]:
        health, fault = self._spec.health, self.fault
        calls: list[_Call] = [("building the env", health.start_timeout_seconds, None)]
        if fault.steps is not None and not fault.starting:
            calls.append(("reset", health.reset_timeout_seconds, self._reset.to_bytes()))
            for number, action in enumerate(self._actions, 1):
                step = Step([0], [action], self._unread.get(number))
                calls.append((f"step {number}", health.step_timeout_seconds, step.to_bytes()))
            if fault.phase == "render":
                calls.append(("render()", health.reset_timeout_seconds, Render([0]).to_bytes()))
        return calls


def _is_traced() -> bool:
    return "TracerPid:\t0\n" not in Path("/proc/self/status").read_text()


def _rerun_in_a_child(plan: Rerun, temporary: str) -> tuple[int, Failure | None]:
    """Reruns on this terminal, under a reaper that ends whatever the env leaves behind."""
    with tempfile.TemporaryFile() as file:
        file.write(plan.to_bytes())
        file.seek(0)
        variables = os.environ | {"TMPDIR": temporary}
        command, env = simulator_command("gymfleet.simulator.rerun", str(file.fileno()), variables=variables)
        child = start_under_reaper(command, env, pass_fds=[file.fileno()], start_new_session=False)
        signal.signal(signal.SIGINT, lambda *_: child.send_signal(signal.SIGINT))
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: child.terminate())
        if status := child.wait():
            return status, None
        file.seek(0)
        failure = from_bytes(data) if (data := file.read()) else None
    assert failure is None or isinstance(failure, Failure)
    return 0, failure


def _read(path: Path) -> Fault:
    try:
        fault = Fault.read(path)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from None
    except ValueError:
        raise UsageError(
            f"{path} is not a fault report; those are in a run's faults folder, or come from "
            "gymfleet status --save"
        ) from None
    if fault.format > FORMAT_VERSION:
        raise UsageError(f"{path} has format {fault.format}, which needs a newer gymfleet")
    return fault
