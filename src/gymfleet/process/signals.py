"""Two ways to take a request to stop.

Neither raises in its handler: Python drops an exception that lands in a finalizer or a weakref callback,
and Ray and h5py run those all the time.
"""

import signal
import threading
from collections.abc import Callable

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_received: list[int] = []


def stop_on_signals() -> threading.Event:
    """Returns an event that a request to stop sets."""
    stopping = threading.Event()
    call_on_signals(lambda _: stopping.set())
    return stopping


def call_on_signals(stop: Callable[[int], None]) -> None:
    """Calls `stop` with the number of each such signal, in a thread."""
    for number in _STOP_SIGNALS:
        # From a thread: setting an event takes a lock that the interrupted wait() may be holding.
        signal.signal(number, lambda received, _: threading.Thread(target=stop, args=(received,)).start())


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
    """Raises KeyboardInterrupt if a signal has come. Every loop that waits or works for long calls this."""
    if _received:
        raise KeyboardInterrupt


def interrupted() -> bool:
    """Whether a signal has come since `interrupt_on_signals`."""
    return bool(_received)
