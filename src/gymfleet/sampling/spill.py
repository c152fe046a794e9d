"""Keeps finished episodes on the disk while they wait for a long one."""

import shutil
import tempfile
import weakref
from dataclasses import dataclass

from gymfleet.errors import FleetError
from gymfleet.storage.store import explained

_MOST_BYTES, _FILE_BYTES = 16 * 2**30, 256 * 2**20


def room_to_spill() -> int:
    """How many bytes may wait on the disk."""
    return min(_MOST_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 4)


class _File:
    """A file without a name, which goes with its last episode, or with this process."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.size = 0
        weakref.finalize(self, self.file.close)


@dataclass(frozen=True)
class Spilled:
    """Where one episode's bytes are."""

    _in: _File
    _start: int
    _size: int

    def __len__(self) -> int:
        return self._size

    def read(self) -> bytes:
        self._in.file.seek(self._start)
        return self._in.file.read(self._size)


class Spill:
    """Writes episodes one after another."""

    def __init__(self) -> None:
        self._latest: weakref.ref[_File] | None = None

    def put(self, data: bytes) -> Spilled:
        target = self._latest() if self._latest else None
        with explained(tempfile.gettempdir(), FleetError, "keep waiting episodes in"):
            if not target or target.size >= _FILE_BYTES:
                target = _File()
                self._latest = weakref.ref(target)
            start = target.file.seek(target.size)
            target.size += target.file.write(data)
            target.file.flush()
        return Spilled(target, start, len(data))
