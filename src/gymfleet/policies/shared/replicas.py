"""A sampler's replicas: starts them, keeps their versions current, and replaces those that are lost."""

import os
import time
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from gymfleet.errors import PolicyError
from gymfleet.leasing.holder import PortAccess
from gymfleet.leasing.workers import Workers
from gymfleet.policies.deadline import LOADING_FACTOR, hang_of
from gymfleet.policies.host import PolicyHost
from gymfleet.policies.input_watch import WatchedPaths
from gymfleet.policies.packing import SHARED, PackedPolicy
from gymfleet.policies.shared.replica import Replica, ReplicaSettings, ReplicaState
from gymfleet.process.threads import thread_counts
from gymfleet.process.waiting import Wait
from gymfleet.raycompat.actors import FULL_PRIORITY, cause_of_death, end_actor, was_told_to_stop
from gymfleet.spec import names
from gymfleet.spec.patterns import BUILT_IN_POLICIES
from gymfleet.wire.messages import Description

_TEND_SECONDS = 0.5
# Without an answer between them. A policy that answers a few rows each time is stopped by the second limit.
_MAX_DEATHS_IN_A_ROW, _MAX_DEATHS_SOON_AFTER_LOADING = 3, 10
_FEW_CALLS = 100


@dataclass(frozen=True)
class Sharing:
    """How a sampler shares its policy."""

    replicas: int
    max_batch: int
    # Whether the job has pods for it. Otherwise it runs on workers.
    in_pods: bool
    # Among `evaluate.policies`, each of which has pods of its own.
    position: int | None = None


@dataclass(eq=False)
class _Replica:
    actor: Any
    location: Any
    state: ReplicaState | None = None
    call: Any = None
    # The versions that it was last told to hold, and when.
    told: set[int] = field(default_factory=set)
    told_at: float = 0
    # How many of this replica's predecessors have died in a row.
    deaths_in_a_row: int = 0
    early_deaths: int = 0


