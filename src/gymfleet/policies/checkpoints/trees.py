"""The files below a folder at one moment, on a disk or in a bucket."""

import contextlib
import os
import stat
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from gymfleet.storage.store import Stamp


class Tree(Protocol):
    """Names are paths with `/`, relative to the folder."""

    def entries(self, folder: str) -> list[str]:
        """The last parts of the names directly in `folder`."""

    def files(self, name: str) -> dict[str, Stamp]:
        """The file of that name, or the files below that folder. Empty if there is neither."""


class DiskTree(Tree):
    """Follows links. A file may go at any time, and is then left out."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self._entries: dict[str, list[str]] = {}

    def entries(self, folder: str) -> list[str]:
        if folder not in self._entries:
            self._entries[folder] = []
            # A volume has folders that are closed to the user, such as lost+found.
            with contextlib.suppress(OSError if folder else FileNotFoundError):
                self._entries[folder] = os.listdir(self._top / folder)
        return self._entries[folder]

    def files(self, name: str, above: frozenset[int] = frozenset()) -> dict[str, Stamp]:
        """`above` has the inodes of the folders that lead here, so that a loop of links ends."""
        try:
            facts = os.stat(self._top / name)
        except OSError:
            return {}
        if stat.S_ISREG(facts.st_mode):
            # A copy may bring an old modification time along. No program can set the time of a change.
            return {name: Stamp(facts.st_size, f"{facts.st_mtime_ns}:{facts.st_ctime_ns}")}
        found: dict[str, Stamp] = {}
        if stat.S_ISDIR(facts.st_mode) and facts.st_ino not in above:
            for entry in self.entries(name):
                if entry != "__pycache__":  # loading may write it
                    found |= self.files(f"{name}/{entry}", above | {facts.st_ino})
        return found


class ListedTree(Tree):
    """Made from one listing of all the files, since each request to a bucket takes time."""

    def __init__(self, stamps: Mapping[str, Stamp]) -> None:
        self._entries: defaultdict[str, set[str]] = defaultdict(set)
        self._files: defaultdict[str, dict[str, Stamp]] = defaultdict(dict)
        for file, stamp in stamps.items():
            name = file
            while name:
                self._files[name][file] = stamp
                name, _, last = name.rpartition("/")
                self._entries[name].add(last)
        # A console makes an empty object for a new folder.
        for folder in self._entries.keys() & stamps.keys():
            for files in self._files.values():
                files.pop(folder, None)

    def entries(self, folder: str) -> list[str]:
        return list(self._entries.get(folder, ()))

    def files(self, name: str) -> dict[str, Stamp]:
        return dict(self._files.get(name, {}))
