"""Runs a policy on a fleet's workers, and delivers whole episodes or fragments of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from gymfleet.episodes.episode import Episode, Fragment
from gymfleet.episodes.seeds import EPISODE_LIMIT
from gymfleet.errors import FleetError, UsageError
from gymfleet.leasing.arguments import whole_number
from gymfleet.leasing.fault_history import FaultHistory, HasFaultHistory
from gymfleet.leasing.tasks import for_task
from gymfleet.leasing.workers import Workers
from gymfleet.policies.interface import require_no_reset, reset_of
from gymfleet.policies.packing import PackedPolicy, Policy, pack
from gymfleet.policies.team import with_members
from gymfleet.sampling.episode_plan import EpisodePlan
from gymfleet.sampling.fragment_plan import FragmentPlan
from gymfleet.sampling.options import SamplerOptions
from gymfleet.sampling.plan import Delivery, Plan
from gymfleet.sampling.pool import REPORT_SECONDS, RunnerPool
from gymfleet.spec.status import TimeSpent
from gymfleet.wire.messages import Description

_MAX_FRAGMENT_STEPS = 100_000
_REPLACEABLE = ("policy", "policy_kwargs")


@dataclass(eq=False)
class LazyPlayer:
    """A sampler's player, opened when first needed. The fleet knows it as one of `provider.users`."""

    player_class: Callable[[Description], type[RunnerPool]]
    workers: Workers
    policy: PackedPolicy
    options: SamplerOptions
    history: FaultHistory
    version: int = 0
    player: RunnerPool | None = None
    closed: bool = False

    def open(self) -> RunnerPool:
        """Returns the player. The first call waits for a worker's description."""
        if not self.player:
            description = for_task(self.workers.description(self.options.wait_timeout), self.options.task)
            self.player = self.player_class(description)(
                self.workers, description, self.policy, self.options, self.history, version=self.version
            )
        return self.player

    def update(self, policy: PackedPolicy) -> None:
        self.policy = policy
        self.version += 1
        if self.player:
            self.player.update(self.version, policy)

    def serve_gateways(self) -> None:
        """Opens at once if simulators call in, since they need actions before anybody takes episodes."""
        if not self.closed and self.workers.has_gateways():
            self.open()

    def lend_simulators(self) -> None:
        """Gives the simulators back until the sampler is next iterated."""
        if self.player:
            self.player.lend_simulators()

    def close(self) -> None:
        self.closed = True
        if self.player:
            self.player.close()


