"""Runs a fault's episode again in this very process, with no deadline, so that a debugger can have it."""

import bdb
import contextlib
import faulthandler
import functools
import os
import pdb
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from gymfleet.agent.recipes import recipe_for
from gymfleet.diagnose.surroundings import surroundings
from gymfleet.errors import UsageError
from gymfleet.simulator.envs import Envs
from gymfleet.simulator.problems import as_failure
from gymfleet.spec.faults import FORMAT_VERSION, SOURCE_FOLDER, Fault
from gymfleet.spec.load import Manifest, load
from gymfleet.spec.model import RolloutJob, Spec
from gymfleet.wire.actions import unpack_actions
from gymfleet.wire.messages import Failure, Film, Reset, Step
from gymfleet.wire.progress import PHASE, Progress


class Replay:
    """Raises UsageError at once for a report that cannot be replayed."""

    def __init__(self, path: Path, source: Path | None) -> None:
        self.fault = fault = _read(path)
        if fault.recipe is None:
            raise UsageError(
                f"{path} is of a lost worker or runner, so no simulator failed that could run again"
            )
        if fault.steps is not None and not fault.starting and fault.packed_actions is None:
            raise UsageError(
                f"the episode in {path} had more actions than a report holds, so it cannot run again"
            )
        try:
            self._spec: Spec = RolloutJob.model_validate(fault.recipe).spec
            self._actions = unpack_actions(fault.packed_actions) if fault.packed_actions else []
            seeds, options, generators = (
                unpack_actions(fault.packed_reset) if fault.packed_reset else ([fault.seed], None, None)
            )
            self._reset = Reset([0], seeds, options=options, generators=generators)
        except ValueError as error:
            raise UsageError(f"{path} is damaged: {error!s:.300}") from None
        self.source = _find_source(fault, path, source)

    def run(self, say: Callable[[str], None], debug: bool) -> Failure | None:
        """Returns the failure if it comes again. A crash ends this process, and a hang hangs it."""
        fault = self.fault
        recipe = replace(
            recipe_for(self._spec), envs=1, build_seed=fault.build_seed, trial_seed=fault.trial_seed
        )
        recipe.tasks = [task for task in recipe.tasks if task[0] == fault.task] or recipe.tasks
        progress = Progress(os.memfd_create("progress"), 1)
        envs = Envs(progress)
        faulthandler.enable()
        with surroundings(self._spec, self.source):
            try:
                calls = self._calls(envs, lambda: envs.build(recipe))
                for number, (name, seconds, call) in enumerate(calls, 1):
                    last = number == len(calls)
                    if last:
                        say(f"Now {name}, the last call before the fault")
                    if last and debug and fault.kind in ("crash", "hang"):
                        if pdb.runcall(call) is None:
                            raise bdb.BdbQuit
                        continue
                    with _stack_shown_after(seconds):
                        call()
                with _stack_shown_after(self._spec.health.step_timeout_seconds):
                    envs.probe()
            except bdb.BdbQuit:
                raise KeyboardInterrupt from None
            except BaseException as error:  # Ctrl-C ends the process directly, so any is the env's
                failure = as_failure(error, progress.header[PHASE])
                if debug:
                    say(failure.message)
                    pdb.post_mortem(error.__traceback__)
                return failure
            finally:
                with _stack_shown_after(self._spec.health.close_timeout_seconds):
                    envs.close()
        return None

    def _calls(self, envs: Envs, build: Callable[[], Any]) -> list[tuple[str, float, Callable[[], Any]]]:
        health, fault = self._spec.health, self.fault
        calls = [("building the env", health.start_timeout_seconds, build)]
        if fault.steps is not None and not fault.starting:
            requests: list[Reset | Step] = [
                self._reset,
                *(Step([0], [a]) for a in self._actions),
            ]
            calls += [
                (
                    f"step {number}" if number else "reset",
                    health.step_timeout_seconds if number else health.reset_timeout_seconds,
                    functools.partial(envs.run, request),
                )
                for number, request in enumerate(requests)
            ]
            if fault.phase == "render":
                calls.append(("render()", health.reset_timeout_seconds, lambda: envs.film(Film([0]))))
        return calls


@contextlib.contextmanager
def _stack_shown_after(seconds: float) -> Iterator[None]:
    faulthandler.dump_traceback_later(seconds)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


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


def _find_source(fault: Fault, report: Path, given: Path | None) -> Manifest | Path:
    if given:
        return given.absolute() if given.is_dir() else load(given)
    if fault.manifest and os.path.isfile(fault.manifest):
        return load(fault.manifest)
    saved = report.parent.absolute() / SOURCE_FOLDER
    return saved if saved.is_dir() else Path.cwd()
