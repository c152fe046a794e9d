"""Which files of a manifest's folder `gymfleet submit` sends, and their archive."""

import functools
import gzip
import hashlib
import os
import tarfile
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from gymfleet.client.kube.ignoring import Rule, is_ignored, rules_above, rules_in
from gymfleet.errors import UsageError
from gymfleet.process.signals import checkpoint
from gymfleet.process.user_files import user_files
from gymfleet.spec.source import MAX_FOLDER_BYTES, Upload

MAX_FILES = 50_000
# The same for every file, so that equal folders have one digest. A wheel cannot hold a time before 1980.
_FILE_TIME = 10**9


@dataclass(frozen=True)
class Folder:
    """`entries` are the files, links and folders to send, relative to `path`."""

    path: Path
    entries: list[Path]
    size: int

    def pack(self, file: IO[bytes]) -> Upload:
        """Writes the archive. Raises UsageError if a file cannot be read."""
        with (
            gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as packed,
            tarfile.open(fileobj=packed, mode="w|") as archive,
        ):
            for entry in self.entries:
                checkpoint()
                try:
                    add_file(archive, self.path / entry, entry.as_posix())
                except OSError as error:
                    raise UsageError(f"cannot read {self.path / entry}: {error.strerror or error}") from None
        size = file.tell()
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        return Upload.model_validate({"digest": digest, "archiveBytes": size, "folderBytes": self.size})


def add_file(archive: tarfile.TarFile, path: Path, name: str, follow_links: bool = False) -> None:
    """Without its owner and its time, and readable by any user."""
    member = tarfile.TarInfo(name)
    member.mtime, member.mode = _FILE_TIME, 0o775
    if path.is_symlink() and not follow_links:
        member.type, member.linkname = tarfile.SYMTYPE, os.path.relpath(path.resolve(), path.parent.resolve())
        archive.addfile(member)
    elif path.is_dir():
        member.type = tarfile.DIRTYPE
        archive.addfile(member)
    else:
        with path.open("rb") as file:
            facts = os.fstat(file.fileno())
            member.size, member.mode = facts.st_size, 0o775 if facts.st_mode & 0o100 else 0o664
            archive.addfile(member, file)


def select(folder: Path, left_out: Collection[Path] = ()) -> Folder:
    """Choose what to send. Raise UsageError as soon as it is known to be too large."""
    folder = folder.resolve()
    unwanted = {Path(path).resolve() for path in left_out}

    @functools.cache
    def rules(place: Path) -> list[Rule]:
        return (rules_above(folder) if place == folder else rules(place.parent)) + rules_in(place)

    def is_sent(path: Path) -> bool:
        is_folder = path.is_dir() and not path.is_symlink()
        if is_ignored(path, is_folder, rules(path.parent)) or Path(os.path.realpath(path)) in unwanted:
            return False
        return is_folder or path.is_symlink() or path.is_file()

    entries, sizes, total = [], Counter[str](), 0
    try:
        for path in user_files(folder, is_sent):
            entry = path.relative_to(folder)
            entries.append(entry)
            if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(folder):
                raise UsageError(
                    f"{path} is a link that leads out of the folder; copy its files in, list it in "
                    ".gitignore, or name it in spec.largeFiles"
                )
            size = 0 if path.is_symlink() or path.is_dir() else path.stat().st_size
            sizes[entry.parts[0]] += size
            total += size
            if total > MAX_FOLDER_BYTES or len(entries) > MAX_FILES:
                raise _too_large(folder, sizes, entries)
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
    return Folder(folder, sorted(entries), total)


def files_below(folder: Path) -> dict[str, Path]:
    """Each file of a folder of `largeFiles` by its name there, even if it is ignored or a link."""
    found = {}
    for path in user_files(folder, follow_links=True) if folder.is_dir() else ():
        if path.is_file():
            found[path.relative_to(folder).as_posix()] = path
        elif not path.is_dir():
            raise UsageError(f"{path} is no file, or a link to nothing")
    return found


def _too_large(folder: Path, sizes: Counter[str], entries: list[Path]) -> UsageError:
    if len(entries) > MAX_FILES:
        name = Counter(entry.parts[0] for entry in entries).most_common(1)[0][0]
        problem = f"more than {MAX_FILES:,} files, many of them in {name}"
    else:
        large = [f"{name} ({size / 1e6:,.0f} MB)" for name, size in sizes.most_common(3) if size >= 1e6]
        problem = (
            f"more than {MAX_FOLDER_BYTES // 10**6} MB, among them {', '.join(large) or 'many small files'}"
        )
    return UsageError(
        f"{folder} holds {problem}. List in .gitignore what the job does not need, and in spec.largeFiles "
        "what it does"
    )
