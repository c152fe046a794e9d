"""A local run's `source`: where its simulators and policies work, and import from."""

from dataclasses import dataclass
from pathlib import Path

from gymfleet.spec import names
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
        return LocalSource(beside, variables)
    folder = scratch / "source"
    folder.mkdir()
    for name, content in manifest.source_files.items():
        (folder / name).write_bytes(content)
    return LocalSource(folder, variables | {EXTRA_PATH_VARIABLE: str(beside)})
