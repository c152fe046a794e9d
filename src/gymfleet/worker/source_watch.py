"""The source that a worker started with, and whether that has changed."""

import contextlib
import functools
import glob
import itertools
import json
import os
import shutil
import threading
from collections.abc import Sequence
from pathlib import Path

from gymfleet.process.user_files import is_visible, user_files
from gymfleet.spec import names
from gymfleet.spec.config_map import hash_of
from gymfleet.spec.model import Spec

_LOOK_SECONDS = 10
_MAX_FILES = 5000


class CodeFolder:
    """The revision of a folder. Only code counts, since a new log or checkpoint must not replace workers."""

    def __init__(self, folder: Path, checkpoints: Sequence[str] = ()) -> None:
        """What the patterns in `checkpoints` match does not count, although a checkpoint may hold code."""
        self._folder = folder
        self._checkpoints = [glob.escape(str(folder / it)).replace("[*]", "[0-9]*") for it in checkpoints]
        self._stamps: object = None
        self._hash: str | None = None

    def hash(self) -> str | None:
        """None if the folder has no code. Files are read only when one's size or time has changed."""
        # A file that has gone since it was listed will not be listed next time.
        with contextlib.suppress(OSError):
            paths = self._code()
            stamps = [(path, _stamp(path)) for path in paths]
            if stamps != self._stamps:
                # A Unity build's data is too large to read.
                contents = (path.read_bytes() if _is_code(path) else stamp for path, stamp in stamps)
                relative = (str(path.relative_to(self._folder)) for path in paths)
                self._hash = hash_of(zip(relative, contents, strict=True)) if paths else None
                self._stamps = stamps
        return self._hash

    def _code(self) -> list[Path]:
        """The search goes on only through folders that hold code and could be imported."""

        @functools.cache
        def leads_on(folder: Path) -> bool:
            return folder == self._folder or folder.name == "src" or any(map(_is_code, folder.iterdir()))

        def is_wanted(path: Path) -> bool:
            if any(map(path.match, self._checkpoints)):
                return False
            if _is_code(path) or "_Data/" in f"{path}/".removeprefix(str(self._folder)):
                return is_visible(path)
            is_package = path.name.isidentifier() and os.path.isdir(path) and is_visible(path)
            return is_package and leads_on(path.parent)

        files = filter(Path.is_file, user_files(self._folder, is_wanted))
        return list(itertools.islice(files, _MAX_FILES))


class WorkerSource:
    """In a pod with a ConfigMap, this moves the process into its own copy."""

    def __init__(self, spec: Spec, scratch: Path) -> None:
        self._watched: CodeFolder | None = None
        self.newer: str | None = None
        mount = Path(names.SOURCE_MOUNT)
        if names.SOURCE_HASH_VARIABLE in os.environ:
            self.hash = os.environ[names.SOURCE_HASH_VARIABLE] or None
        elif spec.upload:
            self.hash = spec.upload.digest[:16]
        elif spec.source and spec.source.config_map and Path.cwd() == mount:
            self.hash = _copy_config_map(mount, scratch / "source")
            os.chdir(scratch / "source")
        else:
            folder = CodeFolder(Path.cwd(), json.loads(os.environ.get(names.CHECKPOINTS_VARIABLE, "[]")))
            self.hash = folder.hash()
            # The operator can read a ConfigMap itself, but not a claim.
            self._watched = folder if spec.source and spec.source.claim_name else None

    def watch(self, stopping: threading.Event) -> None:
        while self._watched and not stopping.wait(_LOOK_SECONDS):
            if (now := self._watched.hash()) != self.hash or self.newer:
                self.newer = now


def _copy_config_map(mount: Path, folder: Path) -> str:
    """The kubelet changes a mounted ConfigMap in place, so a worker keeps a copy. Returns its hash."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree((mount / "..data").resolve(), folder)
    return hash_of((path.name, path.read_bytes()) for path in folder.iterdir())


def _is_code(path: Path) -> bool:
    is_requirements = path.name.startswith("requirements") and path.suffix == ".txt"
    return is_requirements or path.suffix in (".py", ".so", ".whl")


def _stamp(path: Path) -> bytes:
    facts = path.stat()
    return f"{facts.st_size} {facts.st_mtime_ns}".encode()
