"""Two ways to take a request to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def stop_on_signals() -> threading.Event:
    stopping = threading.Event()
    for number in _STOP_SIGNALS:
        # From a thread: set() takes a lock that the interrupted wait() may be holding.
        signal.signal(number, lambda *_: threading.Thread(target=stopping.set).start())
    return stopping


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Holds Ctrl-C and SIGTERM back until the block has ended. For the main thread only."""
    received: list[int] = []
    handlers = {n: signal.signal(n, lambda number, _: received.append(number)) for n in _STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
