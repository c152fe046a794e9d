"""Length-prefixed messages over a stream socket."""

from __future__ import annotations

import socket
import struct

from gymfleet.wire.messages import Message, from_bytes
from gymfleet.wire.values import WireError

MAX_MESSAGE_BYTES = 256 * 2**20
_LENGTH = struct.Struct("!I")


class Channel:
    """Raises ConnectionError once the other side is gone, and TimeoutError past `socket`'s timeout."""

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        connected.set_inheritable(False)

    @classmethod
    def dial(cls, path: str, timeout: float) -> Channel:
        channel = cls(socket.socket(socket.AF_UNIX))
        try:
            channel.socket.settimeout(timeout)
            channel.socket.connect(path)
        except OSError:
            channel.close()
            raise
        return channel

    def send(self, message: Message) -> None:
        self.send_bytes(message.to_bytes())

    def send_bytes(self, body: bytes) -> None:
        _check_size(len(body))
        self.socket.sendall(_LENGTH.pack(len(body)) + body)

    def receive(self) -> Message:
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        _check_size(length)
        return from_bytes(self._read(length))

    def ask(self, request: Message) -> Message:
        self.send(request)
        return self.receive()

    def send_socket(self, other: socket.socket) -> None:
        socket.send_fds(self.socket, [b"\0"], [other.fileno()])

    def receive_socket(self) -> socket.socket:
        _, descriptors, _, _ = socket.recv_fds(self.socket, 1, 1)
        if not descriptors:
            raise ConnectionResetError("the other side closed the connection")
        return socket.socket(fileno=descriptors[0])

    def close(self) -> None:
        self.socket.close()

    def __enter__(self) -> Channel:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self, length: int) -> bytearray:
        data = bytearray(length)
        unread = memoryview(data)
        while unread:
            count = self.socket.recv_into(unread)
            if not count:
                raise ConnectionResetError("the other side closed the connection")
            unread = unread[count:]
        return data


def _check_size(length: int) -> None:
    if length > MAX_MESSAGE_BYTES:
        raise WireError(
            f"a message of {length / 2**20:,.0f} MiB is over the limit of {MAX_MESSAGE_BYTES // 2**20} MiB; "
            "lower envsPerSimulator or the size of observations"
        )
