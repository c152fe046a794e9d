"""What a job's pods tell the operator. Fields are only ever added: images and operator upgrade apart."""

from pydantic import Field

from gymfleet.spec.status import FaultBrief, StatusModel, Summary

# Kubernetes keeps this much of a termination message.
MAX_REPORT_BYTES = 4096


class FaultTally(StatusModel):
    # Changes when the process restarts, and its counts with it.
    log: str = Field(default="", max_length=32)
    counts: dict[str, int] = Field(default_factory=dict, max_length=16)
    latest: list[FaultBrief] = Field(default_factory=list)


class SimulatorReport(StatusModel):
    state: str
    memory_bytes: int = 0
    episodes: int = 0
    steps: int = 0
    steps_per_second: float = 0
    faults: int = 0
    recycled: int = 0


class WorkerReport(StatusModel):
    ready: bool
    reason: str = ""
    message: str = ""
    # The manifest is to blame, so another pod would do no better.
    mistake: bool = False
    simulators: list[SimulatorReport] = Field(default_factory=list)
    faults: FaultTally = FaultTally()


class DriverReport(StatusModel):
    summary: Summary = Summary()
    error: str | None = None
    # Those that no agent saw.
    faults: FaultTally = FaultTally()

    def fitted_json(self) -> str:
        """Short enough for a termination message, which would otherwise be cut where it cannot be read."""
        warnings = [warning[:200] for warning in self.summary.warnings]
        while True:
            summary = self.summary.model_copy(update={"warnings": warnings})
            faults = self.faults.model_copy(update={"latest": []})
            error = self.error and self.error[:500]
            text = DriverReport(summary=summary, error=error, faults=faults).model_dump_json()
            if len(text.encode()) <= MAX_REPORT_BYTES or not warnings:
                return text
            warnings.pop()
