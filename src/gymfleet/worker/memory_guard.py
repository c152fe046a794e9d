"""Replaces a growing simulator before the kernel kills for memory, which can take the whole container."""

import threading
from collections.abc import Sequence

from gymfleet.process.memory import Budget
from gymfleet.wire.messages import Failure
from gymfleet.worker.supervisor import Supervisor

# Both are below the 95% at which Ray starts to kill runners.
_RETIRE_FROM, _KILL_FROM = 0.8, 0.9
_POLL_SECONDS = 0.05
# Growth below this share of the limit is not worth a replacement.
_LEAST_GROWTH = 0.05


def guard_memory(supervisors: Sequence[Supervisor], budget: Budget, stopping: threading.Event) -> None:
    """Watches the worker's memory until `stopping` is set."""
    while not stopping.wait(_POLL_SECONDS):
        used = budget.used()
        if used < _RETIRE_FROM * budget.limit:
            continue
        growth = {p: p.memory - s.usual_memory for s in supervisors if (p := s.process)}
        # If something else took the memory, a new simulator would not help.
        if sum(growth.values()) < _LEAST_GROWTH * budget.limit:
            continue
        greediest = max(growth, key=growth.__getitem__)
        if used >= _KILL_FROM * budget.limit:
            greediest.condemn(_outgrown(growth[greediest], used, budget))
        elif greediest.memory_when_built:
            greediest.retire()


def _outgrown(growth: int, used: int, budget: Budget) -> Failure:
    whose = "worker's" if budget.stat else "machine's"
    more = "raise resources.limits.memory" if budget.stat else "run fewer simulators"
    return Failure(
        f"the simulator was killed for its memory: it grew by {growth / 2**20:,.0f} MiB, and "
        f"{used / budget.limit:.0%} of the {whose} {budget.limit / 2**20:,.0f} MiB was in use; "
        f"{more}, or if it leaks from one episode to the next, set health.recycle.memory",
        kind="crash",
    )
