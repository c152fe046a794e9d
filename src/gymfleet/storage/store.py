"""A folder of files, each of which is written whole or not at all."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, NamedTuple, Protocol, Self

from gymfleet.errors import FleetError, StoreUnreachable

# The end of the name of a file that is being written. A kill may leave one behind.
DRAFT_SUFFIX = ".new"


class Unreachable(OSError):
    """The server does not answer, or says that it cannot for now."""


class Stamp(NamedTuple):
    """What a listing shows of a file. The mark changes whenever the file does."""

    size: int
    mark: str


class Store(Protocol):
    """A folder that can be sent to another process. Names are paths with `/`, and failures are OSErrors."""

    def inside(self, name: str) -> Self:
        """The folder of that name."""

    def absolute(self) -> Self:
        """The same folder, for a process with another working directory."""
        return self

    def impatient(self) -> Self:
        """The same folder, which raises Unreachable instead of waiting an outage out."""
        return self

    def checking(self, check: Callable[[], None]) -> Self:
        """The same folder, which calls `check` after an outage, before it tries again."""
        return self

    def require_writable(self) -> None:
        """Raise unless files can be written here. The check leaves nothing behind."""

    def require_room(self, size: int) -> None:
        """Raise as a full disk would, unless `size` bytes leave a reserve free. A bucket is never full."""
        return

    def entries(self, folder: str = "") -> set[str]:
        """The names of the files and folders directly in `folder`, without drafts."""

    def sizes(self, folder: str = "") -> dict[str, int]:
        """The size of each file below `folder`, drafts too, by its whole name."""

    def exists(self, name: str) -> bool:
        """Whether there is such a file."""

    def read(self, name: str) -> bytes: ...

    def local_copy(self, name: str) -> AbstractContextManager[Path]:
        """Yield a path at which the file can be read."""

    def writing(self, name: str) -> AbstractContextManager[IO[bytes]]:
        """Yield a file to write from start to end. It appears, or replaces the old one, at the end."""

    def write(self, name: str, data: bytes) -> None:
        with self.writing(name) as file:
            file.write(data)

    def copy_in(self, name: str, source: IO[bytes]) -> None:
        """Writes all of `source` as that file."""
        source.seek(0)
        with self.writing(name) as file:
            shutil.copyfileobj(source, file, 2**20)

    def create(self, name: str, data: bytes) -> None:
        """Write a new file, or raise FileExistsError if another process has been quicker."""

    def delete(self, names: Iterable[str]) -> None:
        """Delete those of the files that exist."""

    def delete_folder(self, folder: str) -> None:
        """Delete all that is below the folder."""
        self.delete(self.sizes(folder))

    def lock(self, name: str) -> IO[bytes] | None:
        """Lock the file until the result is closed, or raise BlockingIOError. None if there are no locks."""
        return None


@contextlib.contextmanager
def explained(place: object, kind: type[FleetError], action: str = "write to") -> Iterator[None]:
    """Turns an error of a store into one of `kind` that names the place."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        kind = StoreUnreachable if isinstance(error, Unreachable) else kind
        raise kind(f"cannot {action} {place}: {cause}") from None
