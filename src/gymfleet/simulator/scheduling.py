"""Keeps a slow simulator from taking the core of the lock-step client that wakes it.

In a virtual machine Linux often runs a woken process on its waker's core, at once. The client then sends to
its other simulators only when this one has finished. As a batch job, a simulator waits its turn instead,
which on a busy machine can take a time slice. So that pays only if its steps take as long.
"""

import contextlib
import os

_SLOW_NANOSECONDS = 1_500_000


class Scheduling:
    """This process's policy in the kernel. One that the user has chosen stays."""

    def __init__(self) -> None:
        self._policy = os.sched_getscheduler(0)
        self._may_change = self._policy == os.SCHED_OTHER

    def suit(self, step_nanoseconds: float) -> None:
        """`step_nanoseconds` is how long a lock-step client waits for a step, or 0 for any other holder."""
        policy = os.SCHED_BATCH if step_nanoseconds >= _SLOW_NANOSECONDS else os.SCHED_OTHER
        if self._may_change and policy != self._policy:
            self._policy = policy
            with contextlib.suppress(OSError):
                os.sched_setscheduler(0, policy, os.sched_param(0))
