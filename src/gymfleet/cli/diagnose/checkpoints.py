"""What a policy's `checkpoints` match, and which of them to try."""

from dataclasses import replace

from gymfleet.cli.diagnose.findings import Finding
from gymfleet.errors import FleetError, UsageError
from gymfleet.policies.checkpoints.pattern import Checkpoint, Pattern
from gymfleet.policies.checkpoints.wholeness import why_not_whole
from gymfleet.spec.model import Spec
from gymfleet.storage.store import explained


def check_pattern(name: str, pattern: Pattern, spec: Spec) -> tuple[Finding, Checkpoint | None]:
    """Say what matches, and return the newest whole checkpoint. A watch may begin before there is one."""
    failed = Finding("checkpoints", "fail", "")
    try:
        with explained(pattern.store, UsageError, "read"):
            found = pattern.find()
    except FleetError as error:
        return replace(failed, detail=f"{name}: {error.headline}"), None
    if found.problems:
        return replace(failed, detail=f"{name}: {found.problems[0]}"), None
    newest = next((it for it in reversed(found.checkpoints.values()) if not why_not_whole(it)), None)
    steps = list(found.checkpoints)
    if not newest:
        why = why_not_whole(found.checkpoints[steps[-1]]) if steps else found.why_none
        if spec.evaluate and spec.evaluate.watch_seconds:
            return replace(failed, status="warn", detail=f"{name}: the job would wait, since {why}"), None
        return replace(failed, detail=f"{name}: {why}"), None
    detail = f"{name}: {len(steps):,} match, from step {steps[0]:,} to {steps[-1]:,}"
    return replace(failed, status="pass", detail=detail), newest
