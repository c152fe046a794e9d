"""RLlib, on its current API stack, on a fleet."""

import math
import os
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import ray
from gymnasium.vector import AutoresetMode
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from gymfleet.client.fleet import Fleet, Timeout, require_fleet
from gymfleet.episodes.seeds import episode_seed
from gymfleet.errors import UsageError
from gymfleet.leasing.lease import worker_is_draining
from gymfleet.leasing.provider import SimulatorProvider
from gymfleet.leasing.tasks import for_lockstep, require_autoreset_mode
from gymfleet.leasing.workers import Workers
from gymfleet.process.waiting import Wait
from gymfleet.spec import names
from gymfleet.vector.vector_env import FleetVectorEnv

# RLlib drops a sample that takes longer, and by default that is less than a simulator may take to start.
_SAMPLE_SECONDS = 600.0
_SETTLE_SECONDS = 3
_DEFAULT_TIMEOUTS = {"sample_timeout_s": 60.0, "evaluation_sample_timeout_s": 120.0}


def configure(config: Any, fleet: Fleet, *, task: str | None = None, wait_timeout: Timeout = ...) -> Any:
    """Changes an AlgorithmConfig so that its EnvRunners run on the fleet's workers, and returns it.

    Example::

        algorithm = configure(PPOConfig().env_runners(num_env_runners=2), fleet).build_algo()

    Call it last: it reads the config's numbers of runners and of envs, and waits for enough workers.
    """
    if isinstance(config, type) or not hasattr(config, "env_runners"):
        raise TypeError(f"config must be an AlgorithmConfig, such as PPOConfig(), not {config!r:.60}")
    require_fleet(fleet)
    wait_timeout = fleet.timeout_for(wait_timeout)
    if not (config.enable_env_runner_and_connector_v2 and config.enable_rl_module_and_learner):
        raise UsageError("a fleet needs RLlib's current API stack; leave out api_stack(...=False)")
    if config.is_multi_agent:
        raise UsageError("a fleet's envs have one agent each; leave out multi_agent(...)")
    if config.env_config and config.env is not RunnerEnvs:
        warnings.warn("env_config is not used: the env's arguments are the job's env.kwargs", stacklevel=2)
    description = for_lockstep(fleet.description, task)
    require_autoreset_mode(description, AutoresetMode.NEXT_STEP)
    recipe = {
        "namespace": fleet.namespace,
        "job": fleet.name,
        "recipe_hash": description.recipe_hash,
        "task": task,
        "wait_timeout": wait_timeout,
    }
    config.env_config = {}
    config.environment(RunnerEnvs, env_config=recipe)
    _place_runners(config, fleet)
    _await_room(config, fleet, wait_timeout)
    _place_learner(config, fleet)
    for name, default in _DEFAULT_TIMEOUTS.items():
        if getattr(config, name) == default:
            setattr(config, name, _SAMPLE_SECONDS)
    return config


class RunnerEnvs(FleetVectorEnv):
    """What an EnvRunner builds. It steps the simulators of the worker whose units the runner holds."""

    def __init__(self, context: Mapping[str, Any]) -> None:
        workers = Workers(context["namespace"], context["job"])
        provider = SimulatorProvider(workers, recipe_hash=context["recipe_hash"])
        count, wait_timeout = context["num_envs"], context["wait_timeout"]
        super().__init__(provider, count, AutoresetMode.NEXT_STEP, wait_timeout, task=context["task"])

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        # Runners get consecutive seeds, so adding each env's position would give neighbours the same ones.
        if isinstance(seed, int):
            seed = [episode_seed(seed, slot) for slot in range(self.num_envs)]
        return super().reset(seed=seed, options=options)


class _LeavesADrainingWorker:
    def sample(self, *args: Any, **kwargs: Any) -> Any:
        # RLlib has the last sample by now. Ray restarts a runner that dies, but not one that exits in order.
        if worker_is_draining():
            os._exit(1)
        return super().sample(*args, **kwargs)  # type: ignore[misc]


class FleetEnvRunner(_LeavesADrainingWorker, SingleAgentEnvRunner):  # type: ignore[misc]
    """RLlib's own EnvRunner, except that it leaves a worker that is draining."""


def _place_runners(config: Any, fleet: Fleet) -> None:
    each, in_a_pod = fleet.description.envs_per_simulator, fleet.description.simulators_per_replica
    envs = config.num_envs_per_env_runner if config.num_envs_per_env_runner > 1 else each
    if (units := math.ceil(envs / each)) > in_a_pod:
        raise UsageError(
            f"num_envs_per_env_runner is {envs}, and a runner has the envs of one worker, which are "
            f"{each * in_a_pod}; lower it, or raise envsPerSimulator or simulatorsPerReplica"
        )
    runner = config.env_runner_cls or FleetEnvRunner
    if not issubclass(runner, _LeavesADrainingWorker):
        runner = type(runner.__name__, (_LeavesADrainingWorker, runner), {})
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


def _await_room(config: Any, fleet: Fleet, wait_timeout: float | None) -> None:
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


def _place_learner(config: Any, fleet: Fleet) -> None:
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
