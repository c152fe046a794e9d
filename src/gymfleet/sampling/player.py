"""One policy on its runners. A sampler and a run both play their plans through a player."""

import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

from gymfleet.episodes.timing import Timing
from gymfleet.errors import EnvError, FleetError
from gymfleet.leasing.fault_history import FaultHistory
from gymfleet.leasing.workers import Workers
from gymfleet.policies.input_watch import WatchedPaths
from gymfleet.policies.packing import PackedPolicy
from gymfleet.process.signals import checkpoint
from gymfleet.process.waiting import Wait, await_other_thread
from gymfleet.sampling.options import SamplerOptions
from gymfleet.sampling.orders import Report
from gymfleet.sampling.plan import Delivery, Plan
from gymfleet.sampling.runner_handle import RunnerHandle
from gymfleet.sampling.time_spent import TimeAnalysis
from gymfleet.spec.status import TimeSpent
from gymfleet.wire.messages import Description

# Where nothing replaces a worker whose simulators keep failing, this is how long they get to recover.
_UNFIT_SECONDS = 10
# The same while another simulator is left to try. On a busy machine a runner takes long to start there.
_STAND_IN_SECONDS = 120
StoreFile = Callable[[str, int, Iterator[bytes]], None]
"""Stores a file that a runner could not store by itself, given its name, its size and its pieces."""


class Player:
    """Plays plans with one policy, and notes faults and warnings in `history`.

    This class knows what runners have reported, and how long to wait for them. `RunnerPool` runs them on Ray.
    """

    def __init__(
        self,
        workers: Workers,
        description: Description,
        policy: PackedPolicy,
        options: SamplerOptions,
        history: FaultHistory,
        watched: WatchedPaths | None = None,
        store_file: StoreFile | None = None,
        version: int = 0,
        has_successors: bool = False,
    ) -> None:
        """`has_successors` if the players of other policies may take this one's runners over."""
        history.note_warnings(options.check(description))
        self._workers, self._description, self._options = workers, description, options
        self._history, self._watched, self._store_file = history, watched, store_file
        self._latest = version, policy
        self._runners: list[RunnerHandle] = []
        self._timing = Timing()
        # Why the runner that reported last has no simulator, and why the policy last did not answer.
        self._waiting = self._reported_obstacle = ""
        self._closed = False
        self._busy = threading.RLock()
        # Only the end of a process frees a GPU, and a runner of a shared or served policy holds no model.
        self.passes_runners_on = has_successors and not (options.gpus or options.is_elsewhere)
        self.share = 0, 1
        """This player's position among the players that divide the simulators, and their number."""
        self.working_since: float | None = None
        """`time.monotonic()` when the player first had a simulator and a policy that was ready."""
        self._start()

    @property
    def calls(self) -> list[Any]:
        """Ray's references to wait for, after `play(plan, 0)` has yielded None."""
        return []

    @property
    def policy_obstacle(self) -> str:
        """Why the policy cannot answer, if it cannot. Any thread may ask."""
        return self._host.obstacle or self._reported_obstacle

    @property
    def time_spent(self) -> TimeSpent | None:
        """Where the runners' time has gone so far. None until they have run."""
        sharing = self._options.sharing(self._workers, self._description)
        max_batch = sharing.max_batch if sharing else None
        in_use = len(self._runners) * self.share[1] or self._description.simulators_per_replica
        local_simulators = in_use if self._workers.local else None
        return TimeAnalysis(
            self._timing, self._description, self._latest[1], max_batch, local_simulators
        ).spent()

    def play(self, plan: Plan[Delivery], seconds: float) -> Iterator[Delivery | None]:
        """Yields the plan's deliveries, and None whenever it has waited `seconds` in vain. 0 never waits."""
        if plan.finished:
            return
        self._begin(plan)
        wait = Wait(self._options.wait_timeout, logged=True)
        # Loading and connecting have deadlines of their own.
        wait_for_policy = Wait(None, logged=True)
        while not plan.finished:
            checkpoint()
            try:
                with self._busy:
                    if self._closed:
                        raise FleetError("this sampler is closed")
                    delivery = self._next(plan, seconds)
            except SystemExit:
                if not self._closed:
                    raise
                continue  # Ray ends a wait so when another thread closes the fleet
            if delivery is not None:
                yield delivery
                wait.reset()
                wait_for_policy.reset()
                continue
            if any(runner.leased for runner in self._runners):
                wait.reset()
                if not self.policy_obstacle:
                    wait_for_policy.reset()
                wait_for_policy.check(lambda: self.policy_obstacle)
            else:
                self._check_wait_for_simulators(wait)
            yield None

    def take_over(self, earlier: Self) -> None:
        """Takes the runners of a player that has finished, if they can serve this policy."""

    def close(self) -> None:
        """Gives the simulators back for good, and ends whatever else runs for the policy."""
        self._closed = True
        await_other_thread(self._busy)
        self._release()

    def _release(self) -> None:
        """The last step of `close`, which subclasses extend."""
        self._host.close()

    def _start(self) -> None:
        """The constructor's last step, which subclasses extend."""
        self._host = self._options.host(self._workers, self._description, self._latest[1], self._watched)

    def _begin(self, plan: Plan[Any]) -> None:
        plan.begin(self._description)

    def _next(self, plan: Plan[Delivery], seconds: float) -> Delivery | None:
        """Has the runners work, and returns the plan's next delivery, or None after up to `seconds`."""
        raise NotImplementedError

    def _note(self, runner: RunnerHandle, report: Report) -> None:
        """Takes in a runner's answer to its oldest order."""
        if runner.orders[0].sink:
            answered = report.timing.rows > 0
            self._host.note(answered, bool(report.policy_obstacle), report.policy_timed_out)
            if answered or report.policy_obstacle:
                self._reported_obstacle = report.policy_obstacle
            if self.working_since is None and (answered or not report.policy_obstacle):
                self.working_since = time.monotonic() - report.seconds
        self._timing.add(report.timing)
        self._timing.steps += sum(receipt.steps for receipt in report.receipts)
        runner.note(report, self._host.inputs)

    def _tell_user(self, report: Report) -> None:
        self._history.note_warnings(report.warnings)
        for fault in report.faults:
            self._history.note_fault(fault)
        if report.error:
            raise report.error

    def _check_wait_for_simulators(self, wait: Wait) -> None:
        faults = self._history.faults
        placed = [runner for runner in self._runners if runner.version is not None]
        if self._workers.local and faults and placed and all(runner.unfit for runner in placed):
            untried = len(placed) < self._workers.simulators()
            if wait.waited > (_STAND_IN_SECONDS if untried else _UNFIT_SECONDS):
                raise EnvError.of(faults[-1], "no simulator stays alive: ")
        wait.check(self._why_no_runner_works)

    def _why_no_runner_works(self) -> str:
        return self._workers.shortage(self._waiting)
