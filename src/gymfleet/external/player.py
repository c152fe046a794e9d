"""Simulators that call in need actions also while nobody takes episodes, so a thread works their pool."""

import threading
from typing import Any

import ray

from gymfleet.episodes.episode import Episode
from gymfleet.episodes.seeds import episode_seed
from gymfleet.errors import FleetError, UsageError
from gymfleet.external.plan import GatewayPlan
from gymfleet.external.runner import GatewayRunner
from gymfleet.policies.packing import PackedPolicy
from gymfleet.raycompat import shared
from gymfleet.sampling.episode_plan import EpisodePlan
from gymfleet.sampling.orders import Report
from gymfleet.sampling.plan import Plan
from gymfleet.sampling.pool import REPORT_SECONDS, RunnerPool
from gymfleet.spec.capabilities import capabilities_of
from gymfleet.wire.messages import Description

_UPDATE_SECONDS, _CLOSE_SECONDS = 60.0, 5.0
_MAX_FAULTS_KEPT = 100


def player_class(description: Description) -> type[RunnerPool]:
    """The kind of player that the job's env type needs."""
    return GatewayPool if capabilities_of(description.env_type).calls_in else RunnerPool


class GatewayPool(RunnerPool):
    """Answers the gateways' clients from a thread, from the moment that it is made."""

    _runner_type = GatewayRunner

    @property
    def arrived(self) -> int:
        """How many episodes can be taken without waiting."""
        return self._arrivals.arrived

    def _start(self) -> None:
        if self._options.envs:
            raise UsageError("a sampler of env type external answers every worker's clients; leave out envs")
        if self._options.chunk or self._options.server:
            raise UsageError("simulators that call in ask for one action at a time, so no chunk or server")
        self._watched = None  # a gateway's runners report no inputs
        super()._start()
        self._arrivals = GatewayPlan()
        self._changed, self._closing = threading.Condition(), threading.Event()
        # The faults, the warnings and the first error that the user has not had yet.
        self._unseen = Report()
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _begin(self, plan: Plan[Any]) -> None:
        if not isinstance(plan, EpisodePlan):
            raise UsageError("env type external delivers whole episodes; use episodes()")

    def _next(self, plan: Plan[Any], seconds: float) -> Any:
        """Returns the next episode that has arrived. `plan` only supplies its index."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._arrivals.ready or self._unseen.error or self._failure, seconds
            )
            unseen, self._unseen = self._unseen, Report()
            ready = self._arrivals.ready
        self._tell_user(unseen)
        if self._failure:
            raise self._failure
        if not ready:
            return None
        index = plan.next_index
        plan.next_index += 1
        seed = episode_seed(self._description.seed, index)
        return Episode.from_bytes(self._arrivals.take(), index=index, seed=seed)

    def update(self, version: int, policy: PackedPolicy) -> None:
        """Returns once every gateway that is being served has that version of the policy."""
        super().update(version, policy)
        with self._changed:
            self._changed.wait_for(
                lambda: all(runner.version == version for runner in self._runners if runner.leased),
                _UPDATE_SECONDS,
            )

    def _release(self) -> None:
        """First tells the gateways what has been delivered, so that the next sampler gets only the rest."""
        self._closing.set()
        self._thread.join(_CLOSE_SECONDS)
        if shared.is_current(self._generation) and ray.is_initialized():
            with shared.unless_lost(self._generation):
                order = self._arrivals.last_order()
                if calls := [self._send(runner, order) for runner in self._runners if runner.leased]:
                    ray.wait(calls, num_returns=len(calls), timeout=_CLOSE_SECONDS)
        super()._release()

    def _ask_for_simulators(self, episodes: int | None) -> None:
        """Asks for none, since more gateways would not bring more episodes."""

    def _run(self) -> None:
        try:
            # A call to Ray after its shutdown would start a new cluster.
            while not self._closing.is_set() and shared.is_connected():
                self._send_orders(self._arrivals)
                self._await_report(REPORT_SECONDS)
                with self._changed:
                    for report in self._take_reports(self._arrivals):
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
