"""Which modules a process has imported, and which files it has written in Python."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from typing import Any

# An env may make a file with a new name for each episode.
_MOST_FILES = 50_000
# Opening for update is no sign of writing: `numpy.memmap` does that to read a checkpoint.
_WRITES = os.O_APPEND | os.O_TRUNC | os.O_EXCL


def module_files() -> set[str]:
    """The files of the modules that this process has imported."""
    paths = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    return {os.path.abspath(path) for path in paths if isinstance(path, str)}


@contextlib.contextmanager
def files_written() -> Iterator[set[str]]:
    """Yield a set that gets the path of each file that is made, replaced or added to inside the block."""
    _listening().append(set())
    try:
        yield _listening()[-1]
    finally:
        _listening().pop()


@functools.cache
def _listening() -> list[set[str]]:
    """The sets that are being filled. They share one audit hook, since none can be removed."""
    listening: list[set[str]] = []

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.rename" or (event == "open" and arguments[2] & _WRITES):
            with contextlib.suppress(TypeError, OSError):  # a descriptor; a working directory that has gone
                path = os.path.abspath(os.fsdecode(arguments[event == "os.rename"]))
                for paths in listening:
                    if len(paths) < _MOST_FILES:
                        paths.add(path)

    sys.addaudithook(hook)
    return listening


class OwnFiles:
    """Tells of each module and each written file once. It listens for the rest of the process's life."""

    def __init__(self) -> None:
        self._written: set[str] = set()
        _listening().append(self._written)
        self.begin_again()

    def begin_again(self) -> None:
        self._told: tuple[set[str], set[str]] = set(), set()
        self._module_count = 0

    def take_new(self) -> tuple[list[str], list[str]]:
        """The modules' files, and the written ones."""
        modules, written = self._told
        now = modules if len(sys.modules) == self._module_count else module_files()
        self._module_count = len(sys.modules)
        self._told = now, set(self._written)
        return list(now - modules), list(self._told[1] - written)
