"""When a job is over: its driver's result, its deadline, and its time to live."""

from datetime import datetime

from gymfleet.spec import names
from gymfleet.spec.model import Spec
from gymfleet.spec.reports import DriverReport
from gymfleet.spec.status import Status, Summary
from gymfleet_operator.manifests.metadata import settings_field
from gymfleet_operator.objects import Pod, describe_exit, true_conditions
from gymfleet_operator.observing.state import Observed, final_report

DEADLINE_EXCEEDED = "DeadlineExceeded"


def seconds_left(spec: Spec, status: Status, now: datetime) -> float | None:
    """Seconds to the job's deadline or, once it has ended, to its deletion. None if there is no limit."""
    if status.finished:
        since, limit = status.completion_time, spec.ttl_seconds_after_finished
    elif spec.suspend:
        return None
    else:
        since, limit = status.start_time, spec.active_deadline_seconds
    if since is None or limit is None:
        return None
    return max(0.0, limit - (now - datetime.fromisoformat(since)).total_seconds())


def has_expired(seen: Observed) -> bool:
    """Whether the job has outlived `ttlSecondsAfterFinished`, and its driver has stopped."""
    over = seen.previous.finished and seconds_left(seen.job.spec, seen.previous, seen.now) == 0
    return over and not seen.driver_is_running


def is_last_driver(driver: Pod) -> bool:
    """Whether this driver ended for good. After any other end, the Job starts another, which resumes."""
    return driver.main_state.get("terminated", {}).get("exitCode") in (0, names.DRIVER_GAVE_UP)


def driver_result(seen: Observed) -> DriverReport | None:
    """The result of the job's work, or None until it has ended. The driver's sidecars do not count."""
    drivers = sorted(seen.with_role("driver"), key=lambda pod: pod.created)
    for pod in filter(is_last_driver, drivers):
        if seen.job.spec.driver:
            return DriverReport()
        report = final_report(pod)
        if report:
            return report
    # A Job that is being deleted may count its stopped driver as a failure.
    if not seen.live_driver_job:
        return None
    holding = true_conditions(seen.live_driver_job)
    if "Failed" in holding:
        how = _how_it_ended(drivers[-1], seen) if drivers else ""
        if how and seen.job.spec.driver and not seen.job.spec.backoff_limit:
            return DriverReport(error=f"the driver {how}")
        cause = f"; the last one {how}" if how else ""
        return DriverReport(error=f"the driver failed more often than spec.backoffLimit allows{cause}")
    if "Complete" not in holding:
        return None
    collect = seen.job.spec.collect
    if not collect:
        return DriverReport()
    lost = "the driver's pod was removed before its final summary was read"
    summary = seen.previous.collect or Summary()
    left_out = summary.failed_episodes if collect.keep == "all" else 0
    final = {"episodes": collect.episodes - left_out, "warnings": [*summary.warnings, lost]}
    return DriverReport(summary=summary.model_copy(update=final))


def _how_it_ended(driver: Pod, seen: Observed) -> str:
    report, terminated = final_report(driver), driver.main_state.get("terminated")
    if seen.job.spec.built_in_work and report and report.error:
        return f"said: {report.error}"
    if terminated:
        return describe_exit(terminated, settings_field("driver", seen.job.spec))
    return f"never started: {driver.status.get('message') or driver.status.get('reason')}"
