"""Digests of the user's files, by path. A path is relative if it is inside the job's source."""

import contextlib
import hashlib
import itertools
import logging
import os
import re
import sysconfig
import tempfile
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gymfleet.process.signals import checkpoint
from gymfleet.process.user_files import is_visible, user_files
from gymfleet.spec import names

log = logging.getLogger("gymfleet")
_LOG = re.compile(r"\.(log|out|err|pyc)$|tfevents|MUJOCO_LOG")
_LOG_OR_CODE = re.compile(rf"{_LOG.pattern}|\.py$|^[._]")
# A source may be a home folder. Files that nothing names are read up to this size in all, small ones first.
_MOST_BYTES, _MOST_FILES = 2**29, 10_000
_BLOCK_BYTES = 2**22
_PROGRESS_SECONDS = 2


class Seen(NamedTuple):
    """A file at one moment. The digest of a file that was not read is its stamp."""

    size: int
    stamp: str
    digest: str
    # Unlike the time in the stamp, no program can set this one.
    changed_at: float


@dataclass(frozen=True)
class Inputs:
    """What has made an episode, as the processes that loaded it report."""

    of_env: dict[str, str] = field(default_factory=dict)
    of_policy: dict[str, str] = field(default_factory=dict)
    # Each server's greeting, by its pattern in a team, or else under None.
    greetings: dict[str | None, dict[str, str]] = field(default_factory=dict)
    # The files that the env or the policy writes.
    written: frozenset[str] = frozenset()

    def joined(self, replica: "Inputs") -> "Inputs":
        of_policy = self.of_policy | replica.of_policy
        return Inputs(self.of_env, of_policy, self.greetings, self.written | replica.written)


class Source:
    """Finds and reads files from a job's working folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self._speak_at = time.monotonic() + _PROGRESS_SECONDS

    def name_of(self, path: str | Path) -> str:
        whole = os.path.normpath(self.folder / path)
        return whole.removeprefix(f"{self.folder}/")

    def used_by(self, texts: Collection[str], folders: bool = True) -> set[str]:
        """The files that a job's texts name, as paths or as `module:attribute`."""
        modules = (text.partition(":")[0].replace(".", "/") for text in texts if ":" in text)
        texts = [*texts, *(f"{module}{end}" for module in modules for end in (".py", "/__init__.py"))]
        found: list[Path] = []
        # A path may also follow an option, as in `--weights=model.pt`.
        for name in {part for text in texts for part in (text, text.partition("=")[2]) if part}:
            place = self.folder / os.path.expanduser(name)
            if os.path.isfile(place):
                found += [place, *weights_beside(place)]
            elif folders and os.path.isdir(place) and not self._is_too_wide(place):
                found += self._files_in(place)
        return {self.name_of(path) for path in found if not is_log(path.name)}

    def survey(self, whole: Collection[str], others: Collection[str]) -> dict[str, Seen]:
        """Look at these files and those of the folder. The `whole` ones are read, however large."""
        # Statistics and settings beside a saved model belong to it.
        beside = {(self.folder / name).parent for name in whole if name.endswith(".zip")}
        places = {self.folder} | {place for place in beside if not self._is_too_wide(place)}
        nearby = {self.name_of(path) for place in places for path in self._files_in(place)}
        stamped = {name: seen for name in {*whole, *others, *nearby} if (seen := self.stamp(name))}
        files, room = {}, _MOST_BYTES
        for name in sorted(stamped, key=lambda name: (stamped[name].size, name)):
            size = stamped[name].size
            room -= 0 if name in whole else size
            if name not in whole and room < 0:
                files[name] = stamped[name]
            # An empty file is most often where a shell will put this run's output.
            elif name in whole or name in others or size:
                files[name] = self.read(name) or stamped[name]
        return files

    def stamp(self, name: str) -> Seen | None:
        """The file by its time and size, or None if it has gone."""
        try:
            facts = os.stat(self.folder / name)
        except (OSError, ValueError):
            return None
        stamp = f"unread:{facts.st_mtime_ns}:{facts.st_size}"
        return Seen(facts.st_size, stamp, stamp, facts.st_ctime)

    def read(self, name: str) -> Seen | None:
        """The whole file, or the names in a folder. None if it cannot be read."""
        with contextlib.suppress(OSError):  # as for anything but a folder
            entries = sorted(it for it in os.listdir(self.folder / name) if not _LOG_OR_CODE.search(it))
            seen = self.stamp(name)
            return seen and seen._replace(
                digest=f"{hashlib.sha256(repr(entries).encode()).hexdigest()[:16]}:0"
            )
        with contextlib.suppress(OSError), (self.folder / name).open("rb") as file:
            seen = self.stamp(name)
            size = os.fstat(file.fileno()).st_size
            digest = hashlib.sha256(str(size).encode())
            for start in range(0, size, _BLOCK_BYTES):
                checkpoint()
                digest.update(file.read(_BLOCK_BYTES))
                if start and time.monotonic() > self._speak_at:
                    log.warning("gymfleet is reading %s: %d of %d MB", name, start / 1e6, size / 1e6)
                    self._speak_at = time.monotonic() + _PROGRESS_SECONDS
            return seen and seen._replace(digest=f"{digest.hexdigest()[:16]}:{size}")
        return None

    def sampled(self, name: str) -> str:
        """The digest that earlier results have: of at most 1,024 blocks of 64 KiB, evenly spread."""
        with (self.folder / name).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            digest = hashlib.sha256(str(size).encode())
            for start in range(0, size, max(2**16, size // 1024)):
                digest.update(os.pread(file.fileno(), 2**16, start))
        return digest.hexdigest()[:16]

    def _files_in(self, place: Path) -> Iterator[Path]:
        paths = user_files(place, lambda path: is_visible(path) and not _is_output(path), follow_links=True)
        with contextlib.suppress(OSError):  # a folder that went just now
            for path in itertools.islice(paths, _MOST_FILES):
                if os.path.isfile(path) and not is_log(path.name):
                    yield path

    def _is_too_wide(self, place: Path) -> bool:
        """Whether a folder, such as `.` or `/tmp`, says nothing about which files are meant."""
        place = place.resolve()
        return self.folder.is_relative_to(place) or str(place) in ("/tmp", tempfile.gettempdir())


def is_log(name: str) -> bool:
    return bool(_LOG.search(name))


def weights_beside(path: Path) -> list[Path]:
    """The files in which ONNX keeps the weights of a large graph."""
    return [data for end in (".data", "_data") if os.path.isfile(data := Path(f"{path}{end}"))]


def image_digest() -> str:
    """A digest of all that is installed. A pod is not told its image's own, and a tag can move."""
    digest = hashlib.sha256()
    packages = sorted(Path(sysconfig.get_path("purelib")).glob("*.dist-info/RECORD"))
    for listing in (Path("/var/lib/dpkg/status"), *packages):
        with contextlib.suppress(OSError):
            digest.update(listing.read_bytes())
    return digest.hexdigest()[:16]


def _is_output(path: Path) -> bool:
    has_results = (
        os.path.isdir(path / name) for name in (names.DATA_FOLDER, names.SCORES_FOLDER, names.FAULTS_FOLDER)
    )
    return os.path.exists(path / names.JOB_FILE) and any(has_results)
