"""The two clocks of a job: its deadline while it runs, and its time to live once it has ended."""

from datetime import datetime

from gymfleet.spec.model import Spec
from gymfleet.spec.status import Status

DEADLINE_EXCEEDED = "DeadlineExceeded"


def seconds_left(spec: Spec, status: Status, now: datetime) -> float | None:
    """On whichever clock is running. None if neither is, and 0 once it has run out."""
    if status.finished:
        since, limit = status.completion_time, spec.ttl_seconds_after_finished
    else:
        since, limit = None if spec.suspend else status.start_time, spec.active_deadline_seconds
    if since is None or limit is None:
        return None
    return max(0.0, limit - (now - datetime.fromisoformat(since)).total_seconds())
