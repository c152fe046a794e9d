"""Runs a fault's episode again with no deadline, so that a debugger can follow it.

Run as a module, it reads a Rerun from the given file descriptor, and leaves any Failure in that file.
"""

import bdb
import contextlib
import faulthandler
import functools
import os
import pdb
import signal
import sys
from collections.abc import Callable, Iterator

from gymfleet.simulator.envs import Envs
from gymfleet.simulator.lookup import source_path
from gymfleet.simulator.problems import as_failure
from gymfleet.wire.lease_messages import Render, Reset, Step
from gymfleet.wire.messages import Failure, Recipe, Rerun, from_bytes
from gymfleet.wire.progress import PHASE, Progress


def rerun(plan: Rerun, say: Callable[[str], None]) -> Failure | None:
    """Returns the failure if it comes again. A crash ends this process, and a hang hangs it."""
    recipe, progress = from_bytes(plan.recipe), Progress.unwatched()
    assert isinstance(recipe, Recipe)
    envs = Envs(progress)
    say(f"The env runs as process {os.getpid()}, in {sys.executable}")
    faulthandler.enable()
    del sys.argv[1:]  # an env may parse them
    try:
        for number, (name, seconds, request) in enumerate(plan.calls, 1):
            call = functools.partial(envs.build, recipe) if request is None else _call_for(envs, request)
            if number == len(plan.calls):
                say(f"Now {name}, the last call before the fault")
                if plan.debug and plan.debug_before:
                    if pdb.runcall(call) is None:
                        raise bdb.BdbQuit
                    continue
            with _stack_shown_after(seconds):
                call()
        with _stack_shown_after(recipe.step_seconds):
            envs.probe()
    except bdb.BdbQuit:
        raise KeyboardInterrupt from None
    except BaseException as error:  # Ctrl-C ends the process directly, so every exception is the env's
        failure = as_failure(error, progress.header[PHASE])
        if plan.debug:
            say(failure.message)
            pdb.post_mortem(error.__traceback__)
        return failure
    finally:
        with _stack_shown_after(plan.close_seconds):
            envs.close()
    return None


def _call_for(envs: Envs, encoded: bytes) -> Callable[[], object]:
    request = from_bytes(encoded)
    if isinstance(request, Render):
        return functools.partial(envs.render, request)
    assert isinstance(request, (Reset, Step))
    return functools.partial(envs.run, request)


@contextlib.contextmanager
def _stack_shown_after(seconds: float) -> Iterator[None]:
    faulthandler.dump_traceback_later(seconds)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def _main(descriptor: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with open(descriptor, "r+b") as file:
        plan = from_bytes(file.read())
        assert isinstance(plan, Rerun)
        sys.path[:0] = source_path()
        try:
            failure = rerun(plan, lambda text: print(text, file=sys.stderr))
        except KeyboardInterrupt:  # the debugger was quit
            sys.exit(128 + signal.SIGINT)
        file.seek(0)
        file.truncate()
        file.write(failure.to_bytes() if failure else b"")


if __name__ == "__main__":
    _main(int(sys.argv[1]))
