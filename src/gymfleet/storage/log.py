"""Lines that are only ever added to, in a store that cannot append."""

import re
from collections.abc import Iterator

from gymfleet.storage.store import Store

# The latest file is written anew with each addition, until it has this size.
_FILE_BYTES = 2**19


class Log:
    """A log in `NAME.jsonl`, `NAME-1.jsonl` and so on. A run never changes an earlier run's files."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        pattern = re.compile(rf"{name}(?:-([1-9][0-9]*))?\.jsonl")
        matches = filter(None, map(pattern.fullmatch, store.entries()))
        self._numbers = sorted(int(match[1] or 0) for match in matches)
        self._latest = b""

    def lines(self) -> Iterator[bytes]:
        for number in list(self._numbers):
            yield from self._store.read(self._file(number)).splitlines()

    def add(self, lines: bytes) -> None:
        """Add all the lines, or none. Each ends with a newline."""
        if not lines:
            return
        if self._latest:
            self._store.write(self._file(self._numbers[-1]), self._latest + lines)
        else:
            number = self._numbers[-1] + 1 if self._numbers else 0
            self._store.write(self._file(number), lines)
            self._numbers.append(number)
        self._latest = self._latest + lines if len(self._latest) + len(lines) < _FILE_BYTES else b""

    def clear(self) -> None:
        self._store.delete(map(self._file, self._numbers))
        self._numbers, self._latest = [], b""

    def _file(self, number: int) -> str:
        return f"{self._name}-{number}.jsonl" if number else f"{self._name}.jsonl"
