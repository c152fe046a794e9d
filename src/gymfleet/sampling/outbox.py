"""Files that a runner could not store by itself. They go to the client in pieces, to bound memory."""

import os
from collections.abc import Mapping
from typing import IO, NamedTuple

PIECE_BYTES = 16 * 2**20


class SentFile(NamedTuple):
    """A file's first piece. The client asks for whatever follows `start`."""

    name: str
    size: int
    start: bytes


class Outbox:
    """Hands files out in pieces, and closes each after its last piece."""

    def __init__(self) -> None:
        self._files: dict[str, tuple[IO[bytes], int]] = {}

    def __bool__(self) -> bool:
        return bool(self._files)

    def send(self, files: Mapping[str, IO[bytes]]) -> list[SentFile]:
        sent = []
        for name, file in files.items():
            size = file.seek(0, os.SEEK_END)
            self._files[name] = file, size
            file.seek(0)
            sent.append(SentFile(name, size, self.next_piece(name)))
        return sent

    def next_piece(self, name: str) -> bytes:
        file, size = self._files[name]
        piece = file.read(PIECE_BYTES)
        if file.tell() == size:
            self._files.pop(name)[0].close()
        return piece

    def clear(self) -> None:
        while self._files:
            self._files.popitem()[1][0].close()
