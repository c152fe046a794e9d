"""Memory through which a simulator's large answers reach a lease's holder on the same machine."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import secrets
from collections.abc import Sequence

from gymfleet.wire.values import Buffer

_CLOSE_ON_EXEC = 1
# Only the pages that are used take memory.
CAPACITY = 64 * 2**20
# A smaller answer crosses a socket as quickly.
WORTH_SHARING = 2**16


def memory_file(name: str) -> int:
    """Does what `os.memfd_create` does, which conda's builds of Python lack."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


class SharedBuffer:
    """Memory for one message at a time. The holder reads each message before it asks for the next."""

    def __init__(self, descriptor: int) -> None:
        self._memory = memoryview(mmap.mmap(descriptor, CAPACITY))

    @classmethod
    def open(cls, path: str, name: str) -> SharedBuffer | None:
        """Opens the holder's buffer. Returns None on another machine or container, where it is not found."""
        with contextlib.suppress(OSError, ValueError):
            if os.readlink(path) == f"/memfd:{name} (deleted)":
                with open(path, "r+b") as file:
                    return cls(file.fileno())
        return None

    def write(self, parts: Sequence[Buffer]) -> None:
        end = 0
        for part in parts:
            start, end = end, end + len(part)
            self._memory[start:end] = part

    def read(self, length: int) -> memoryview:
        """Returns a view of the message, not a copy."""
        return self._memory[:length]


class OfferedBuffer(SharedBuffer):
    """The holder's side. Raises OSError or AttributeError where the system has no such files."""

    def __init__(self) -> None:
        self.name = f"gymfleet-{secrets.token_hex(8)}"
        self._file = os.fdopen(memory_file(self.name), "r+b")
        self._file.truncate(CAPACITY)
        self.path = f"/proc/{os.getpid()}/fd/{self._file.fileno()}"
        super().__init__(self._file.fileno())

    def close(self) -> None:
        self._file.close()
