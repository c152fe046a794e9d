"""Length-prefixed messages over a stream socket."""

from __future__ import annotations

import errno
import select
import socket
import struct
from collections.abc import Callable

from gymfleet.wire.messages import Message, from_bytes
from gymfleet.wire.pipes import Pipes
from gymfleet.wire.shared_buffer import CAPACITY, WORTH_SHARING, SharedBuffer
from gymfleet.wire.values import Buffer, WireError

MAX_MESSAGE_BYTES = 256 * 2**20
# From this size, copying a message behind its length costs more than sending the two apart.
_WORTH_A_CALL_BYTES = 2**17
_LENGTH = struct.Struct("!I")
_IS_SHARED = 2**31
_READ_AHEAD_BYTES = 2**14
_POLL_MILLISECONDS = 20
# How a TCP connection ends when the other machine goes without a word.
_UNREACHABLE = (errno.ETIMEDOUT, errno.EHOSTUNREACH, errno.ENETUNREACH, errno.EHOSTDOWN, errno.ENETDOWN)


class Channel:
    """A socket for messages. Raises ConnectionError once the peer is gone, and TimeoutError on a timeout."""

    def __init__(self, connected: socket.socket, reads_ahead: bool = False) -> None:
        """`reads_ahead` makes receiving cheaper, if nothing else is to read the socket."""
        self.socket = connected
        self._way: socket.socket | Pipes = connected
        self._first_read = _READ_AHEAD_BYTES if reads_ahead else _LENGTH.size
        self._ahead = b""
        self._readable = select.poll() if reads_ahead else None
        if self._readable:
            self._readable.register(connected, select.POLLIN)
        self.while_waiting: Callable[[], None] | None = None
        self.shared: SharedBuffer | None = None
        connected.set_inheritable(False)

    @classmethod
    def dial(cls, path: str, timeout: float | None) -> Channel:
        channel = cls(socket.socket(socket.AF_UNIX))
        try:
            channel.socket.settimeout(timeout)
            channel.socket.connect(path)
        except OSError:
            channel.close()
            raise
        return channel

    def call_while_waiting(self, callback: Callable[[], None], seconds: float) -> None:
        """Calls back whenever the other side has been silent for that long. Free while messages flow."""
        self.while_waiting = callback
        self.socket.setblocking(True)
        period = struct.pack("ll", int(seconds), int(seconds % 1 * 1e6))
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            self.socket.setsockopt(socket.SOL_SOCKET, option, period)

    def use_pipes(self, pipes: Pipes, seconds: float | None = None) -> None:
        """Has all later messages take the pipes. `seconds` is the period of `while_waiting` there."""
        self._way, self._readable = pipes, None
        pipes.milliseconds = seconds and 1000 * seconds

    def send(self, message: Message) -> None:
        self.send_bytes(*message.to_parts())

    def send_bytes(self, *parts: Buffer) -> None:
        """Sends the parts as one message."""
        if len(parts) == 1 and len(parts[0]) < _WORTH_A_CALL_BYTES:  # a step's usual case, with fewer calls
            self._write(_LENGTH.pack(len(parts[0])) + parts[0])
            return
        length = sum(map(len, parts))
        _check_size(length)
        if length < _WORTH_A_CALL_BYTES:
            self._write(b"".join((_LENGTH.pack(length), *parts)))
        else:
            for part in (_LENGTH.pack(length), *parts):
                self._write(part)

    def send_shared(self, *parts: Buffer) -> None:
        """Sends through shared memory if that pays. The peer must read the message before it sends again."""
        length = sum(map(len, parts)) if self.shared else 0
        if self.shared and WORTH_SHARING <= length <= CAPACITY:
            self.shared.write(parts)
            self._write(_LENGTH.pack(length | _IS_SHARED))
        else:
            self.send_bytes(*parts)

    def _write(self, data: Buffer) -> None:
        while data:
            try:
                sent = self._way.send(data)
            except OSError as error:
                self._wait(error)
                continue
            if sent == len(data):
                return
            data = memoryview(data)[sent:]

    def receive(self) -> Message:
        return from_bytes(self.receive_bytes())

    def receive_bytes(self) -> Buffer:
        """Receives a message. Bytes in shared memory stay valid only until the next message is sent."""
        ahead = self._ahead
        if self._readable and not ahead:
            # Asleep in `recv`, a process is also woken when its peer reads, which doubles a step's switches.
            self._readable.poll(_POLL_MILLISECONDS)
        while len(ahead) < _LENGTH.size:
            try:
                more = self._way.recv(self._first_read - len(ahead))
            except OSError as error:
                self._wait(error)
                continue
            if not more:
                raise ConnectionResetError("the other side closed the connection")
            ahead += more
        (length,) = _LENGTH.unpack_from(ahead)
        if self.shared and length & _IS_SHARED:
            self._ahead = ahead[_LENGTH.size :]
            return self.shared.read(length ^ _IS_SHARED)
        end = _LENGTH.size + length
        start, self._ahead = ahead[_LENGTH.size : end], ahead[end:]
        return start if len(start) == length else self._read_rest(start, length)

    def ask(self, request: Message) -> Message:
        self.send(request)
        return self.receive()

    def send_socket(self, other: socket.socket) -> None:
        socket.send_fds(self.socket, [b"\0"], [other.fileno()])

    def receive_socket(self) -> socket.socket:
        while True:
            try:
                _, descriptors, _, _ = socket.recv_fds(self.socket, 1, 1)
                break
            except OSError as error:
                self._wait(error)
        if not descriptors:
            raise ConnectionResetError("the other side closed the connection")
        return socket.socket(fileno=descriptors[0])

    def close(self) -> None:
        self._way.close()
        self.socket.close()

    def __enter__(self) -> Channel:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read_rest(self, start: bytes, length: int) -> bytearray:
        _check_size(length)
        data = bytearray(length)
        data[: len(start)] = start
        unread = memoryview(data)[len(start) :]
        while unread:
            try:
                count = self._way.recv_into(unread)
            except OSError as error:
                self._wait(error)
                continue
            if not count:
                raise ConnectionResetError("the other side closed the connection")
            unread = unread[count:]
        return data

    def _wait(self, error: OSError) -> None:
        if error.errno in _UNREACHABLE:
            raise ConnectionResetError(f"the other side cannot be reached: {error.strerror}") from None
        if not isinstance(error, BlockingIOError):
            raise error
        if self.while_waiting:
            self.while_waiting()


def _check_size(length: int) -> None:
    if length > MAX_MESSAGE_BYTES:
        raise WireError(
            f"a message of {length / 2**20:,.0f} MiB is over the limit of {MAX_MESSAGE_BYTES // 2**20} MiB; "
            "lower envsPerSimulator or the size of observations"
        )
