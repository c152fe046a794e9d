"""Gives a loader the path of a checkpoint, and makes sure that it has read the weights that the run means."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from gymfleet.errors import PolicyError
from gymfleet.policies.checkpoints.pattern import Checkpoint, Pattern
from gymfleet.policies.checkpoints.trees import DiskTree
from gymfleet.process.scratch import node_scratch
from gymfleet.spec.names import AGENT_SOCKET_VARIABLE
from gymfleet.storage.disk import Disk
from gymfleet.storage.store import Stamp, explained
from gymfleet.worker.file_digests import Source

# The pattern of the checkpoint that this process has loaded, until another policy takes its place.
_patterns: set[Pattern] = set()


def with_digests(checkpoint: Checkpoint) -> Checkpoint | None:
    """The checkpoint with a digest of each file, or None if a file has changed or gone since the look."""
    store = checkpoint.pattern.store
    if not isinstance(store, Disk):
        return replace(
            checkpoint, digests={name: f"{it.mark}:{it.size}" for name, it in checkpoint.stamps.items()}
        )
    digests = _digests(store.path, checkpoint)
    is_steady = _stamps(store.path, checkpoint) == checkpoint.stamps
    return replace(checkpoint, digests=digests) if is_steady else None


def read_files(checkpoint: Checkpoint) -> dict[str, bytes]:
    """The files of a checkpoint on this machine's disk, to be sent to workers that lack that disk."""
    with fetched(checkpoint, {}) as top, explained(checkpoint.label, PolicyError, "read"):
        return {name: (top / name).read_bytes() for name in checkpoint.stamps}


@contextlib.contextmanager
def fetched(checkpoint: Checkpoint, sent: Mapping[str, bytes]) -> Iterator[Path]:
    """Yield a folder that has the checkpoint's files. Raise PolicyError if they change inside the block."""
    _patterns.add(checkpoint.pattern)
    store = checkpoint.pattern.store
    if sent or not isinstance(store, Disk):
        with explained(checkpoint.label, PolicyError, "read"):
            copy = _copy(checkpoint, sent)
        yield copy
        return
    top = store.path.absolute()
    stamps = _stamps(top, checkpoint)
    if stamps.keys() != checkpoint.stamps.keys():
        raise PolicyError(f"{checkpoint.label} has been deleted, or is not where the policy loads, in {top}")
    # Another pod's copy of a file has other times.
    if stamps != checkpoint.stamps and _digests(top, checkpoint) != checkpoint.digests:
        raise _overwritten(checkpoint)
    try:
        yield top
    finally:
        if _stamps(top, checkpoint) != stamps:
            raise _overwritten(checkpoint)


def forget_fetched() -> None:
    _patterns.clear()


def is_the_trainers(path: str, source: Path) -> bool:
    """Whether a file or a folder's listing that this process has read is one that a trainer may change."""
    return not path.endswith(".py") and any(path.endswith("/") or it.covers(path, source) for it in _patterns)


def _overwritten(checkpoint: Checkpoint) -> PolicyError:
    return PolicyError(f"{checkpoint.label} was overwritten or deleted while it was being scored")


def _stamps(top: Path, checkpoint: Checkpoint) -> dict[str, Stamp]:
    tree = DiskTree(top)
    return {file: stamp for name in checkpoint.stamps for file, stamp in tree.files(name).items()}


def _digests(top: Path, checkpoint: Checkpoint) -> dict[str, str]:
    source = Source(top)
    return {name: seen.digest for name in checkpoint.stamps if (seen := source.read(name))}


def _copy(checkpoint: Checkpoint, sent: Mapping[str, bytes]) -> Path:
    """Write the files into the scratch folder, which goes with the worker even if this process is killed."""
    parent = node_scratch() if AGENT_SOCKET_VARIABLE in os.environ else Path(tempfile.gettempdir())
    for earlier in parent.glob("checkpoint-of-*"):
        owner = earlier.name.rpartition("-")[2]
        if owner == str(os.getpid()) or not os.path.exists(f"/proc/{owner}"):
            shutil.rmtree(earlier, ignore_errors=True)
    copy = parent / f"checkpoint-of-{os.getpid()}"
    copy.mkdir(mode=0o700)
    for name in checkpoint.stamps:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        if sent:
            (copy / name).write_bytes(sent[name])
        elif checkpoint.pattern.store.download(name, copy / name) != checkpoint.stamps[name]:  # type: ignore[attr-defined]
            raise _overwritten(checkpoint)
    return copy
