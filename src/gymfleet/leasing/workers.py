"""A job's workers as Ray sees them."""

import contextlib
import os
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from gymfleet.errors import RayUnreachable
from gymfleet.leasing.lease import Unavailable, describe, recipe_changed
from gymfleet.process.waiting import Wait
from gymfleet.raycompat.actors import store_value
from gymfleet.raycompat.shared import repeated_if_lost
from gymfleet.spec import names
from gymfleet.spec.reports import MAX_WISH
from gymfleet.wire.messages import Description

# How long a worker gets to describe itself before another is asked too. Each must start a process for that.
_ANSWER_SECONDS = 5
# The options of a task whose process is to end with it, since no actor could use that process afterwards.
ONCE = {"num_cpus": 0, "max_retries": 0, "max_calls": 1}


def placement(resource: str, recipe_hash: str) -> dict[str, Any]:
    """The options of an actor that backs one lease. During an update, workers have different recipes."""
    return {
        "num_cpus": 0,
        "resources": {resource: 1},
        "label_selector": {names.RECIPE_LABEL: recipe_hash},
        # Inside a placement group, such as Tune's, the resource would otherwise be refused.
        "scheduling_strategy": "DEFAULT",
    }


def require_recipe_somewhere(resource: str, recipe_hash: str) -> None:
    """Raises RecipeChanged if the job has workers, and none runs that recipe."""
    recipes = {node["Labels"].get(names.RECIPE_LABEL) for node in _nodes(resource)}
    if recipes and recipe_hash not in recipes:
        raise recipe_changed()


@repeated_if_lost
def _nodes(resource: str) -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and resource in node["Resources"]]


class Workers:
    """Counts a job's simulators, asks what they run, and says why none can be had."""

    def __init__(
        self, namespace: str, job: str, local: bool = False, obstacle: Callable[[], str] = str
    ) -> None:
        """`obstacle` asks Kubernetes why the job is not ready, and raises if it has ended."""
        self._obstacle = obstacle
        self.namespace, self.job = namespace, job
        self.resource = names.ray_resource(namespace, job)
        self.client_paths: list[str] = []
        self.local = local
        self.source_folder = Path()
        """In a local run, the working directory of the job's processes."""
        self.known: Description | None = None

    @classmethod
    def on_this_machine(cls, namespace: str, job: str, source_folder: Path = Path()) -> Self:
        """Returns the workers of a local run, whose runners can import whatever this process can."""
        workers = cls(namespace, job, local=True)
        workers.client_paths = [os.path.abspath(path) for path in sys.path]
        workers.source_folder = source_folder.absolute()
        return workers

    @repeated_if_lost
    def simulators(self) -> int:
        return int(ray.cluster_resources().get(self.resource, 0))

    def has_gateways(self) -> bool:
        """Whether simulators call in, as far as is known without waiting for a worker."""
        if self.known:
            return bool(self.known.external)
        return any(names.EXTERNAL_LABEL in node["Labels"] for node in _nodes(self.resource))

    @repeated_if_lost
    def free_simulators(self) -> int:
        return int(ray.available_resources().get(self.resource, 0))

    @repeated_if_lost
    def ask_for_simulators(self, simulators: int | None) -> None:
        """Grows a fleet that autoscales, if repeated every second. Unlike an actor, it joins no queue."""
        value = f"{simulators or MAX_WISH} {secrets.token_hex(4)}"
        store_value(names.WISH_NAMESPACE, self.resource, value)

    @contextlib.contextmanager
    def asking_for(self, bundles: list[dict[str, float]]) -> Iterator[Any]:
        """Yields a placement group, which is granted whole or not at all, and shows as demand until then."""
        group = ray.util.placement_group(bundles)
        try:
            yield group
        finally:
            ray.util.remove_placement_group(group)

    def description(self, timeout: float | None) -> Description:
        """What the first worker to reply runs. The answer is kept, so that a later change is noticed."""
        if self.known is None:
            try:
                self.known = self._ask_any_worker(Wait(timeout, logged=not self.local))
            except ConnectionError as error:
                # Only on the user's own connection. A job that cannot build its env fails, and its head goes.
                raise RayUnreachable(
                    f"the Ray head of {self.job} has gone; see the job's conditions"
                ) from error
        return self.known

    @repeated_if_lost
    def _ask_any_worker(self, wait: Wait) -> Description:
        at_zero = not _nodes(self.resource)
        with self.asking_for([{self.resource: 1}]) if at_zero else contextlib.nullcontext():
            return self._first_description(wait)

    def _first_description(self, wait: Wait) -> Description:
        asked: dict[str, object] = {}
        cause = ""
        while True:
            # Pinned to a node rather than to the resource, all of which others may be holding.
            if unasked := [n["NodeID"] for n in _nodes(self.resource) if n["NodeID"] not in asked]:
                # At random, since a draining node refuses at once, and would always be next.
                node = secrets.choice(unasked)
                strategy = NodeAffinitySchedulingStrategy(node, soft=False)
                asked[node] = ray.remote(**ONCE, scheduling_strategy=strategy)(describe).remote()
            for node, call in list(asked.items()):
                if ray.wait([call], timeout=_ANSWER_SECONDS / len(asked))[0]:
                    try:
                        description: Description = ray.get(call)
                        return description
                    except (RayError, Unavailable) as error:
                        cause = str(error).strip().rpartition("\n")[2]
                        del asked[node]
            wait.check(lambda: self.shortage(cause))  # noqa: B023
            time.sleep(0.1)

    @repeated_if_lost
    def shortage(self, cause: str, wanted: int = 1) -> str:
        """Why that many simulators cannot be had."""
        count, more = self.simulators(), "raise replicas (or autoscaling.maxReplicas) or simulatorsPerReplica"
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
        if obstacle := self._obstacle():
            return f"{self.namespace}/{self.job} has no ready worker: {obstacle}"
        others = sorted(
            r.removeprefix("gymfleet/") for r in ray.cluster_resources() if r.startswith("gymfleet/")
        )
        hint = (
            f"this Ray cluster has {', '.join(others)}"
            if others
            else "see its replicas and its Ready condition"
        )
        return f"{self.namespace}/{self.job} has no ready worker; {hint}"
