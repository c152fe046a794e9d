"""Which files a process imports or reads. Those that only native code opens are not seen."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

# An env may make a file with a new name for each episode.
_MOST_FILES = 50_000


class UsedFiles:
    """It watches from the moment that it is made, for the rest of the process's life."""

    def __init__(self) -> None:
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._new: set[str] = set()
        self._modules_seen = 0
        sys.addaudithook(self._note)

    def begin_again(self) -> None:
        """The next `take_new` gives all of them."""
        self._new = set(self._read)

    def skip_new(self) -> None:
        self._new.clear()

    def take_new(self) -> list[str]:
        """Those that it has not given before. A file that this process has written is no input."""
        if len(sys.modules) != self._modules_seen:
            self._modules_seen = len(sys.modules)
            for module in list(sys.modules.values()):
                if isinstance(path := getattr(module, "__dict__", {}).get("__file__"), str):
                    self._add(os.path.abspath(path))
        new, self._new = self._new - self._written, set()
        return sorted(path for path in new if os.path.isfile(path) and not path.endswith(".pyc"))

    def _note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "os.rename"):
            return
        path = arguments[event == "os.rename"]
        with contextlib.suppress(TypeError, OSError):  # a descriptor; a working directory that has gone
            path = os.path.abspath(os.fsdecode(path))
            if event == "open" and arguments[2] & os.O_ACCMODE == os.O_RDONLY:
                self._add(path)
            elif len(self._written) < _MOST_FILES:
                self._written.add(path)

    def _add(self, path: str) -> None:
        if path not in self._read and len(self._read) < _MOST_FILES:
            self._read.add(path)
            self._new.add(path)
