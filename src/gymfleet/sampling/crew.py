"""What episodes and fragments both need: enough runners, their errors, and the wait for a simulator."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from gymfleet.errors import EnvError, PolicyError, UsageError
from gymfleet.leasing.fault_history import FaultHistory
from gymfleet.leasing.tasks import for_task
from gymfleet.leasing.workers import Workers, placement, require_recipe_somewhere
from gymfleet.policies.calling import PackedPolicy
from gymfleet.process.waiting import Wait
from gymfleet.sampling.input_watch import Watched
from gymfleet.sampling.pool import Runners
from gymfleet.sampling.runner import Report
from gymfleet.spec import names
from gymfleet.wire.messages import Description

_RESIZE_SECONDS = 1.0
# Where nothing replaces a worker whose simulators keep failing, this is how long they get to recover.
_UNFIT_SECONDS = 10
# While another simulator is left to try. On a busy machine a runner takes long to start there.
_STAND_IN_SECONDS = 120


@dataclass(frozen=True)
class Wishes:
    """What a sampler was asked for."""

    envs: int | None
    task: str | None
    gpus: float
    videos: int

    def require_possible(self, description: Description) -> None:
        if self.gpus and not description.gpus:
            raise PolicyError(
                "the policy asks for a GPU, and the job's workers have none; "
                f"use rendering.mode gpu, or put {names.GPU_RESOURCE} in resources.limits"
            )
        if self.videos and description.env_type in ("unity", "external"):
            raise UsageError(f"env type {description.env_type} has no render(), so no videos")
        if self.envs and description.external:
            raise UsageError("a sampler of env type external answers every worker's clients; leave out envs")


class Crew:
    def __init__(
        self,
        workers: Workers,
        wishes: Wishes,
        wait_timeout: float | None,
        history: FaultHistory,
        watched: Watched | None,
    ) -> None:
        self._workers, self._envs, self._history = workers, wishes.envs, history
        self.description = for_task(workers.description(wait_timeout), wishes.task)
        wishes.require_possible(self.description)
        each = self.description.simulators_per_replica
        if (
            wishes.gpus
            and not wishes.envs
            and (fit := self.description.gpus * int(1 / wishes.gpus + 1e-6)) < each
        ):
            idle = (
                f"with {wishes.gpus:g} of a GPU each, only {fit} of a worker's {each} simulators get a runner"
            )
            history.note_warnings({"gpus": f"{idle}; ask for less"})
        self.runners = Runners(
            placement(workers.resource, self.description.recipe_hash) | {"num_gpus": wishes.gpus},
            self.description,
            self.description.recipe_hash,
            workers.client_paths,
            wishes.task,
            watched,
            # An agent in a scene begins its next episode at once, and cannot wait for an index.
            spare=self.description.envs_per_simulator * (self.description.env_type == "unity"),
        )
        self.wait = Wait(wait_timeout, logged=True)
        self.working_since: float | None = None
        self._policy_version: int | None = None
        self._resize_at = 0.0
        self._waiting = ""

    def muster(self, version: int, policy: PackedPolicy, most: int | None = None) -> None:
        """Call it often. It brings the policy and the number of runners up to date."""
        if version != self._policy_version:
            self.runners.use(version, policy)
            self._policy_version = version
        if time.monotonic() >= self._resize_at:
            simulators = self._workers.simulators()
            if not self.runners.any_leased:
                require_recipe_somewhere(self._workers.resource, self.description.recipe_hash)
            if not self._envs:
                self._workers.ask_for_simulators(most and math.ceil(most / self.description.envs_per_simulator))
            wanted = (
                math.ceil(self._envs / self.description.envs_per_simulator)
                if self._envs
                else max(1, simulators)
            )
            self.runners.resize(min(wanted, most or wanted), simulators)
            self._resize_at = time.monotonic() + _RESIZE_SECONDS

    def begin_call(self) -> None:
        self._resize_at = 0.0
        self.wait.reset()

    def reports(self, timeout: float) -> Iterator[Report]:
        """Raises a runner's error. Faults are noted once the caller has dealt with their report."""
        for report in self.runners.reports(timeout):
            if report.error:
                raise report.error
            self._waiting = report.waiting or ""
            yield report
            self._history.note_warnings(report.warnings)
            for fault in filter(None, (*report.news, report.fault)):
                self._history.note_fault(fault)
        if self.runners.any_leased and self.working_since is None:
            self.working_since = time.monotonic()

    def check_wait(self) -> None:
        """For when there is nothing to deliver."""
        if self.runners.any_leased:
            self.wait.reset()
            return
        faults = self._history.faults
        if self._workers.local and faults and (stranded := self.runners.stranded):
            untried = stranded < self._workers.simulators()
            if self.wait.waited > (_STAND_IN_SECONDS if untried else _UNFIT_SECONDS):
                raise EnvError.of(faults[-1], "no simulator stays alive: ")
        self.wait.check(lambda: self._workers.shortage(self._waiting))
