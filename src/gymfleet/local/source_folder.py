"""A local run's `source`: where its simulators and policies work, and import from."""

from dataclasses import dataclass
from pathlib import Path

from gymfleet.runtime.code_hash import CodeFolder
from gymfleet.spec import names
from gymfleet.spec.config_map import hash_of
from gymfleet.spec.load import Manifest
from gymfleet.wire.lookup import EXTRA_PATH_VARIABLE


@dataclass(frozen=True)
class LocalSource:
    folder: Path
    variables: dict[str, str]


def local_source(manifest: Manifest, scratch: Path) -> LocalSource:
    """The files of a ConfigMap in the manifest are written below `scratch`."""
    beside = manifest.path.parent.absolute()
    variables = {names.MANIFEST_VARIABLE: str(manifest.path.absolute())}
    if manifest.source_files is None:
        return LocalSource(beside, variables | {names.SOURCE_HASH_VARIABLE: CodeFolder(beside).hash() or ""})
    folder = scratch / "source"
    folder.mkdir()
    for name, content in manifest.source_files.items():
        (folder / name).write_bytes(content)
        (folder / name).chmod(0o755)  # as in a pod, where a file may be a program
    variables[names.SOURCE_HASH_VARIABLE] = hash_of(manifest.source_files.items())
    return LocalSource(folder, variables | {EXTRA_PATH_VARIABLE: str(beside)})
