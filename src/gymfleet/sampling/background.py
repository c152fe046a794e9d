"""Simulators that call in need actions also while nobody takes episodes, so a thread works their pool."""

import threading
from collections.abc import Callable
from typing import Any

from gymfleet.errors import FleetError, UsageError
from gymfleet.raycompat.shared import is_connected
from gymfleet.sampling.episode_plan import EpisodePlan
from gymfleet.sampling.gateway_plan import GatewayPlan
from gymfleet.sampling.orders import Report
from gymfleet.sampling.plan import Plan
from gymfleet.sampling.pool import REPORT_SECONDS, RunnerPool

_UPDATE_SECONDS, _CLOSE_SECONDS = 60.0, 5.0
_MAX_FAULTS_KEPT = 100


class BackgroundPool:
    """Works a RunnerPool in a thread, and offers its `begin`, `work` and `close` to the user's thread."""

    def __init__(self, pool: RunnerPool, job_seed: int) -> None:
        self._pool, self._plan = pool, GatewayPlan(job_seed)
        self._changed, self._closing = threading.Condition(), threading.Event()
        # The faults, the warnings and the first error that the user has not had yet.
        self._unseen = Report()
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def begin(self, plan: Plan[Any]) -> Plan[Any]:
        """Returns the plan that delivers arriving episodes under the indices of the given one."""
        if not isinstance(plan, EpisodePlan):
            raise UsageError("env type external delivers whole episodes; use episodes()")
        self._plan.ask_for(plan.indices)
        return self._plan

    def work(self, plan: Plan[Any], on_report: Callable[[Report], None], seconds: float) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: plan.ready or self._unseen.error or self._failure, seconds)
            unseen, self._unseen, ready = self._unseen, Report(), plan.ready
        on_report(unseen)
        if self._failure:
            raise self._failure
        return ready

    def await_version(self, version: int) -> None:
        """Returns once every gateway that is being served has that version of the policy."""
        with self._changed:
            self._changed.wait_for(lambda: self._pool.all_use(version), _UPDATE_SECONDS)

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_CLOSE_SECONDS)
        self._pool.close(self._plan.last_order(), _CLOSE_SECONDS)

    def _run(self) -> None:
        try:
            # A call to Ray after its shutdown would start a new cluster.
            while not self._closing.is_set() and is_connected():
                self._pool.send_orders(self._plan)
                self._pool.await_report(REPORT_SECONDS)
                with self._changed:
                    for report in self._pool.take_reports(self._plan):
                        self._keep(report)
                    self._changed.notify_all()
            raise FleetError("this sampler's connection to Ray has ended")
        except Exception as error:
            self._failure = error

    def _keep(self, report: Report) -> None:
        unseen = self._unseen
        unseen.earlier_faults = (unseen.earlier_faults + report.faults)[-_MAX_FAULTS_KEPT:]
        unseen.warnings |= report.warnings
        unseen.error = unseen.error or report.error
