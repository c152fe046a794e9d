"""What `gymfleet check` and `gymfleet doctor` conclude, each with what to change."""

from dataclasses import dataclass
from typing import Literal

from gymfleet.spec.faults import Fault

_ADVICE = {
    "crash": "fix what the stack shows, or run it under a debugger",
    "exception": "fix the env, or its kwargs",
    "invalid": "fix the env or its declared space, or convert its output with a wrapper",
    "lost": "keep that connection open until close()",
}


@dataclass(frozen=True)
class Finding:
    """The result of one check, which is printed as one line."""

    name: str
    # `part` is a check that was cut short before it found anything, and `skip` one that never began.
    status: Literal["pass", "warn", "fail", "part", "skip"]
    detail: str
    # A traceback or the like, to show beside it.
    evidence: str = ""
    # A file of the user's that the check has loaded, and that a cluster would therefore need.
    file: str | None = None


def of_fault(name: str, fault: Fault) -> Finding:
    """A failed finding, with advice for that kind of fault."""
    has_advice = fault.kind in _ADVICE and not fault.field and fault.phase != "render"
    advice = f"; {_ADVICE[fault.kind]}" if has_advice else ""
    seed = "" if fault.seed is None or fault.field else f" (seed {fault.seed})"
    return Finding(name, "fail", f"{fault.headline}{seed}{advice}", fault.details)