class Sampler(HasFaultHistory):
    """Runs a policy on a fleet's simulators. `Fleet.sampler` makes one.

    Example::

        with fleet.sampler(policy) as sampler:
            for episode in sampler.episodes(10):
                print(episode.index, episode.total_reward)

    A sampler holds its simulators from its first use until it is closed. Only its latest call of
    `episodes` or `fragments` can be iterated.
    """

    def __init__(self, lazy: LazyPlayer) -> None:
        self._lazy = lazy
        self._options, self._history = lazy.options, lazy.history
        self._plan: Plan[Any] = Plan()
        self._calls = 0
        self._filmed = range(lazy.options.videos)
        self.retries = 0
        """How often the episodes delivered so far ran again."""

    @property
    def policy_version(self) -> int:
        """The version of the latest policy. The first is 0, and each `update` adds one."""
        return self._lazy.version

    @property
    def time_spent(self) -> TimeSpent | None:
        """Where the sampler's time has gone so far, and which setting would help. None until it has run.

        The result has the shares `env`, `drawing`, `gymfleet` (together `simulators`), `policy` and
        `waiting`, and `mean_batch_size` and `advice`.
        """
        return self._lazy.player.time_spent if self._lazy.player else None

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
        return self._start(EpisodePlan(range(start, stop), self._filmed, max_failed))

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

    def update(
        self,
        policy: Policy | None = None,
        *,
        policy_kwargs: Mapping[str, Any] | None = None,
        agents: Mapping[str, Policy | Mapping[str, Any]] | None = None,
    ) -> int:
        """Replaces the policy, and returns its version.

        An episode or a fragment that has begun ends on the version that it has. A policy with `reset()`
        takes over only when an episode begins, also in fragments.

        Args:
            policy: The new policy, with `policy_kwargs` as for `Fleet.sampler`.
            agents: For a sampler that was made with `agents`: the patterns to replace, each with its policy,
                or with a dict of `policy` and `policy_kwargs`. The other patterns keep theirs.
        """
        self._require_current(self._calls)
        if self._options.agents or agents is not None:
            has_others = policy is not None or policy_kwargs is not None
            self._lazy.update(self._updated_team(None if has_others else agents))
        else:
            self._lazy.update(_replacement(self._options, policy, policy_kwargs))
        if self._calls and not self._plan.finished:
            self._plan.keeps_orders_short = True
        return self.policy_version

    def close(self) -> None:
        """Gives the sampler's simulators back."""
        self._lazy.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _updated_team(self, agents: Mapping[str, Any] | None) -> PackedPolicy:
        known = self._options.agents
        if not known:
            raise UsageError("this sampler has one policy for all; make it with agents= to replace a part")
        patterns = ", ".join(map(repr, known))
        if not (agents and isinstance(agents, Mapping)):
            raise UsageError(f"this sampler takes only agents={{PATTERN: policy}}, with any of {patterns}")
        new = {}
        for pattern, given in agents.items():
            if pattern not in known:
                raise UsageError(f"this sampler has no pattern {pattern!r:.120}; it has {patterns}")
            new[pattern] = _replacement(known[pattern], **member_arguments(pattern, given, _REPLACEABLE))
        return with_members(self._lazy.policy, new, self.policy_version + 1)

    def _start(self, plan: Plan[Delivery]) -> Iterator[Delivery]:
        """Takes the sampler over now, and not only when the result is first iterated."""
        self._require_current(self._calls)
        self._plan = plan
        self._calls += 1
        return self._deliveries(self._calls, plan)

    def _deliveries(self, call: int, plan: Plan[Delivery]) -> Iterator[Delivery]:
        if plan.finished:
            return
        self._require_current(call)
        for delivery in self._lazy.open().play(plan, REPORT_SECONDS):
            if isinstance(delivery, Episode):
                self.retries += delivery.retries
            if delivery is not None:
                yield delivery
            if not plan.finished:
                self._require_current(call)

    def _require_current(self, call: int) -> None:
        if self._lazy.closed:
            raise FleetError("this sampler is closed")
        if call != self._calls:
            raise FleetError("a later call of episodes() or fragments() has taken this sampler over")


def member_arguments(pattern: object, given: object, allowed: Sequence[str]) -> dict[str, Any]:
    """The arguments in one entry of `agents`, which is a policy or a dict of the `allowed` ones."""
    if not isinstance(pattern, str):
        raise TypeError(f"a pattern of agents must be text, not {pattern!r:.60}")
    arguments = dict(given) if isinstance(given, Mapping) else {"policy": given}
    if unknown := [key for key in arguments if key not in allowed]:
        raise UsageError(f"agents[{pattern!r}] takes {', '.join(allowed)}, and not {unknown[0]!r:.60}")
    if not arguments.keys() & {"policy", "server"}:
        raise UsageError(f"agents[{pattern!r}] needs a policy")
    return arguments


def _replacement(
    options: SamplerOptions, policy: Any, policy_kwargs: Mapping[str, Any] | None = None
) -> PackedPolicy:
    if options.server:
        raise UsageError("this sampler's policy is behind a server, so there is none to update")
    return pack_for(options, policy, policy_kwargs)


def pack_for(options: SamplerOptions, policy: Policy, kwargs: Mapping[str, Any] | None) -> PackedPolicy:
    """Packs a policy that was given in Python, and checks it against the sampler's options."""
    if options.shared and kwargs is None:
        require_no_reset(bool(reset_of(policy)))
    return pack(policy, kwargs, options.chunk)
