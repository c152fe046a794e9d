"""Whether a job's work has ended, and how. It goes by the driver's own container, not by its sidecars."""

from gymfleet.spec import names
from gymfleet.spec.reports import DriverReport
from gymfleet.spec.status import Summary
from gymfleet_operator.api import Object
from gymfleet_operator.observe import Observed, last_words
from gymfleet_operator.obstacles import death, settings_field
from gymfleet_operator.pods import Pod


def is_final(driver: Pod) -> bool:
    """After any other end, the Job starts another driver, which resumes."""
    return driver.main_state.get("terminated", {}).get("exitCode") in (0, names.DRIVER_GAVE_UP)


def holding_conditions(driver_job: Object) -> set[str]:
    return {c["type"] for c in driver_job.get("status", {}).get("conditions", ()) if c["status"] == "True"}


def ending_of(seen: Observed) -> DriverReport | None:
    drivers = sorted(seen.with_role("driver"), key=lambda pod: pod.created)
    for pod in filter(is_final, drivers):
        if seen.job.spec.driver:
            return DriverReport()
        if report := last_words(pod):
            return report
    # A Job that is being deleted may count its stopped driver as a failure.
    if not seen.live_driver_job:
        return None
    holding = holding_conditions(seen.live_driver_job)
    if "Failed" in holding:
        how = _how_it_ended(drivers[-1], seen) if drivers else ""
        if how and seen.job.spec.driver and not seen.job.spec.backoff_limit:
            return DriverReport(error=f"the driver {how}")
        cause = how and f"; the last one {how}"
        return DriverReport(error=f"the driver failed more often than spec.backoffLimit allows{cause}")
    if "Complete" in holding and seen.job.spec.driver:
        return DriverReport()
    if "Complete" in holding:
        lost = "the driver's pod was removed before its final summary was read"
        summary = seen.previous.collect or Summary()
        assert seen.job.spec.collect
        final = {"episodes": seen.job.spec.collect.episodes, "warnings": [*summary.warnings, lost]}
        return DriverReport(summary=summary.model_copy(update=final))
    return None


def _how_it_ended(driver: Pod, seen: Observed) -> str:
    if seen.job.spec.collect and (report := last_words(driver)) and report.error:
        return f"said: {report.error}"
    if terminated := driver.main_state.get("terminated"):
        return death(terminated, settings_field("driver", seen.job.spec))
    return f"never started: {driver.status.get('message') or driver.status.get('reason')}"
