"""Two pipes that take over from a lease's socket on one machine, since a step costs less through them."""

from __future__ import annotations

import contextlib
import os
import select
import socket
from collections.abc import Iterator

from gymfleet.wire.values import Buffer

End = tuple[str, str]
"""Where another process finds a pipe, and what that link reads if it is the right one."""


class Pipes:
    """Reads and writes as a socket does. The socket stays open beside them, and its end is theirs.

    Nobody can cut a pipe that a forked child holds, as the agent cuts the socket.
    """

    def __init__(self, reading: int, writing: int, lease: socket.socket) -> None:
        self.milliseconds: float | None = None
        """How long a call waits before it raises BlockingIOError."""
        self._reading, self._writing = open(reading, "rb", 0), open(writing, "wb", 0)  # noqa: SIM115
        self._readable, self._writable = select.poll(), select.poll()
        for ready, pipe, event in (
            (self._readable, reading, select.POLLIN),
            (self._writable, writing, select.POLLOUT),
        ):
            os.set_blocking(pipe, False)
            ready.register(pipe, event)
            ready.register(lease, select.POLLIN)

    @classmethod
    @contextlib.contextmanager
    def offer(cls, lease: socket.socket) -> Iterator[tuple[Pipes, list[End]]]:
        """Yields new pipes, and their far ends, which the other side can `open` within the block."""
        (reading, far_writing), (far_reading, writing) = os.pipe(), os.pipe()
        paths = [f"/proc/{os.getpid()}/fd/{end}" for end in (far_reading, far_writing)]
        inodes = [f"pipe:[{os.fstat(end).st_ino}]" for end in (far_reading, far_writing)]
        with open(far_reading, "rb"), open(far_writing, "wb"):
            yield cls(reading, writing, lease), list(zip(paths, inodes, strict=True))

    @classmethod
    def open(cls, ends: list[End], lease: socket.socket) -> Pipes | None:
        """Returns None in another container, where the pipes are not found."""
        with contextlib.suppress(OSError):
            if all(os.readlink(path) == link for path, link in ends):
                with open(ends[0][0], "rb") as reading, open(ends[1][0], "wb") as writing:
                    return cls(os.dup(reading.fileno()), os.dup(writing.fileno()), lease)
        return None

    def recv(self, most: int) -> bytes:
        events = self._readable.poll(self.milliseconds)
        data = self._reading.read(most)
        if data is None and not events:
            raise BlockingIOError
        return data or b""

    def recv_into(self, buffer: memoryview) -> int:
        events = self._readable.poll(self.milliseconds)
        count = self._reading.readinto(buffer)
        if count is None and not events:
            raise BlockingIOError
        return count or 0

    def send(self, data: Buffer) -> int:
        if sent := self._writing.write(data):
            return sent
        if not (events := self._writable.poll(self.milliseconds)):
            raise BlockingIOError
        if dict(events).keys() != {self._writing.fileno()}:
            raise BrokenPipeError("the other side closed the connection")
        return 0

    def close(self) -> None:
        self._reading.close()
        self._writing.close()
