"""The main process of the pod of a `collect` or an `evaluate`.

The work runs in a child, because Ray ends a process whose head has gone, with the status of a crash.
"""

import subprocess
import sys
import threading
from pathlib import Path

from gymfleet.process.assignment import assigned_head
from gymfleet.process.children import python_module
from gymfleet.process.signals import call_on_signals
from gymfleet.raycompat.node import is_listening, is_same_head
from gymfleet.spec import names


def main() -> int:
    """Returns the exit status, which tells the Job whether to try again, and whether that counts."""
    work = subprocess.Popen(python_module("gymfleet.host.built_in_work"))
    told_to_stop = threading.Event()

    def pass_on(number: int) -> None:
        told_to_stop.set()
        work.send_signal(number)

    call_on_signals(pass_on)
    status = work.wait()
    if told_to_stop.is_set() and status < 0:  # before it could take the signal
        return names.DRIVER_INTERRUPTED
    if status not in (0, names.DRIVER_INTERRUPTED) and _has_lost_its_head(status):
        print("the Ray head has gone, so the driver starts again", file=sys.stderr)
        return names.DRIVER_INTERRUPTED
    return status if status >= 0 else 128 - status


def _has_lost_its_head(status: int) -> bool:
    joined, head = Path(names.JOINED_SESSION), assigned_head()
    if joined.exists():
        return not is_same_head(head, joined.read_text())
    return status != names.DRIVER_GAVE_UP and not is_listening(head)


if __name__ == "__main__":
    sys.exit(main())
