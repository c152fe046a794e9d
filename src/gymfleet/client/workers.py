"""A job's workers as Ray sees them."""

import os
import sys
import time
from collections.abc import Sequence
from typing import Self

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from gymfleet.client.lease import Unavailable, describe
from gymfleet.host.patience import Patience
from gymfleet.spec import names
from gymfleet.wire.messages import Description


class Workers:
    def __init__(
        self, namespace: str, job: str, client_paths: Sequence[str] = (), local: bool = False
    ) -> None:
        self.namespace, self.job = namespace, job
        self.resource = names.ray_resource(namespace, job)
        self.client_paths = list(client_paths)
        self.local = local
        self.known: Description | None = None

    @classmethod
    def on_this_machine(cls, namespace: str, job: str) -> Self:
        """Their runners can import whatever this process can."""
        return cls(namespace, job, [os.path.abspath(path) for path in sys.path], local=True)

    def simulators(self) -> int:
        return int(ray.cluster_resources().get(self.resource, 0))

    def free_simulators(self) -> int:
        return int(ray.available_resources().get(self.resource, 0))

    def description(self, timeout: float | None) -> Description:
        """What the first worker to answer runs. It is kept, so that a later change cannot go unnoticed."""
        patience = Patience(timeout, aloud=not self.local)
        asked: dict[str, object] = {}
        cause = ""
        while self.known is None:
            # Pinned to a node rather than to the resource, all of which others may be holding.
            if node := next((node for node in self._nodes() if node not in asked), None):
                strategy = NodeAffinitySchedulingStrategy(node, soft=False)
                asked[node] = ray.remote(num_cpus=0, max_retries=0, scheduling_strategy=strategy)(
                    describe
                ).remote()
            for node, call in list(asked.items()):
                if ray.wait([call], timeout=2 / len(asked))[0]:
                    try:
                        self.known = ray.get(call)
                        break
                    except (RayError, Unavailable) as error:
                        cause = str(error).strip().rpartition("\n")[2]
                        del asked[node]
            else:
                patience.check(lambda: self.shortage(cause))  # noqa: B023
                time.sleep(0.1)
        assert self.known
        return self.known

    def shortage(self, cause: str, wanted: int = 1) -> str:
        """Why that many simulators cannot be had."""
        count, more = self.simulators(), "raise replicas or simulatorsPerReplica"
        if 0 < count < wanted:
            return (
                f"{wanted} simulators are needed, and {self.job} has {count} in ready workers; "
                f"{more} or envsPerSimulator, or ask for fewer envs"
            )
        if count:
            lack = f"{wanted} simulators are needed at once, and too few" if wanted > 1 else "none"
            return cause or (
                f"{lack} of the {count} simulators of {self.job} {'are' if wanted > 1 else 'is'} free; "
                f"close other samplers and envs, or {more}"
            )
        others = sorted(
            r.removeprefix("gymfleet/") for r in ray.cluster_resources() if r.startswith("gymfleet/")
        )
        hint = (
            f"this Ray cluster has {', '.join(others)}"
            if others
            else "see its replicas and its Ready condition"
        )
        return f"{self.namespace}/{self.job} has no ready worker; {hint}"

    def _nodes(self) -> list[str]:
        return [
            node["NodeID"] for node in ray.nodes() if node["Alive"] and self.resource in node["Resources"]
        ]
