"""Where RLlib's runners and learners go, and how they find the job from there."""

import math
import os
import time
import warnings
from collections.abc import Mapping
from typing import Any

import ray

from gymfleet.client.fleet import Fleet
from gymfleet.errors import UsageError
from gymfleet.leasing.lease import worker_is_draining
from gymfleet.leasing.provider import SimulatorProvider
from gymfleet.leasing.tasks import require_whole_scenes
from gymfleet.leasing.workers import Workers
from gymfleet.process.waiting import Wait
from gymfleet.spec import names

# RLlib drops a sample that takes longer, and by default that is less than a simulator may take to start.
_SAMPLE_SECONDS = 600.0
_SETTLE_SECONDS = 3
_DEFAULT_TIMEOUTS = {"sample_timeout_s": 60.0, "evaluation_sample_timeout_s": 120.0}


def env_config_for(fleet: Fleet, task: str | None, wait_timeout: float | None) -> dict[str, Any]:
    """The plain data from which an EnvRunner in any process builds its envs."""
    return {
        "namespace": fleet.namespace,
        "job": fleet.name,
        "recipe_hash": fleet.description.recipe_hash,
        "task": task,
        "wait_timeout": wait_timeout,
    }


def provider_of(env_config: Mapping[str, Any]) -> SimulatorProvider:
    """The provider of the job that `env_config_for` has named."""
    workers = Workers(env_config["namespace"], env_config["job"])
    return SimulatorProvider(workers, recipe_hash=env_config["recipe_hash"])


class LeavesADrainingWorker:
    """A mixin for EnvRunners on workers."""

    def sample(self, *args: Any, **kwargs: Any) -> Any:
        # RLlib has the last sample by now. Ray restarts a runner that dies, but not one that exits in order.
        if worker_is_draining():
            os._exit(1)
        return super().sample(*args, **kwargs)  # type: ignore[misc]


def place_runners(config: Any, fleet: Fleet, runner: type) -> None:
    """Gives each EnvRunner the units of its simulators, which puts it on their worker."""
    each, in_a_pod = fleet.description.envs_per_simulator, fleet.description.simulators_per_replica
    envs = config.num_envs_per_env_runner if config.num_envs_per_env_runner > 1 else each
    if (units := math.ceil(envs / each)) > in_a_pod:
        raise UsageError(
            f"num_envs_per_env_runner is {envs}, and a runner has the envs of one worker, which are "
            f"{each * in_a_pod}; lower it, or raise envsPerSimulator or simulatorsPerReplica"
        )
    require_whole_scenes(fleet.description, envs)
    if not issubclass(runner, LeavesADrainingWorker):
        runner = type(runner.__name__, (LeavesADrainingWorker, runner), {})
    config.env_runners(
        num_env_runners=max(1, config.num_env_runners),
        num_envs_per_env_runner=envs,
        custom_resources_per_env_runner=config.custom_resources_per_env_runner | {fleet.resource: units},
        gym_env_vectorize_mode="vector_entry_point",
        create_env_on_local_worker=False,
        env_runner_cls=runner,
    )
    if config.evaluation_interval:
        config.evaluation(evaluation_num_env_runners=max(1, config.evaluation_num_env_runners))
    for name, default in _DEFAULT_TIMEOUTS.items():
        if getattr(config, name) == default:
            setattr(config, name, _SAMPLE_SECONDS)


def await_room(config: Any, fleet: Fleet, wait_timeout: float | None) -> None:
    """Waits until the runners fit, since RLlib would wait without a limit, and not say why."""
    workers, in_a_pod = fleet.provider.workers, fleet.description.simulators_per_replica
    runners = config.num_env_runners + config.evaluation_num_env_runners
    units = config.custom_resources_per_env_runner[fleet.resource]
    wait = Wait(wait_timeout, logged=True)

    def room() -> int:
        return int(math.ceil(workers.simulators() / in_a_pod) * (in_a_pod // units))

    def obstacle() -> str:
        return (
            f"RLlib needs room for {runners} EnvRunners, evaluation included, and the ready workers of "
            f"{fleet.name} hold {room()}; raise replicas (or autoscaling.maxReplicas), "
            "or lower num_env_runners"
        )

    if runners > room():
        with workers.asking_for([{fleet.resource: units}] * runners) as group:
            while runners > room():
                wait.check(obstacle)
                time.sleep(0.1)
            if group.wait(1):
                return
    # Ray takes a moment to count what was only held to wake the fleet as free.
    settling = Wait(None)
    while (free := workers.free_simulators()) < runners * units and settling.waited < _SETTLE_SECONDS:
        time.sleep(0.1)
    # This is no error, since whatever holds the simulators may close before the algorithm is built.
    if free < runners * units:
        warnings.warn(
            f"RLlib needs {runners * units} simulators of {fleet.name}, and {free} are free; it will wait "
            "without a limit until other envs, samplers and algorithms are closed",
            stacklevel=3,
        )


def place_learner(config: Any, fleet: Fleet) -> None:
    """Keeps learners, and under Tune the algorithm, on the driver or head, away from the workers' CPUs."""
    resources = ray.cluster_resources()
    places = (names.node_resource(role, f"{fleet.namespace}/{fleet.name}") for role in ("driver", "head"))
    if not (place := next((place for place in places if place in resources), None)):
        return
    # The place decides, and a head has no CPU to ask for.
    if config.num_cpus_for_main_process == 1:
        config.num_cpus_for_main_process = 0
    if config.num_cpus_per_learner == "auto":
        config.num_cpus_per_learner = 0
    config.custom_resources_for_main_process = config.custom_resources_for_main_process or {place: 1}
    config.custom_resources_per_learner = config.custom_resources_per_learner or {place: 1}
