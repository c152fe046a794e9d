"""Which files a process has loaded and written, as far as Python sees."""

import contextlib
import functools
import os
import sys
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

# An env may make a file with a new name for each episode.
_MOST_FILES = 50_000
# Opening for update is no sign of writing: `numpy.memmap` does that to read a checkpoint.
_WRITES = os.O_APPEND | os.O_TRUNC | os.O_EXCL
# With torch there are thousands of modules, and each policy's first look takes them all.
_module_path = functools.lru_cache(_MOST_FILES)(os.path.abspath)


@dataclass(eq=False)
class _Accesses:
    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    listed: set[str] = field(default_factory=set)


@contextlib.contextmanager
def files_written() -> Iterator[set[str]]:
    """Yield a set that gets the path of each file that is made, replaced or added to inside the block."""
    _listening().append(_Accesses())
    try:
        yield _listening()[-1].written
    finally:
        _listening().pop()


@functools.cache
def _listening() -> list[_Accesses]:
    """The accesses that are being noted. They share one audit hook, since none can be removed."""
    listening: list[_Accesses] = []
    kinds = {"open": "read", "os.rename": "written", "os.listdir": "listed", "os.scandir": "listed"}

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in kinds:
            return
        kind = "written" if event == "open" and arguments[2] & _WRITES else kinds[event]
        with contextlib.suppress(TypeError, OSError):  # a descriptor; a working directory that has gone
            path = os.path.abspath(os.fsdecode(arguments[event == "os.rename"]))
            for accesses in tuple(listening):
                if len(paths := getattr(accesses, kind)) < _MOST_FILES:
                    paths.add(path)

    sys.addaudithook(hook)
    return listening


class OwnFiles:
    """Tells of each loaded and each written file once. It listens until it is collected."""

    def __init__(self) -> None:
        self._accesses = _Accesses()
        _listening().append(self._accesses)
        weakref.finalize(self, _listening().remove, self._accesses)
        self.begin_again()

    def begin_again(self) -> None:
        self._told_loaded: set[str] = set()
        self._told_written: set[str] = set()
        self._counts = [0]

    def take_new(self) -> tuple[list[str], list[str]]:
        """The files that were imported or read, and those that were written."""
        counts = [len(sys.modules), *map(len, vars(self._accesses).values())]
        if counts == self._counts:
            return [], []
        self._counts = counts
        written = set(self._accesses.written)
        loaded = self._loaded() - written
        new = list(loaded - self._told_loaded), list(written - self._told_written)
        self._told_loaded, self._told_written = loaded, written
        return new

    def _loaded(self) -> set[str]:
        """A folder that was listed and then read from counts too, as when the newest checkpoint is loaded."""
        modules = (getattr(it, "__dict__", {}).get("__file__") for it in list(sys.modules.values()))
        read = {path for path in set(self._accesses.read) if not path.endswith((".py", ".pyc"))}
        places = {os.path.dirname(path) for path in read}
        places |= {os.path.dirname(place) for place in places}
        folders = (places & self._accesses.listed) - set(map(os.path.abspath, sys.path))
        imported = {_module_path(path) for path in modules if isinstance(path, str)}
        return imported | read | {f"{folder}/" for folder in folders}
