"""The source that a worker started with, and whether that has changed."""

import os
import threading
from pathlib import Path

from gymfleet.spec import names
from gymfleet.spec.model import Spec
from gymfleet.worker.code_hash import CodeFolder, copy_config_map

_LOOK_SECONDS = 10


class WorkerSource:
    """In a pod with a ConfigMap, this moves the process into its own copy."""

    def __init__(self, spec: Spec, scratch: Path) -> None:
        self._watched: CodeFolder | None = None
        self.newer: str | None = None
        mount = Path(names.SOURCE_MOUNT)
        if names.SOURCE_HASH_VARIABLE in os.environ:
            self.hash = os.environ[names.SOURCE_HASH_VARIABLE] or None
        elif spec.upload:
            self.hash = spec.upload.digest[:16]
        elif spec.source and spec.source.config_map and Path.cwd() == mount:
            self.hash = copy_config_map(mount, scratch / "source")
            os.chdir(scratch / "source")
        else:
            folder = CodeFolder(Path.cwd())
            self.hash = folder.hash()
            # The operator can read a ConfigMap itself, but not a claim.
            self._watched = folder if spec.source and spec.source.claim_name else None

    def watch(self, stopping: threading.Event) -> None:
        while self._watched and not stopping.wait(_LOOK_SECONDS):
            if (now := self._watched.hash()) != self.hash or self.newer:
                self.newer = now
