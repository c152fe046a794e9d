"""Ends a policy's forks with it. While one holds Ray's sockets, Ray misses the policy's death."""

import functools
import os
import threading

from gymfleet.process.reaper import die_with_parent


def take_forks_along() -> None:
    """Has the processes that this thread forks from now on die when it ends."""
    _register_once(os.getpid(), threading.get_ident())


@functools.cache
def _register_once(pid: int, thread: int) -> None:
    latest = pid

    def in_child() -> None:
        nonlocal latest
        parent, latest = latest, os.getpid()
        # Any other thread or process may end while its forks are still needed.
        if (parent, threading.get_ident()) == (pid, thread):
            die_with_parent()
            if os.getppid() != pid:  # it has died already
                os._exit(1)

    os.register_at_fork(after_in_child=in_child)
