"""The agent's side of a lease."""

import contextlib
import socket
import struct
import threading
import time

from gymfleet.process.children import is_alive
from gymfleet.spec.faults import Fault
from gymfleet.wire.channel import Channel
from gymfleet.wire.messages import Attach, Faulted

_CREDENTIALS = struct.Struct("3i")
# A simulator that is still in its dead holder's last step after this is replaced, not waited for.
_RETURN_SECONDS = 2


class AgentLease:
    """Joins a holder to a simulator by a socket of their own: a new pair, or the one it `brought`."""

    def __init__(
        self, holder: Channel, simulator: Channel, earlier_faults: list[Fault], brought: socket.socket | None
    ) -> None:
        self._holder = holder
        credentials = holder.socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        self._pid = _CREDENTIALS.unpack(credentials)[0]
        self._cut_at: float | None = None
        near, self._far = (None, brought.dup()) if brought else socket.socketpair()
        with near or contextlib.nullcontext():
            for channel, attach, end in (
                (simulator, Attach(), self._far),
                (holder, Attach([fault.model_dump_json() for fault in earlier_faults]), near),
            ):
                # If either side has died, the other finds its end closed.
                with contextlib.suppress(OSError):
                    channel.send(attach)
                    if end:
                        channel.send_socket(end)

    def overdue(self) -> bool:
        """Whether a cut lease should be over. Cuts a dead holder's socket, which a fork may keep open."""
        # A holder in another container has the id 0, and only its socket shows that it has died.
        if self._cut_at is None and self._pid and not is_alive(self._pid):
            self.cut()
        return self._cut_at is not None and time.monotonic() > self._cut_at + _RETURN_SECONDS

    def cut(self) -> None:
        self._cut_at = time.monotonic()
        with contextlib.suppress(OSError):
            self._far.shutdown(socket.SHUT_RDWR)

    def end(self, fault: Fault | None = None) -> None:
        self.cut()
        self._far.close()
        # A report may not fit the socket's buffer, and a holder in a slow policy reads it late.
        threading.Thread(target=self._report_and_close, args=(fault,), daemon=True).start()

    def _report_and_close(self, fault: Fault | None) -> None:
        with self._holder, contextlib.suppress(OSError):
            if fault:
                self._holder.socket.settimeout(None)
                self._holder.send(Faulted(fault.model_dump_json()))
