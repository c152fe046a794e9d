"""A folder on a disk or a volume. A kill or a full disk leaves every file whole."""

import contextlib
import errno
import fcntl
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Self

from gymfleet.storage.store import DRAFT_SUFFIX, Store

# Episodes leave this much for the files that list them.
RESERVE_BYTES = 4 * 2**20
_NO_SUCH_CALL = (errno.ENOSYS, errno.ENOTSUP, errno.EXDEV, errno.EPERM, errno.EINVAL)


def require_room(folder: Path | str, size: int) -> None:
    """Raises as a full disk would, unless `size` bytes leave a reserve free."""
    usage = shutil.disk_usage(folder)
    if usage.total and usage.free < size + RESERVE_BYTES:  # a mounted bucket may claim no size at all
        raise OSError(errno.ENOSPC, "")


@dataclass(frozen=True)
class Disk(Store):
    """The folder at `path`, which is made when the first file is written."""

    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def inside(self, name: str) -> Self:
        return replace(self, path=self.path / name)

    def absolute(self) -> Self:
        return replace(self, path=self.path.absolute())

    def require_writable(self) -> None:
        existing = self._nearest()
        if not existing.is_dir():
            raise OSError(f"{existing} is a file")
        if os.statvfs(existing).f_flag & os.ST_RDONLY:
            raise OSError(errno.EROFS, "")
        if not os.access(existing, os.W_OK | os.X_OK):
            raise OSError(f"user {os.getuid()} may not write to {existing}")

    def require_room(self, size: int) -> None:
        require_room(self._nearest(), size)

    def entries(self, folder: str = "") -> set[str]:
        names = os.listdir(self.path / folder) if (self.path / folder).is_dir() else []
        return {name for name in names if not name.endswith(DRAFT_SUFFIX)}

    def sizes(self, folder: str = "") -> dict[str, int]:
        found = {}
        for parent, _, names in os.walk(self.path / folder):
            inside = Path(parent).relative_to(self.path)
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    found[(inside / name).as_posix()] = os.stat(os.path.join(parent, name)).st_size
        return found

    def exists(self, name: str) -> bool:
        return (self.path / name).is_file()

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()

    def local_copy(self, name: str) -> contextlib.nullcontext[Path]:
        return contextlib.nullcontext(self.path / name)

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[IO[bytes]]:
        path = self.path / name
        draft = path.with_name(f".{secrets.token_hex(4)}{DRAFT_SUFFIX}")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                yield file
                file.flush()
                _sync(file.fileno())
            try:
                draft.replace(path)
            except OSError as error:
                if error.errno not in _NO_SUCH_CALL:
                    raise
                # A mounted bucket has no rename, and shows a file only once it has been closed.
                shutil.copyfile(draft, path)
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                _sync(folder)
            finally:
                os.close(folder)
        finally:
            draft.unlink(missing_ok=True)

    def create(self, name: str, data: bytes) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / name).open("xb") as file:
            file.write(data)

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            (self.path / name).unlink(missing_ok=True)

    def delete_folder(self, folder: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self.path / folder)

    def lock(self, name: str) -> IO[bytes] | None:
        try:
            with contextlib.ExitStack() as on_failure:
                file = on_failure.enter_context((self.path / name).open("r+b"))
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                on_failure.pop_all()
                return file
        except BlockingIOError:
            raise
        except OSError:  # some network volumes have no locks
            return None

    def _nearest(self) -> Path:
        return next(place for place in (self.path, *self.path.absolute().parents) if place.exists())


def _sync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _NO_SUCH_CALL:
            raise
