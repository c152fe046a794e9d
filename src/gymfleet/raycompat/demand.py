"""Turns samples of a Ray cluster's state into a report of what one job's workers lack, and which are idle."""

import math
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ray.core.generated.autoscaler_pb2 import NodeStatus

from gymfleet.spec.reports import (
    MAX_DEMANDS,
    MAX_LOST,
    MAX_WISH,
    NODE_ID_LENGTH,
    Demand,
    RayReport,
    how_many_fit,
)

# For a moment Ray lists a request both as waiting and as placed, so only what lasts this many samples counts.
_LASTING_SAMPLES = 3
STALE_SECONDS = 10
_FORGET_SECONDS = 600
Shape = tuple[tuple[str, float], ...]


@dataclass(frozen=True)
class DemandSample:
    """What one job's workers have and lack at one moment."""

    time: float
    idle_seconds: dict[str, int]
    unmet: Counter[Shape]
    # The units that the workers have, and those that they lack.
    units: float
    # Whether a request waits that one more such worker could hold.
    crowded: bool
    # A sampler's wish, as `COUNT NONCE`. The sampler repeats it with a new nonce for as long as it holds.
    wish: bytes
    addresses: frozenset[str] = frozenset()


def sample_demand(state: Any, resource: str, wish: bytes, time: float) -> DemandSample:
    """Takes one job's sample from `state`, which is Ray's ClusterResourceState."""
    nodes = [
        node
        for node in state.node_states
        if resource in node.total_resources and node.status in (NodeStatus.RUNNING, NodeStatus.IDLE)
    ]
    free = [dict(node.available_resources) for node in nodes]
    waiting = Counter[Shape]()
    for bundle, count in _requests(state):
        if bundle.get(resource):
            waiting[tuple(sorted((name, amount) for name, amount in bundle.items() if amount > 0))] += count
    # A placement group waits whole, also if there is room for most of it.
    unmet = +Counter({shape: _place(shape, count, free) for shape, count in waiting.items()})
    return DemandSample(
        time,
        {node.node_id.hex()[:NODE_ID_LENGTH]: math.ceil(node.idle_duration_ms / 1000) for node in nodes},
        unmet,
        sum(node.total_resources[resource] for node in nodes)
        + sum(dict(shape)[resource] * count for shape, count in unmet.items()),
        any(not nodes or how_many_fit(shape, nodes[0].total_resources) for shape in waiting),
        wish,
        frozenset(node.node_ip_address for node in nodes),
    )


class DemandHistory:
    """The latest samples. Only demand that lasts through all of them is reported."""

    def __init__(self) -> None:
        self._samples: deque[DemandSample] = deque(maxlen=_LASTING_SAMPLES)
        self._calm_since = 0.0
        self._lost_at: dict[str, float] = {}

    def add(self, sample: DemandSample) -> None:
        before = self._samples[-1].addresses if self._samples else ()
        self._lost_at = {
            address: time
            for address, time in (self._lost_at | dict.fromkeys(before, sample.time)).items()
            if address not in sample.addresses and sample.time - time < _FORGET_SECONDS
        }
        if self._samples and sample.time - self._samples[-1].time > STALE_SECONDS:
            self._samples.clear()
        if not self._samples or sample.crowded or sample.wish != self._samples[-1].wish:
            self._calm_since = sample.time
        self._samples.append(sample)

    def report(self, now: float) -> RayReport:
        samples = list(self._samples)
        if len(samples) < _LASTING_SAMPLES or now - samples[-1].time > STALE_SECONDS:
            return RayReport()
        least = min(samples, key=lambda sample: (bool(sample.unmet), sample.units))
        count = samples[-1].wish.partition(b" ")[0]
        lasting = len({sample.wish for sample in samples}) == len(samples) and count.isdigit()
        return RayReport(
            fresh=True,
            idle_seconds=samples[-1].idle_seconds,
            lost_seconds={ip: int(now - time) for ip, time in list(self._lost_at.items())[-MAX_LOST:]},
            workers=len(least.idle_seconds),
            unmet=[Demand(resources=dict(s), count=n) for s, n in least.unmet.most_common(MAX_DEMANDS)],
            wish=min(int(count), MAX_WISH) if lasting else 0,
            calm_seconds=int(samples[-1].time - self._calm_since),
        )


def _requests(state: Any) -> Iterator[tuple[Mapping[str, float], int]]:
    for pending in state.pending_resource_requests:
        yield pending.request.resources_bundle, pending.count
    for group in state.pending_gang_resource_requests:
        yield from ((request.resources_bundle, 1) for request in group.requests)


def _place(shape: Shape, count: int, free: list[dict[str, float]]) -> int:
    """Takes room for as many as fit, and returns how many do not."""
    for node in free:
        if placed := min(count, how_many_fit(shape, node)):
            count -= placed
            for name, amount in shape:
                node[name] -= placed * amount
    return count
