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