class SharedReplicas(PolicyHost):
    """Runners get work only while a replica has every version that they may ask."""

    def __init__(
        self,
        workers: Workers,
        description: Description,
        sharing: Sharing,
        watched: WatchedPaths | None,
        wait_timeout: float | None,
    ) -> None:
        self._job, self._sharing, self._seconds = workers.job, sharing, description.policy_seconds
        where: dict[str, Any] = {
            "label_selector": {names.WORKER_OF_LABEL: names.worker_label(workers.namespace, workers.job)}
        }
        if sharing.in_pods:
            role = names.numbered("policy", sharing.position)
            where = {"resources": {names.node_resource(role, f"{workers.namespace}/{workers.job}"): 1}}
        # A worker's own thread counts are those of one simulator.
        threads = thread_counts(len(os.sched_getaffinity(0)) // sharing.replicas) if workers.local else {}
        where["runtime_env"] = {"env_vars": FULL_PRIORITY | threads}
        self._actors = ray.remote(num_cpus=0, scheduling_strategy="SPREAD", **where)(Replica)
        self._settings = ReplicaSettings(
            description, sharing.max_batch, workers.client_paths, watched, sharing.in_pods
        )
        self._replicas: list[_Replica] = []
        self._policies: dict[int, Any] = {}
        self._needed: set[int] = set()
        self._unplaced = Wait(wait_timeout)

    @property
    def obstacle(self) -> str:
        if self._ready() or not self._needed:
            return ""
        if any(replica.state for replica in self._replicas):
            return "the shared policy is loading"
        if self._sharing.in_pods:
            return f"the shared policy has no pod yet: those of {self._job} are starting, or others hold them"
        return "the shared policy's process is starting"

    @property
    def calls(self) -> list[Any]:
        return [replica.call for replica in self._replicas if replica.call]

    def use(self, version: int, policy: PackedPolicy) -> PackedPolicy:
        if policy.policy in BUILT_IN_POLICIES:  # nothing is loaded for those
            return policy
        self._policies[version] = ray.put(policy)
        return PackedPolicy(SHARED)

    def tend(self, versions: set[int]) -> None:
        # Another thread may have added a later one.
        for old in [version for version in list(self._policies) if version < max(versions)]:
            if old not in versions:
                del self._policies[old]
        self._needed = versions & set(self._policies)
        while self._needed and len(self._replicas) < self._sharing.replicas:
            self._replicas.append(self._new_replica())
            self._unplaced.reset()
        calls = self.calls
        answered = ray.wait(calls, num_returns=len(calls), timeout=0)[0] if calls else ()
        for replica in [replica for replica in self._replicas if replica.call in answered]:
            self._take_answer(replica)
        now = time.monotonic()
        for replica in self._replicas:
            is_current = replica.told == self._needed and self._holds_all(replica)
            if not replica.call and not (is_current and now - replica.told_at < _TEND_SECONDS):
                replica.told, replica.told_at = self._needed, now
                replica.call = replica.actor.tend.remote({v: self._policies[v] for v in self._needed})
        if any(replica.state for replica in self._replicas) or not self._needed:
            self._unplaced.reset()
        self._unplaced.check(lambda: self.obstacle)
        # An evaluation's other policies wait for their turn.
        if self._sharing.position is not None and self._unplaced.waited > self._seconds * LOADING_FACTOR:
            raise PolicyError(
                f"the shared policy got no pod within {self._seconds * LOADING_FACTOR:,g} s; see the job's "
                "Events, or raise health.policyTimeoutSeconds, which gives it ten times that"
            )

    def replica_for(self, runner: int) -> PortAccess | None:
        ready = self._ready()
        return ready[runner % len(ready)].access if ready else None

    def note(self, answered: bool, missed: bool, timed_out: str) -> None:
        for replica in self._replicas if missed else ():
            replica.told_at = 0  # so that a lost one is found at once

    def forget(self) -> None:
        self._replicas, self._policies = [], {}

    def close(self) -> None:
        replicas, self._replicas, self._policies = self._replicas, [], {}
        for replica in replicas:
            end_actor(replica.actor)

    def _ready(self) -> list[ReplicaState]:
        return [replica.state for replica in self._replicas if replica.state and self._holds_all(replica)]

    def _holds_all(self, replica: _Replica) -> bool:
        return replica.state is not None and self._needed <= replica.state.versions

    def _new_replica(self) -> _Replica:
        actor = self._actors.remote(self._settings)
        return _Replica(actor, actor.location.remote())

    def _take_answer(self, replica: _Replica) -> None:
        call, replica.call = replica.call, None
        try:
            replica.state = state = ray.get(call)
        except RayTaskError:
            raise
        except RayError as error:
            self._count_loss(replica, self._replace(replica), error)
        else:
            self.inputs = state.inputs or self.inputs
            if state.leaving:
                self._replace(replica)

    def _replace(self, replica: _Replica) -> _Replica:
        end_actor(replica.actor)
        successor = self._replicas[self._replicas.index(replica)] = self._new_replica()
        return successor

    def _count_loss(self, lost: _Replica, successor: _Replica, error: Exception) -> None:
        """Running out of memory may end a replica's whole container, so only a pod's deletion is no death."""
        if hang := hang_of(lost.location, self._seconds):
            raise hang
        died, calls = not was_told_to_stop(error), lost.state.calls if lost.state else 0
        deaths = 0 if calls else lost.deaths_in_a_row + died
        early = 0 if calls > _FEW_CALLS else lost.early_deaths + died
        if deaths >= _MAX_DEATHS_IN_A_ROW or early >= _MAX_DEATHS_SOON_AFTER_LOADING:
            raise PolicyError(
                f"the shared policy's process died {max(deaths, early)} times in a row: "
                f"{cause_of_death(error)}. If it lacks memory, raise shared.resources.limits.memory or "
                "lower shared.maxBatch",
                details=str(error),
            )
        successor.deaths_in_a_row, successor.early_deaths = deaths, early
