"""Signs that a checkpoint has not been written to its end."""

import contextlib
import glob
import json
import os
import stat
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

from gymfleet.policies.checkpoints.pattern import DRAFT, Checkpoint
from gymfleet.storage.disk import Disk

_LONGEST_HEADER = 10**8
_OLD_TORCH = b"\x80\x02\x8a"


def why_not_whole(checkpoint: Checkpoint) -> str | None:
    """Name a file that is open for writing or cut short. A bucket shows a file only once it is whole."""
    store = checkpoint.pattern.store
    if not isinstance(store, Disk):
        return None
    for name, stamp in checkpoint.stamps.items():
        path, label = store.path / name, checkpoint.pattern.folder + name
        if not stamp.size and (name == checkpoint.name or path.suffix in _ENDS_WELL):
            return f"{label} is empty"
        with contextlib.suppress(OSError), path.open("rb") as file:  # loading reports such an error
            if path.suffix in _ENDS_WELL and not _ENDS_WELL[path.suffix](file, stamp.size):
                return f"{label} is cut short"
    being_written = _open_for_writing()
    for name in checkpoint.stamps:
        if os.path.realpath(store.path / name) in being_written:
            return f"{checkpoint.pattern.folder}{name} is still open for writing"
    return None


def awaits_more_files(checkpoint: Checkpoint, before: Checkpoint | None) -> bool:
    """Whether a draft, the link `last`, or the checkpoint before it suggests that files are yet to come."""
    if before and len(checkpoint.stamps) < len(before.stamps):
        return True
    if checkpoint.is_folder and any(DRAFT.search(Path(name).name) for name in checkpoint.stamps):
        return True
    store = checkpoint.pattern.store
    if not (isinstance(store, Disk) and checkpoint.is_folder):
        return False
    # LeRobot moves the link once it has saved everything.
    last = store.path / "last"
    return last.is_symlink() and last.resolve() != (store.path / checkpoint.name.partition("/")[0]).resolve()


def shows_its_end(checkpoint: Checkpoint) -> bool:
    """Whether it is a file whose format tells when it is whole."""
    return not checkpoint.is_folder and Path(checkpoint.name).suffix in _ENDS_WELL


def _open_for_writing() -> set[str]:
    """The files that this user's processes on this machine are writing."""
    paths = set()
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if os.lstat(link).st_mode & stat.S_IWUSR:
                paths.add(os.readlink(link))
    return paths


def _archive_ends(file: IO[bytes], size: int) -> bool:
    """torch saves an archive too. The end of an archive inside another is not the outer one's."""
    if not b"PK\x03\x04".startswith(file.read(4)):
        return True
    try:
        with zipfile.ZipFile(file) as archive:
            return min((it.header_offset for it in archive.infolist()), default=0) == 0
    except zipfile.BadZipFile:
        return False


def _safetensors_ends(file: IO[bytes], size: int) -> bool:
    length = int.from_bytes(file.read(8), "little")
    if size < 8 + length or length > _LONGEST_HEADER:
        return False
    with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
        tensors = (it for key, it in json.loads(file.read(length)).items() if key != "__metadata__")
        return bool(size >= 8 + length + max(it["data_offsets"][1] for it in tensors))
    return True


def _onnx_ends(file: IO[bytes], size: int) -> bool:
    """A protobuf is a row of fields. Each has a key, a number, and for some keys that many bytes."""

    def number() -> int:
        value = shift = 0
        while byte := file.read(1):
            value |= (byte[0] & 0x7F) << shift
            shift += 7
            if byte[0] < 0x80:
                return value
        return size + 1

    position = 0
    while position < size:
        file.seek(position)
        key, value = number(), number()
        position = file.tell() + (value if key & 7 == 2 else 0)
    return position == size


def _ends_with(starts: bytes, ends: bytes) -> Callable[[IO[bytes], int], bool]:
    def check(file: IO[bytes], size: int) -> bool:
        if file.read(1) not in starts:
            return True
        file.seek(max(0, size - 64))
        return file.read().rstrip()[-1:] in ends

    return check


def _pickle_ends(file: IO[bytes], size: int) -> bool:
    """Under this ending, torch saves its archive, or its older format, in which raw numbers come last."""
    start = file.read(3)
    file.seek(0)
    if start == _OLD_TORCH:
        return True
    return (_archive_ends if start.startswith(b"P") else _ends_with(b"\x80", b"."))(file, size)


# A file that does not begin as its name suggests passes, and is left to its loader.
_ENDS_WELL: dict[str, Callable[[IO[bytes], int], bool]] = {
    **dict.fromkeys((".zip", ".pt", ".pth", ".ckpt", ".bin", ".npz", ".keras"), _archive_ends),
    ".safetensors": _safetensors_ends,
    ".onnx": _onnx_ends,
    ".json": _ends_with(b"{[", b"}]"),
    ".pkl": _pickle_ends,
}
