"""How a simulator explains what went wrong."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from gymfleet.simulator.lookup import NameNotFound
from gymfleet.simulator.validity import Invalid
from gymfleet.wire import progress
from gymfleet.wire.messages import Failure

_DOING = {
    progress.BUILD: "building the env",
    progress.RESET: "reset()",
    progress.STEP: "step()",
    progress.PROBE: "the connection check",
    progress.CALL: "a called method",
    progress.RENDER: "render()",
    progress.CLOSE: "close()",
}


class EngineFault(Exception):
    """An engine or the display has failed, or is lost. `details` holds the engine's own log, if any."""

    def __init__(self, kind: str, message: str, details: str = "") -> None:
        super().__init__(message)
        self.kind, self.details = kind, details


class RecipeError(Exception):
    """A field of the manifest must change. No traceback would help."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


class RequestRefused(Exception):
    """The holder has asked for what this env cannot do. That ends the lease, and is no fault."""


@contextmanager
def blaming(field: str) -> Iterator[None]:
    """Inside the block, a name that cannot be found is a mistake in that field."""
    try:
        yield
    except NameNotFound as error:
        raise RecipeError(field, str(error)) from None


def as_failure(error: BaseException, phase: int) -> Failure:
    """The Failure that tells the agent of an exception raised in that phase."""
    doing = _DOING.get(phase, "sending the results")
    if isinstance(error, RecipeError):
        return Failure(str(error), error.field)
    if isinstance(error, EngineFault):
        return Failure(str(error), None, error.details, error.kind)
    if isinstance(error, Invalid):
        return Failure(f"after {doing}, {error}", kind="invalid")
    details = traceback_of(error)
    if isinstance(error, SystemExit):
        return Failure(f"{doing} called sys.exit({error.code!r:.500})", None, details, "crash")
    summary = "".join(traceback.format_exception_only(error)).strip()
    summary = summary.removeprefix(f"{type(error).__module__}.")
    return Failure(f"{doing} raised {summary:.500}", None, details)


def traceback_of(error: BaseException) -> str:
    """The end of the error's traceback, short enough for a report."""
    return "".join(traceback.format_exception(error, limit=-20))[-8000:]
