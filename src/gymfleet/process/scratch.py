"""A private folder for sockets and Ray's files."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# A socket's path holds 107 bytes, and what we and Ray add below this takes about 95.
_LONGEST_PARENT = 10


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields a new folder with a short path, and removes it afterwards."""
    parent = tempfile.gettempdir()
    folder = tempfile.mkdtemp(prefix="gymfleet-", dir=parent if len(parent) <= _LONGEST_PARENT else "/tmp")
    try:
        yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
