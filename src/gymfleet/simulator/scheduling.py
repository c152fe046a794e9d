"""Keeps a slow simulator from taking the core of the client that wakes it.

In a virtual machine Linux often runs a woken process on its waker's core, at once. A lock-step client then
sends to its other simulators only when this one has finished. As a batch job, a simulator waits its turn
instead, which on a busy machine can take a time slice. So that pays only if its steps take as long.
"""

import contextlib
import functools
import os

_SLOW_NANOSECONDS = 1_500_000


def schedule_for(step_nanoseconds: float) -> None:
    """`step_nanoseconds` is the time of one step of all the simulator's envs."""
    _use(os.SCHED_BATCH if step_nanoseconds >= _SLOW_NANOSECONDS else os.SCHED_OTHER)


@functools.lru_cache(maxsize=1)
def _use(policy: int) -> None:
    with contextlib.suppress(OSError):
        if os.sched_getscheduler(0) in (os.SCHED_BATCH, os.SCHED_OTHER):  # any other is the user's choice
            os.sched_setscheduler(0, policy, os.sched_param(0))
