"""Writing files so that a kill or a full disk leaves the old one whole."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from gymfleet.errors import FleetError

# Left for the index, the table and the metadata of what has been written.
RESERVE_BYTES = 4 * 2**20


def require_room(folder: Path, size: int) -> None:
    """Raises as a full disk would, unless `size` bytes leave a reserve free."""
    if shutil.disk_usage(folder).free < size + RESERVE_BYTES:
        raise OSError(errno.ENOSPC, "")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write. What is written there becomes `path` in one step, once it is on the disk."""
    draft = path.with_name(f"{path.name}.new")
    try:
        yield draft
        _sync(draft)
        draft.replace(path)
        _sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def replace_file(path: Path, data: bytes) -> None:
    """Writes the whole file, or leaves the old one."""
    with replacing(path) as draft:
        draft.write_bytes(data)


def append(path: Path, data: bytes) -> None:
    """All of it, or none."""
    size = path.stat().st_size
    try:
        with path.open("ab") as file:
            file.write(data)
        _sync(path)
    except OSError:
        os.truncate(path, size)
        raise


@contextlib.contextmanager
def explained(folder: Path, kind: type[FleetError]) -> Iterator[None]:
    """Turns an error of the file system into one of `kind` that names the folder."""
    try:
        yield
    except (OSError, RuntimeError) as error:  # h5py raises either for a full disk
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise kind(f"cannot write a dataset to {folder}: {cause}") from None


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # from a file system that cannot
            raise
    finally:
        os.close(descriptor)
