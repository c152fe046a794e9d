"""What a job's pods tell the operator. Fields are only ever added: images and operator upgrade apart."""

from gymfleet.spec.status import StatusModel, Summary

# Kubernetes keeps this much of a termination message.
MAX_REPORT_BYTES = 4096


class WorkerReport(StatusModel):
    ready: bool
    reason: str = ""
    message: str = ""


class DriverReport(StatusModel):
    summary: Summary = Summary()
    error: str | None = None

    def fitted_json(self) -> str:
        """Short enough for a termination message, which would otherwise be cut where it cannot be read."""
        warnings = [warning[:200] for warning in self.summary.warnings]
        while True:
            summary = self.summary.model_copy(update={"warnings": warnings})
            text = DriverReport(summary=summary, error=self.error and self.error[:500]).model_dump_json()
            if len(text.encode()) <= MAX_REPORT_BYTES or not warnings:
                return text
            warnings.pop()
