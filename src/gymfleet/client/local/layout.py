"""Where a local run keeps things, and where its simulators and policies work and import from."""

from dataclasses import dataclass
from pathlib import Path

from gymfleet.simulator.lookup import EXTRA_PATH_VARIABLE
from gymfleet.spec import names
from gymfleet.spec.config_map import hash_of
from gymfleet.spec.load import Manifest
from gymfleet.worker.source_watch import CodeFolder


@dataclass(frozen=True)
class Layout:
    """The paths inside a local run's scratch folder."""

    root: Path

    @property
    def log(self) -> Path:
        return self.root / "log"

    @property
    def head_started(self) -> Path:
        return self.root / names.RAY_STARTED_FILE

    def worker(self, number: int) -> Path:
        return self.root / str(number)

    def agent_socket(self, number: int) -> Path:
        return self.worker(number) / names.AGENT_SOCKET_FILE


@dataclass(frozen=True)
class LocalSource:
    """The working directory of a local run, and the variables that describe it."""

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
