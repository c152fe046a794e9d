"""What a job's own code is at this moment, as a hash."""

import contextlib
import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path

from gymfleet.spec.config_map import hash_of

_CODE = (".py", ".so", ".whl")
_MAX_FILES = 5000


def copy_config_map(mount: Path, folder: Path) -> str:
    """The kubelet changes a mounted ConfigMap in place, so a worker keeps a copy. Returns its hash."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree((mount / "..data").resolve(), folder)
    return hash_of((path.name, path.read_bytes()) for path in folder.iterdir())


class CodeFolder:
    """Only code counts, since a folder may also hold logs and checkpoints."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._known: tuple[object, str | None] = None, None

    def hash(self) -> str | None:
        """None if it has no code. Files are read only when one's size or time has changed."""
        paths = list(itertools.islice(code_in(self._folder), _MAX_FILES))
        # A file that has gone since it was listed will not be listed next time.
        with contextlib.suppress(OSError):
            if (stamps := [(p, (s := p.stat()).st_size, s.st_mtime_ns) for p in paths]) != self._known[0]:
                files = ((str(path.relative_to(self._folder)), _content(path)) for path in paths)
                self._known = stamps, hash_of(files) if paths else None
        return self._known[1]


def _is_code(path: Path) -> bool:
    return path.suffix in _CODE or path.match("requirements*.txt")


def _content(path: Path) -> bytes:
    """A Unity build's data is too large to read."""
    if _is_code(path):
        return path.read_bytes()
    return f"{path.stat().st_size} {path.stat().st_mtime_ns}".encode()


def code_in(folder: Path, is_top: bool = True) -> Iterator[Path]:
    """It goes on only through folders that hold code and could be imported."""
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
        code = [entry for entry in entries if _is_code(entry) and entry.is_file()]
        builds = [
            path
            for e in entries
            if e.name.endswith("_Data")
            for path in sorted(e.rglob("*"))
            if path.is_file()
        ]
        inner = [e for e in entries if e.name.isidentifier() and not e.is_symlink() and e.is_dir()]
    except OSError:
        return
    yield from code + builds
    for each in inner if code or is_top or folder.name == "src" else ():
        yield from code_in(each, is_top=False)
