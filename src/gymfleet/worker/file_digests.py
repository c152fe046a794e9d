"""The code, assets and settings that a worker's episodes are made from, each as a digest of its file."""

import functools
import glob
import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gymfleet.spec import names
from gymfleet.worker.source_watch import CodeFolder

MISSING = "missing"
_SYSTEM = ("/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/usr")
_PACKAGES = re.compile(r"/(site-packages|dist-packages|lib/python3[.\d]*)/")
# Engines open these in native code, where Python does not see it.
_ASSET = re.compile(
    r"\.(xml|mjcf|urdf|xacro|sdf|world|usd[acz]?|obj|mtl|stl|dae|ply|msh|glb|gltf|fbx|vtk|png|jpe?g"
    r"|ttt|wad|cfg|bin|h5|hdf5|onnx|onnx[._]data|safetensors)$",
    re.IGNORECASE,
)
# So do frameworks, with these. They count only where a policy names them, since training makes many.
_CHECKPOINT = re.compile(
    r"(\.(pt[2hl]?|ckpt|ts|jit|engine|plan|trt|tflite|pb|index|keras|gguf|msgpack|ocdbt)|^_CHECKPOINT_METADATA)$",
    re.IGNORECASE,
)
_LOG = re.compile(r"\.(log|out|txt|csv|jsonl?)$", re.IGNORECASE)
_MAX_FILES, _MAX_FOLDERS = 5000, 5000
# Of a larger file, such as a checkpoint, only that many blocks are read, evenly spread.
_BLOCKS, _BLOCK_BYTES = 1024, 2**16


@dataclass(frozen=True)
class Inputs:
    """By path, relative to the job's source if it is inside."""

    used: dict[str, str] = field(default_factory=dict)
    """What the env and the policy have imported or read."""
    nearby: dict[str, str] = field(default_factory=dict)
    """What they may use without that showing."""

    def joined(self, other: "Inputs") -> "Inputs":
        return Inputs(self.used | other.used, self.nearby | other.nearby)


def is_installed(path: str) -> bool:
    """Whether it belongs to the system or to a package, rather than to the user."""
    if _PACKAGES.search(path) or Path(path).is_relative_to(Path(__file__).parents[1]):
        return True
    in_source = os.getcwd() != "/" and Path(path).is_relative_to(os.getcwd())
    return not in_source and any(map(Path(path).is_relative_to, _SYSTEM))


def digests_of_used(paths: Iterable[str], scratch: Path) -> dict[str, str]:
    """Without what is installed, and the temporary files in a worker's `scratch`."""
    launched = os.environ.get(names.LAUNCHED_ENV_VARIABLE)  # `digests_nearby` has that
    own = (Path(path) for path in paths if not is_installed(path) and path != launched)
    return _digests(p for p in own if p.is_relative_to(Path.cwd()) or not p.is_relative_to(scratch))


def digests_nearby(of_env: Sequence[str], of_policy: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    """Of the source's code and assets, of what is at paths that texts name, and of the `known` files."""
    source, policy_places = Path.cwd(), _places(of_policy)
    found = itertools.chain(
        CodeFolder(source)._code(),
        *(_checkpoints_at(place) for place in policy_places if place != source),
        *(_files_at(place, _ASSET) for place in (source, *_places(of_env), *policy_places)),
    )
    launched = os.environ.get(names.LAUNCHED_DIGEST_VARIABLE)
    given = {"the env that launch was given": launched} if launched else {}
    return _digests(itertools.islice(found, _MAX_FILES)) | digests_of_known(known) | given


def digests_of_known(paths: Sequence[str]) -> dict[str, str]:
    """Of files that earlier episodes were made from, by the same paths."""
    return {path: _digest(Path(path)) for path in paths}


def weights_beside(path: Path) -> list[Path]:
    """The files in which ONNX keeps the weights of a large graph."""
    return sorted(path.parent.glob(f"{glob.escape(path.name)}[._]data"))


def _places(texts: Sequence[str]) -> list[Path]:
    return [Path(text).absolute() for text in texts if text.strip("/") and os.path.exists(text)]


def _checkpoints_at(place: Path) -> Iterable[Path]:
    """A file that is named itself counts whatever its format."""
    return [place] if place.is_file() and not _LOG.search(place.name) else _files_at(place, _CHECKPOINT)


def _files_at(place: Path, kind: re.Pattern[str]) -> Iterator[Path]:
    if place.is_file() and kind.search(place.name):
        yield from (place, *weights_beside(place))
    for folder, inner, files in itertools.islice(os.walk(place), _MAX_FOLDERS):
        # A run's output, or a virtual environment.
        is_foreign = names.JOB_FILE in files or "pyvenv.cfg" in files or "conda-meta" in inner
        if is_foreign and folder != str(place):
            inner.clear()
            continue
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(files) if kind.search(name))


def _digests(paths: Iterable[Path]) -> dict[str, str]:
    source = Path.cwd()
    return {str(p.relative_to(source) if p.is_relative_to(source) else p): _digest(p) for p in paths}


def _digest(path: Path) -> str:
    try:
        facts = path.stat()
        return _digest_of_version(path, facts.st_size, facts.st_ctime_ns) if path.is_file() else MISSING
    except OSError:
        return MISSING


@functools.lru_cache(maxsize=4 * _MAX_FILES)
def _digest_of_version(path: Path, size: int, _changed_at: int) -> str:
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for start in range(0, size, max(_BLOCK_BYTES, size // _BLOCKS)):
            digest.update(os.pread(file.fileno(), _BLOCK_BYTES, start))
    return digest.hexdigest()[:16]
