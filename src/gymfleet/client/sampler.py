"""Runs a policy on a fleet's workers and delivers whole episodes."""

from __future__ import annotations

import math
import operator
import time
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import Self

import ray

from gymfleet.client.episode import Episode
from gymfleet.client.policy import Policy, pack
from gymfleet.client.recording import Recording
from gymfleet.client.runner import Report
from gymfleet.client.runners import Runners
from gymfleet.client.schedule import Schedule
from gymfleet.client.seeds import EPISODE_LIMIT, episode_seed
from gymfleet.client.workers import Workers
from gymfleet.errors import EnvError, FleetError
from gymfleet.host.patience import Patience
from gymfleet.host.signals import checkpoint
from gymfleet.spec.faults import Fault
from gymfleet.spec.health import failures_allowed
from gymfleet.wire.spaces import restore_space
from gymfleet.wire.values import decode, encode

_RESIZE_SECONDS = 1.0
# While episodes are coming out of the buffer, runners are still seen to this often.
_TEND_SECONDS = 0.02
# Where nothing replaces a worker whose simulators keep failing, this is how long they get to recover.
_UNFIT_SECONDS = 10


class Sampler:
    """Made by `Fleet.sampler`. It holds its simulators from the first `episodes()` until it is closed."""

    def __init__(
        self,
        workers: Workers,
        policy: Policy,
        envs: int | None,
        wait_timeout: float | None,
        on_fault: Callable[[Fault], object] | None,
    ) -> None:
        if envs is not None and envs < 1:
            raise ValueError(f"envs must be at least 1, not {envs}")
        self._workers = workers
        self._policy = pack(policy)
        self._envs = envs
        self._wait_timeout = wait_timeout
        self._runners: Runners | None = None
        self._schedule = Schedule(0, 0)
        self._on_fault = on_fault
        self._closed = False
        self._waiting = ""
        self.faults: deque[Fault] = deque(maxlen=100)
        """The latest faults."""
        self.fault_counts: Counter[str] = Counter()
        """All faults so far, by kind."""
        self.retries = 0
        """How often the episodes delivered so far ran again."""
        self.warnings_by_topic: dict[str, str] = {}
        self.working_since: float | None = None
        """`time.monotonic()` when it got its first simulator."""

    @property
    def warnings(self) -> list[str]:
        """What you should know about the data. Each is also given once to `warnings.warn`."""
        return list(self.warnings_by_topic.values())

    def episodes(
        self, count: int, *, start: int | None = None, max_failed: int | None = None
    ) -> Iterator[Episode]:
        """Yields `count` episodes in order of index, from `start` or from after the last one yielded.

        `max_failed` is how many may come with `fault` set, instead of the job's `health.maxFailedEpisodes`.
        """
        start = self._schedule.next_out if start is None else operator.index(start)
        if operator.index(count) < 0 or start < 0 or start + count > EPISODE_LIMIT:
            raise ValueError(
                f"count={count} from start={start} leaves the indices 0 to {EPISODE_LIMIT - 1:,}"
            )
        self._schedule = Schedule(start, int(count))
        self._require_current(self._schedule)
        return self._deliver(self._schedule, max_failed)

    def close(self) -> None:
        """Gives its simulators back."""
        self._closed = True
        if self._runners:
            self._runners.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _deliver(self, schedule: Schedule, max_failed: int | None) -> Iterator[Episode]:
        if not schedule.undelivered:
            return
        self._require_current(schedule)
        runners = self._runners = self._runners or self._new_runners()
        runners.begin_round()
        if max_failed is None:
            limit = self._workers.description(None).max_failed_episodes
            max_failed = failures_allowed(limit, schedule.undelivered)
        failed = 0
        patience = Patience(self._wait_timeout)
        resize_at = tend_at = 0.0
        while schedule.undelivered:
            checkpoint()
            self._require_current(schedule)
            now = time.monotonic()
            if now >= resize_at:
                simulators = self._workers.simulators()
                runners.resize(self._wanted_runners(schedule, simulators), simulators)
                resize_at = now + _RESIZE_SECONDS
            if now >= tend_at or not schedule.deliverable:
                self._tend(runners, schedule)
                tend_at = time.monotonic() + _TEND_SECONDS
            if schedule.deliverable:
                finished = schedule.deliver()
                if finished.fault and (failed := failed + 1) > max_failed:
                    raise EnvError.of(
                        finished.fault,
                        f"health.maxFailedEpisodes allowed {max_failed:,} of these episodes to fail on every "
                        "try, and one more did: ",
                    )
                self.retries += finished.retries
                yield Episode(
                    **decode(finished.episode) | {"retries": finished.retries, "fault": finished.fault}
                )
            elif not runners.any_leased:
                self._wait(patience, runners)
                continue
            patience.reset()

    def _wait(self, patience: Patience, runners: Runners) -> None:
        if self._workers.local and runners.all_unfit and self.faults and patience.waited > _UNFIT_SECONDS:
            raise EnvError.of(self.faults[-1], "no simulator stays alive: ")
        patience.check(lambda: self._workers.shortage(self._waiting))

    def _require_current(self, schedule: Schedule) -> None:
        if self._closed:
            raise FleetError("this sampler is closed")
        if schedule is not self._schedule:
            raise FleetError("a later call of episodes() has taken this sampler over; use one at a time")

    def _new_runners(self) -> Runners:
        description = self._workers.description(self._wait_timeout)
        return Runners(
            self._workers.resource,
            description.envs_per_simulator,
            ray.put(self._policy),
            description.recipe_hash,
            self._workers.client_paths,
        )

    def _wanted_runners(self, schedule: Schedule, simulators: int) -> int:
        if self._envs is None:
            wanted = max(1, simulators)
        else:
            wanted = math.ceil(self._envs / self._workers.description(None).envs_per_simulator)
        return min(wanted, schedule.undelivered)

    def _tend(self, runners: Runners, schedule: Schedule) -> None:
        runners.feed(schedule)
        for report in runners.reports(timeout=0 if schedule.deliverable else 0.25):
            self._take(report, schedule)
        if runners.any_leased and self.working_since is None:
            self.working_since = time.monotonic()
        runners.feed(schedule)

    def _take(self, report: Report, schedule: Schedule) -> None:
        if report.error:
            raise report.error
        self._waiting = report.waiting or ""
        for index, episode in report.episodes.items():
            schedule.finish(index, episode)
        again = set(report.handed_back)
        if report.fault and (spent := schedule.tries.blame(report.fault, report.interrupted)) is not None:
            again.remove(spent)
            schedule.finish(spent, report.cut_short or self._nothing_of(spent), report.fault)
        schedule.hand_back(again)
        for topic, warning in report.warnings.items():
            if topic not in self.warnings_by_topic:
                self.warnings_by_topic[topic] = warning
                warnings.warn(warning, stacklevel=4)
        for fault in filter(None, (*report.news, report.fault)):
            self.faults.append(fault)
            self.fault_counts[fault.kind] += 1
            if self._on_fault:
                self._on_fault(fault)

    def _nothing_of(self, index: int) -> bytes:
        """An episode whose steps were lost with its runner."""
        description = self._workers.description(None)
        spaces = restore_space(description.observation_space), restore_space(description.action_space)
        recording = Recording(index, episode_seed(description.seed, index), slot=0)
        return encode(vars(recording.finish(*spaces, terminated=False, truncated=True)))
