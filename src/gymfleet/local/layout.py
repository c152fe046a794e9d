"""Where a local run keeps things inside its scratch folder."""

from dataclasses import dataclass
from pathlib import Path

from gymfleet.spec import names


@dataclass(frozen=True)
class Layout:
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
