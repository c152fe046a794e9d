"""Two ways to take a request to stop.

Neither raises in its handler: Python drops an exception that lands in a finalizer or a weakref callback,
and Ray and h5py run those all the time.
"""

import signal
import threading

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_received: list[int] = []


def stop_on_signals() -> threading.Event:
    stopping = threading.Event()
    for number in _STOP_SIGNALS:
        # From a thread: set() takes a lock that the interrupted wait() may be holding.
        signal.signal(number, lambda *_: threading.Thread(target=stopping.set).start())
    return stopping


def interrupt_on_signals() -> None:
    """Makes the next `checkpoint` raise KeyboardInterrupt. A second Ctrl-C does not wait for one."""

    def note(number: int, _: object) -> None:
        _received.append(number)
        if _received.count(signal.SIGINT) > 1:
            raise KeyboardInterrupt

    for number in _STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, note)


def checkpoint() -> None:
    """Every loop that waits or works for long calls this."""
    if _received:
        raise KeyboardInterrupt


def interrupted() -> bool:
    return bool(_received)
