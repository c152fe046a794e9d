"""Runs a policy on a fleet's workers, and delivers whole episodes or fragments of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Self

from gymfleet.episodes.episode import Episode, Fragment
from gymfleet.episodes.seeds import EPISODE_LIMIT
from gymfleet.episodes.timing import Timing
from gymfleet.errors import EnvError, FleetError, UsageError
from gymfleet.leasing.arguments import whole_number
from gymfleet.leasing.fault_history import FaultHistory, HasFaultHistory, OnFault
from gymfleet.leasing.tasks import for_task
from gymfleet.leasing.workers import Workers
from gymfleet.policies.input_watch import WatchedPaths
from gymfleet.policies.interface import require_no_reset, reset_of
from gymfleet.policies.packing import PackedPolicy, Policy, pack
from gymfleet.process.signals import checkpoint
from gymfleet.process.waiting import Wait
from gymfleet.sampling.background import BackgroundPool
from gymfleet.sampling.episode_plan import EpisodePlan
from gymfleet.sampling.fragment_plan import FragmentPlan
from gymfleet.sampling.options import SamplerOptions
from gymfleet.sampling.orders import Report
from gymfleet.sampling.plan import Delivery, Plan
from gymfleet.sampling.pool import REPORT_SECONDS, RunnerPool, StoreFile
from gymfleet.sampling.score_plan import Scored, ScorePlan
from gymfleet.spec.capabilities import capabilities_of
from gymfleet.spec.status import TimeSpent

_MAX_FRAGMENT_STEPS = 100_000
# Where nothing replaces a worker whose simulators keep failing, this is how long they get to recover.
_UNFIT_SECONDS = 10
# While another simulator is left to try. On a busy machine a runner takes long to start there.
_STAND_IN_SECONDS = 120


class Sampler(HasFaultHistory):
    """Runs a policy on a fleet's simulators. `Fleet.sampler` makes one.

    Example::

        with fleet.sampler(policy) as sampler:
            for episode in sampler.episodes(10):
                print(episode.index, episode.total_reward)

    It holds its simulators from its first use until it is closed. Only its latest call of `episodes` or
    `fragments` can be iterated.
    """

    def __init__(
        self,
        workers: Workers,
        policy: PackedPolicy,
        options: SamplerOptions,
        on_fault: OnFault | None,
    ) -> None:
        self._workers, self._options = workers, options
        self._policy = policy
        self._max_batch: int | None = None
        self._history = FaultHistory(on_fault)
        self._pool: RunnerPool | None = None
        self._background: BackgroundPool | None = None
        self._plan: Plan[Any] = EpisodePlan(range(0), range(0), None)
        self._calls = 0
        self._filmed = range(options.videos)
        self._watched: WatchedPaths | None = None
        self._closed = False
        self.policy_version = 0
        """The version of the latest policy. The first is 0, and each `update` adds one."""
        self.retries = 0
        """How often the episodes delivered so far ran again."""

    @property
    def time_spent(self) -> TimeSpent | None:
        """Where its time has gone so far, and which setting would help. None until it has run.

        It has the shares `simulators`, `policy` and `waiting`, and `mean_batch_size` and `advice`.
        """
        return self.timing.spent(self._max_batch, served=bool(self._policy.server))

    def episodes(
        self, count: int, *, start: int | None = None, max_failed: int | None = None
    ) -> Iterator[Episode]:
        """Yields whole episodes in order of index. One that a fault interrupts runs again.

        Args:
            count: How many to yield.
            start: The first index. By default it follows the last one that was yielded.
            max_failed: How many may come with `fault` set before EnvError is raised. By default, the job's
                `health.maxFailedEpisodes`.
        """
        if start is None:
            start = self._plan.next_index
        else:
            start = whole_number("start", start, 0)
            self._filmed = range(start, start + self._options.videos)
        stop = start + whole_number("count", count, 0)
        if stop > EPISODE_LIMIT:
            raise ValueError(
                f"count={count} from start={start} leaves the indices 0 to {EPISODE_LIMIT - 1:,}"
            )
        return self._counting_retries(self._start(EpisodePlan(range(start, stop), self._filmed, max_failed)))

    def fragments(
        self, steps: int, *, total: int | None = None, start: int | None = None
    ) -> Iterator[Fragment]:
        """Yields pieces of episodes as they are made, for on-policy training.

        Episodes go on from one call to the next, unless `steps` changes, `start` is given, or a call with
        `total` follows one that was left unfinished.

        Args:
            steps: The most steps in one fragment.
            total: Stop once the fragments hold this many steps. Nothing then runs ahead, so all come from
                the latest policy, unless that has `reset()`. By default there is no end.
            start: The index of the first episode.
        """
        steps = whole_number("steps", steps, 1, _MAX_FRAGMENT_STEPS)
        total = None if total is None else whole_number("total", total, 0)
        start = None if start is None else whole_number("start", start, 0, EPISODE_LIMIT - 1)
        plan = self._plan
        if not (
            isinstance(plan, FragmentPlan)
            and (plan.steps, start) == (steps, None)
            # What ran ahead may be of an older policy, and more than the total.
            and (total is None or plan.finished)
        ):
            plan = FragmentPlan(steps, plan.next_index if start is None else start)
        plan.ask_for(total)
        return self._start(plan)

    def update(self, policy: Policy, *, policy_kwargs: Mapping[str, Any] | None = None) -> int:
        """Replaces the policy, and returns its version.

        An episode or a fragment that has begun ends on the version that it has. A policy with `reset()`
        takes over only when an episode begins, also in fragments.
        """
        self._require_current(self._calls)
        if self._policy.server:
            raise UsageError("this sampler's policy is behind a server, so there is none to update")
        self._policy = pack_for(self._options, policy, policy_kwargs)
        self.policy_version += 1
        if self._pool:
            self._pool.use(self.policy_version, self._policy)
        if self._background:
            self._background.await_version(self.policy_version)
        return self.policy_version

    def close(self) -> None:
        """Gives its simulators back."""
        self._closed = True
        if pool := self._background or self._pool:
            pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # For Fleet, `collect` and `evaluate`.

    @property
    def working_since(self) -> float | None:
        """`time.monotonic()` when it first had a simulator and a policy that was ready.

        :meta private:
        """
        return self._pool.working_since if self._pool else None

    @property
    def timing(self) -> Timing:
        """:meta private:"""
        return self._pool.timing if self._pool else Timing()

    @property
    def packed_policy(self) -> PackedPolicy:
        """:meta private:"""
        return self._policy

    @property
    def policy_obstacle(self) -> str:
        """:meta private:"""
        return self._pool.policy_obstacle if self._pool else ""

    def serve_gateways(self) -> None:
        """Starts at once if simulators call in, since they need actions before anybody takes episodes.

        :meta private:
        """
        if not self._closed and self._workers.has_gateways():
            self._open_pool()

    def deliveries(
        self, plan: Plan[Delivery], watched: WatchedPaths | None, store_file: StoreFile | None
    ) -> Iterator[Delivery | None]:
        """It yields None whenever it has waited a moment in vain.

        :meta private:
        """
        self._watched, self._plan = watched, plan
        self._open_pool().store_file = store_file
        return self._poll(self._calls, plan, 2 * REPORT_SECONDS)

    def scores(self, plan: ScorePlan, watched: WatchedPaths | None) -> Iterator[Scored | None]:
        """It never waits: it yields None when it has nothing, and `calls` then says what to wait for.

        :meta private:
        """
        self._watched, self._plan = watched, plan
        return self._poll(self._calls, plan, seconds=0)

    @property
    def calls(self) -> list[Any]:
        """:meta private:"""
        return self._pool.calls if self._pool else []

    def take_share(self, position: int, samplers: int) -> None:
        """Uses only its part of the simulators, as one of that many.

        :meta private:
        """
        self._open_pool().share = position, samplers

    def lend_simulators(self) -> None:
        """Gives them back until it is next iterated.

        :meta private:
        """
        if self._pool and not self._closed:
            self._pool.release()

    def _start(self, plan: Plan[Delivery]) -> Iterator[Delivery]:
        """Takes the sampler over now, and not only when the result is first iterated."""
        self._require_current(self._calls)
        self._plan = plan
        self._calls += 1
        return (
            delivery for delivery in self._poll(self._calls, plan, REPORT_SECONDS) if delivery is not None
        )

    def _poll(self, call: int, plan: Plan[Delivery], seconds: float) -> Iterator[Delivery | None]:
        if plan.finished:
            return
        self._require_current(call)
        runners = self._open_pool()
        pool = self._background or runners
        plan = self._plan = pool.begin(plan)
        wait = Wait(self._options.wait_timeout, logged=True)
        # Loading and connecting have deadlines of their own.
        wait_for_policy = Wait(None, logged=True)
        while not plan.finished:
            self._require_current(call)
            if pool.work(plan, self._note, seconds):
                yield plan.take()
                wait.reset()
                wait_for_policy.reset()
                continue
            if runners.any_leased:
                wait.reset()
                if not runners.policy_obstacle:
                    wait_for_policy.reset()
                wait_for_policy.check(lambda: runners.policy_obstacle)
            else:
                self._check_wait(runners, wait)
            yield None

    def _counting_retries(self, deliveries: Iterator[Episode]) -> Iterator[Episode]:
        for episode in deliveries:
            self.retries += episode.retries
            yield episode

    def _open_pool(self) -> RunnerPool:
        if not self._pool:
            description = self._workers.description(self._options.wait_timeout)
            if not isinstance(self._plan, ScorePlan):  # whose tasks may differ in their spaces
                description = for_task(description, self._options.task)
            self._history.note_warnings(self._options.check(description))
            sharing = self._options.sharing(self._workers, description)
            self._max_batch = sharing.max_batch if sharing else None
            host = self._options.host(self._workers, description, self._policy, self._watched)
            self._pool = RunnerPool(self._workers, description, self._options, self._watched, host)
            self._pool.use(self.policy_version, self._policy)
            if capabilities_of(description.env_type).calls_in:
                self._background = BackgroundPool(self._pool, description.seed)
        return self._pool

    def _note(self, report: Report) -> None:
        self._history.note_warnings(report.warnings)
        for fault in report.faults:
            self._history.note_fault(fault)
        if report.error:
            raise report.error

    def _check_wait(self, pool: RunnerPool, wait: Wait) -> None:
        """For when no runner has a simulator."""
        if self._workers.local and self.faults and pool.stranded:
            untried = pool.stranded < self._workers.simulators()
            if wait.waited > (_STAND_IN_SECONDS if untried else _UNFIT_SECONDS):
                raise EnvError.of(self.faults[-1], "no simulator stays alive: ")
        wait.check(lambda: self._workers.shortage(pool.waiting))

    def _require_current(self, call: int) -> None:
        checkpoint()
        if self._closed:
            raise FleetError("this sampler is closed")
        if call != self._calls:
            raise FleetError("a later call of episodes() or fragments() has taken this sampler over")


def pack_for(options: SamplerOptions, policy: Policy, kwargs: Mapping[str, Any] | None) -> PackedPolicy:
    """A policy that was given in Python, for a sampler with these options."""
    if options.shared and kwargs is None:
        require_no_reset(bool(reset_of(policy)))
    return pack(policy, kwargs, options.chunk)
