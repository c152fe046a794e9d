"""A private folder for sockets and Ray's files."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gymfleet.spec import names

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


def node_scratch() -> Path:
    """The scratch folder of the worker or the pod that this actor runs in."""
    agent = os.environ.get(names.AGENT_SOCKET_VARIABLE)
    return Path(agent).parent if agent else Path(names.POD_SCRATCH)
