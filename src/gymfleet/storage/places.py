"""From what a user calls a folder to its store, and copying between stores."""

import contextlib
import os
import re
from collections.abc import Collection
from pathlib import Path

from gymfleet.errors import FleetError, UsageError
from gymfleet.process.signals import checkpoint
from gymfleet.spec import names, patterns
from gymfleet.storage.disk import Disk
from gymfleet.storage.store import DRAFT_SUFFIX, Store, explained

_COPYING_ORDER = (".json", ("main_data.hdf5", ".jsonl"), "")
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
# What pathlib makes of a URL.
_URL_AS_PATH = re.compile(r"^(s3|gs):/(?!/)")


def store_at(place: str | os.PathLike[str], endpoint: str | None = None) -> Store:
    """The store at a path or a bucket's URL. `endpoint` counts only if the environment names none."""
    text = _URL_AS_PATH.sub(r"\1://", os.fspath(place))
    if not _URL.match(text):
        return Disk(Path(os.path.expanduser(text)))
    if not re.fullmatch(patterns.BUCKET_URL, text):
        raise UsageError(f"{text!r:.80} must be a path, or {patterns.MEANING[patterns.BUCKET_URL]}")
    endpoint = os.environ.get(names.ENDPOINT_VARIABLE) or endpoint
    if endpoint and text.startswith("s3:") and not re.fullmatch(patterns.HTTP_URL, endpoint):
        meaning = patterns.MEANING[patterns.HTTP_URL]
        raise UsageError(f"{names.ENDPOINT_VARIABLE} must be {meaning}, not {endpoint!r:.80}")
    from gymfleet.storage.bucket import Bucket  # late, since few runs need its library

    return Bucket(text.rstrip("/"), endpoint)


def is_result(name: str, left_out: Collection[str] = ()) -> bool:
    """Whether a file of a run is worth copying. `left_out` names folders."""
    return not (name.endswith(DRAFT_SUFFIX) or name == names.OWNER_FILE or name.partition("/")[0] in left_out)


def copy_results(source: Store, target: Store, left_out: Collection[str] = ()) -> None:
    """Copy a run's files, or raise FleetError. Lists go first, so a running job's copy has all they name."""
    copied: set[str] = set()
    with explained(source, FleetError, "read"):
        for ending in _COPYING_ORDER:
            for name in [name for name in source.sizes() if name.endswith(ending) and name not in copied]:
                checkpoint()
                copied.add(name)
                if is_result(name, left_out):
                    _copy(source, target, name)


def copy_files(source: Store, target: Store) -> int:
    """Copies every file, and returns how many. Raises FleetError."""
    with explained(source, FleetError, "read"):
        files = source.sizes()
        for name in files:
            checkpoint()
            _copy(source, target, name)
    return len(files)


def _copy(source: Store, target: Store, name: str) -> None:
    gone = contextlib.suppress(FileNotFoundError)  # a run deletes what no longer waits
    with gone, source.local_copy(name) as path, path.open("rb") as file, explained(target, FleetError):
        target.copy_in(name, file)


def require_empty(target: Store) -> None:
    """Raises UsageError unless a copy can go there."""
    with explained(target, UsageError):
        target.impatient().require_writable()
        if target.entries():
            raise UsageError(
                f"{target} is not empty, and gymfleet never overwrites data; choose a new folder"
            )
