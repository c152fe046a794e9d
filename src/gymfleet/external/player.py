"""Simulators that call in need actions also while nobody takes episodes, so a thread works their pool."""

import threading
from typing import Any

from gymfleet.errors import FleetError, UsageError
from gymfleet.leasing.fault_history import FaultHistory
from gymfleet.leasing.workers import Workers
from gymfleet.policies.input_watch import WatchedPaths
from gymfleet.policies.packing import PackedPolicy
from gymfleet.raycompat.shared import is_connected
from gymfleet.sampling.episode_plan import EpisodePlan
from gymfleet.sampling.gateway_plan import GatewayPlan
from gymfleet.sampling.options import SamplerOptions
from gymfleet.sampling.orders import Report
from gymfleet.sampling.plan import Plan
from gymfleet.sampling.player import Player
from gymfleet.sampling.pool import REPORT_SECONDS, StoreFile
from gymfleet.spec.capabilities import capabilities_of
from gymfleet.wire.messages import Description

_UPDATE_SECONDS, _CLOSE_SECONDS = 60.0, 5.0
_MAX_FAULTS_KEPT = 100


def open_player(
    workers: Workers,
    description: Description,
    policy: PackedPolicy,
    options: SamplerOptions,
    history: FaultHistory,
    watched: WatchedPaths | None = None,
    store_file: StoreFile | None = None,
    version: int = 0,
) -> Player:
    """Returns the kind of player that the job's env type needs."""
    if capabilities_of(description.env_type).calls_in:
        return GatewayPlayer(workers, description, policy, options, history, version)
    return Player(workers, description, policy, options, history, watched, store_file, version)


class GatewayPlayer(Player):
    """Answers the gateways' clients from a thread, from the moment that it is made."""

    def __init__(
        self,
        workers: Workers,
        description: Description,
        policy: PackedPolicy,
        options: SamplerOptions,
        history: FaultHistory,
        version: int,
    ) -> None:
        super().__init__(workers, description, policy, options, history, version=version)
        self._plan = GatewayPlan(description.seed)
        self._changed, self._closing = threading.Condition(), threading.Event()
        # The faults, the warnings and the first error that the user has not had yet.
        self._unseen = Report()
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def begin(self, plan: Plan[Any]) -> Plan[Any]:
        """Returns the plan that delivers arriving episodes under the indices of the given one."""
        if isinstance(plan, EpisodePlan):
            self._plan.ask_for(plan.indices)
        elif plan is not self._plan:
            raise UsageError("env type external delivers whole episodes; use episodes()")
        return self._plan

    def _work(self, plan: Plan[Any], seconds: float) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: plan.ready or self._unseen.error or self._failure, seconds)
            unseen, self._unseen, ready = self._unseen, Report(), plan.ready
        self._note(unseen)
        if self._failure:
            raise self._failure
        return ready

    def update(self, version: int, policy: PackedPolicy) -> None:
        """Returns once every gateway that is being served has that version of the policy."""
        super().update(version, policy)
        with self._changed:
            self._changed.wait_for(lambda: self._pool.all_use(version), _UPDATE_SECONDS)

    def close(self) -> None:
        self._closed = True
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
