"""One policy on its pool of runners. A sampler and a run both play their plans through it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gymfleet.errors import EnvError, FleetError
from gymfleet.leasing.fault_history import FaultHistory
from gymfleet.leasing.workers import Workers
from gymfleet.policies.input_watch import WatchedPaths
from gymfleet.policies.packing import PackedPolicy
from gymfleet.process.signals import checkpoint
from gymfleet.process.waiting import Wait
from gymfleet.sampling.options import SamplerOptions
from gymfleet.sampling.orders import Report
from gymfleet.sampling.plan import Delivery, Plan
from gymfleet.sampling.pool import RunnerPool, StoreFile
from gymfleet.sampling.server_turns import ServerTurns
from gymfleet.spec.status import TimeSpent
from gymfleet.wire.messages import Description

# Where nothing replaces a worker whose simulators keep failing, this is how long they get to recover.
_UNFIT_SECONDS = 10
# The same while another simulator is left to try. On a busy machine a runner takes long to start there.
_STAND_IN_SECONDS = 120


class Player:
    """Plays plans with one policy, and notes faults and warnings in `history`. `open_player` makes one."""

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
        pool_type: type[RunnerPool] = RunnerPool,
    ) -> None:
        history.note_warnings(options.check(description))
        self._workers, self._options, self._history = workers, options, history
        sharing = options.sharing(workers, description)
        self._max_batch = sharing.max_batch if sharing else None
        self._turns = ServerTurns(policy.server)
        self._pool = pool_type(
            workers, description, policy, version, options, self._turns, watched, store_file
        )
        self._closed = False

    @property
    def calls(self) -> list[Any]:
        """Ray's references to wait for, after `play(plan, 0)` has yielded None."""
        return self._pool.calls

    @property
    def share(self) -> tuple[int, int]:
        """This player's position among the players that divide the simulators, and their number."""
        return self._pool.share

    @share.setter
    def share(self, share: tuple[int, int]) -> None:
        self._pool.share = share

    @property
    def policy_obstacle(self) -> str:
        """Why the policy cannot answer, if it cannot. Any thread may ask."""
        return self._pool.policy_obstacle

    @property
    def working_since(self) -> float | None:
        """`time.monotonic()` when the player first had a simulator and a policy that was ready."""
        return self._pool.working_since

    @property
    def time_spent(self) -> TimeSpent | None:
        """Where the runners' time has gone so far. None until they have run."""
        return self._pool.timing.spent(self._max_batch, served=bool(self._turns.server))

    def play(self, plan: Plan[Delivery], seconds: float) -> Iterator[Delivery | None]:
        """Yields the plan's deliveries, and None whenever it has waited `seconds` in vain. 0 never waits."""
        if plan.finished:
            return
        plan = self.begin(plan)
        wait = Wait(self._options.wait_timeout, logged=True)
        # Loading and connecting have deadlines of their own.
        wait_for_policy = Wait(None, logged=True)
        while not plan.finished:
            checkpoint()
            if self._closed:
                raise FleetError("this sampler is closed")
            if self._pool.work(plan, self._note, seconds):
                yield plan.take()
                wait.reset()
                wait_for_policy.reset()
                continue
            if self._pool.any_leased:
                wait.reset()
                if not self.policy_obstacle:
                    wait_for_policy.reset()
                wait_for_policy.check(lambda: self.policy_obstacle)
            else:
                self._check_wait_for_simulators(wait)
            yield None

    def begin(self, plan: Plan[Any]) -> Plan[Any]:
        """Returns the plan that `play` follows when given this one. Gateways have a plan of their own."""
        return self._pool.begin(plan)

    def update(self, version: int, policy: PackedPolicy) -> None:
        """Replaces the policy."""
        self._pool.update(version, policy)

    def lend_simulators(self) -> None:
        """Gives the simulators back until the player next plays. That cuts the running episodes off."""
        self._pool.release()

    def close(self) -> None:
        """Gives the simulators back for good."""
        self._closed = True
        self._pool.close()
        self._turns.close()

    def _note(self, report: Report) -> None:
        if self._turns.learn_from(report):
            # Runners that start from now on need not find it out again.
            version, policy = self._pool.latest
            self._pool.use(version, replace(policy, server=self._turns.server))
            self._pool.resize_soon()
        self._history.note_warnings(report.warnings)
        for fault in report.faults:
            self._history.note_fault(fault)
        if report.error:
            raise report.error

    def _check_wait_for_simulators(self, wait: Wait) -> None:
        faults, stranded = self._history.faults, self._pool.stranded
        if self._workers.local and faults and stranded:
            untried = stranded < self._workers.simulators()
            if wait.waited > (_STAND_IN_SECONDS if untried else _UNFIT_SECONDS):
                raise EnvError.of(faults[-1], "no simulator stays alive: ")
        wait.check(lambda: self._workers.shortage(self._pool.waiting))
