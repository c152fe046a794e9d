"""Keeps finished episodes on the disk while they wait for a long one."""

import shutil
import tempfile
import weakref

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


class Spill:
    """Writes episodes one after another, and gives each back once."""

    def __init__(self) -> None:
        self.size = 0
        # By index, each episode's file, start and size.
        self._places: dict[int, tuple[_File, int, int]] = {}

    def put(self, index: int, data: bytes) -> None:
        target = next((file for file, _, _ in reversed(self._places.values())), None)
        with explained(tempfile.gettempdir(), FleetError, "keep waiting episodes in"):
            if not target or target.size >= _FILE_BYTES:
                target = _File()
            start = target.file.seek(target.size)
            target.size += target.file.write(data)
            target.file.flush()
        self._places[index] = target, start, len(data)
        self.size += len(data)

    def pop(self, index: int) -> bytes:
        source, start, size = self._places.pop(index)
        self.size -= size
        source.file.seek(start)
        return source.file.read(size)
