"""Which files a process imports or reads. Those that only native code opens are not seen."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

# An env may make a file with a new name for each episode.
_MOST_FILES = 50_000


class UsedFiles:
    """It watches from the moment that it is made, for the rest of the process's life."""

    def __init__(self) -> None:
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._new: set[str] = set()
        self._newly_written: set[str] = set()
        self._modules_seen, self._is_paused = 0, False
        _listeners().append(self._note)

    def begin_again(self) -> None:
        """The next `take_new` and `take_written` give all of them."""
        self._new, self._newly_written = set(self._read), set(self._written)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def skip_new(self) -> None:
        self._new.clear()

    def take_new(self) -> list[str]:
        """Those that it has not given before. A file that this process has written is no input."""
        if len(sys.modules) != self._modules_seen:
            self._modules_seen = len(sys.modules)
            for module in list(sys.modules.values()):
                if isinstance(path := getattr(module, "__dict__", {}).get("__file__"), str):
                    self._note(os.path.abspath(path), writes=False)
        new, self._new = self._new - self._written, set()
        return sorted(path for path in new if os.path.isfile(path) and not path.endswith(".pyc"))

    def take_written(self) -> list[str]:
        written, self._newly_written = self._newly_written, set()
        return sorted(written)

    def _note(self, path: str, writes: bool) -> None:
        known, new = (self._written, self._newly_written) if writes else (self._read, self._new)
        if path not in known and len(known) < _MOST_FILES and not self._is_paused:
            known.add(path)
            new.add(path)


@contextlib.contextmanager
def files_written() -> Iterator[list[str]]:
    """Yields a list, which gets the path of each file that is opened for writing inside the block."""
    paths: list[str] = []
    listeners = _listeners()
    listeners.append(lambda path, writes: paths.append(path) if writes else None)
    try:
        yield paths
    finally:
        listeners.pop()


@functools.cache
def _listeners() -> list[Callable[[str, bool], None]]:
    """Each gets a path, and whether it is written. They share one audit hook, since none can be removed."""
    listeners: list[Callable[[str, bool], None]] = []

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "os.rename"):
            with contextlib.suppress(TypeError, OSError):  # a descriptor; a working directory that has gone
                path = os.path.abspath(os.fsdecode(arguments[event == "os.rename"]))
                for listener in listeners:
                    listener(path, event != "open" or arguments[2] & os.O_ACCMODE != os.O_RDONLY)

    sys.addaudithook(hook)
    return listeners
