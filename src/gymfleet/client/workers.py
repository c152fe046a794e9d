"""A job's workers as Ray sees them."""

import time
from collections.abc import Sequence

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from gymfleet.client.lease import Unavailable, describe
from gymfleet.host.patience import Patience
from gymfleet.spec import names
from gymfleet.wire.messages import Description


class Workers:
    def __init__(self, namespace: str, job: str, client_paths: Sequence[str], local: bool) -> None:
        self._namespace, self._job = namespace, job
        self.resource = names.ray_resource(namespace, job)
        self.client_paths = list(client_paths)
        self.local = local
        self._description: Description | None = None

    def simulators(self) -> int:
        return int(ray.cluster_resources().get(self.resource, 0))

    def description(self, timeout: float | None) -> Description:
        """What the first worker to answer runs. It is kept, so that a later change cannot go unnoticed."""
        patience = Patience(timeout)
        asked: dict[str, object] = {}
        cause = ""
        while self._description is None:
            # Pinned to a node rather than to the resource, all of which others may be holding.
            if node := next((node for node in self._nodes() if node not in asked), None):
                strategy = NodeAffinitySchedulingStrategy(node, soft=False)
                asked[node] = ray.remote(num_cpus=0, max_retries=0, scheduling_strategy=strategy)(
                    describe
                ).remote()
            for node, call in list(asked.items()):
                if ray.wait([call], timeout=2 / len(asked))[0]:
                    try:
                        self._description = ray.get(call)
                        break
                    except (RayError, Unavailable) as error:
                        cause = str(error).strip().rpartition("\n")[2]
                        del asked[node]
            else:
                patience.check(lambda: self.shortage(cause))  # noqa: B023
                time.sleep(0.1)
        assert self._description
        return self._description

    def shortage(self, cause: str) -> str:
        """Why no simulator can be had."""
        if count := self.simulators():
            return cause or (
                f"none of the {count} simulators of {self._job} is free; close other samplers, "
                "or raise replicas or simulatorsPerReplica"
            )
        others = sorted(
            r.removeprefix("gymfleet/") for r in ray.cluster_resources() if r.startswith("gymfleet/")
        )
        hint = (
            f"this Ray cluster has {', '.join(others)}"
            if others
            else "see its replicas and its Ready condition"
        )
        return f"{self._namespace}/{self._job} has no ready worker; {hint}"

    def _nodes(self) -> list[str]:
        return [
            node["NodeID"] for node in ray.nodes() if node["Alive"] and self.resource in node["Resources"]
        ]
