"""RLlib, on its current API stack, on a fleet."""

import warnings
from typing import Any

from gymfleet.client.fleet import Fleet, Timeout, require_fleet
from gymfleet.errors import UsageError
from gymfleet.integrations.rllib.agents import runner_for
from gymfleet.integrations.rllib.external import Callers, train_on_callers
from gymfleet.integrations.rllib.lockstep import FleetEnvRunner, RunnerEnvs
from gymfleet.integrations.rllib.placement import await_room, env_config_for, place_learner, place_runners
from gymfleet.integrations.rllib.turns import AgentEnvs
from gymfleet.leasing.tasks import for_task
from gymfleet.spec.capabilities import capabilities_of


def configure(config: Any, fleet: Fleet, *, task: str | None = None, wait_timeout: Timeout = ...) -> Any:
    """Changes an AlgorithmConfig so that it trains on the fleet's episodes, and returns it.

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
    if config.env_config and config.env not in (RunnerEnvs, AgentEnvs, Callers):
        warnings.warn("env_config is not used: the env's arguments are the job's env.kwargs", stacklevel=2)
    description = for_task(fleet.description, task)
    if config.is_multi_agent and not description.agents:
        raise UsageError("this job's envs have one agent each; leave out multi_agent(...)")
    if capabilities_of(description.env_type).calls_in:
        train_on_callers(config)
    elif description.agents:
        place_runners(config, fleet, runner_for(config, description))
        config.environment(AgentEnvs)
        await_room(config, fleet, wait_timeout)
    else:
        place_runners(config, fleet, config.env_runner_cls or FleetEnvRunner)
        config.environment(RunnerEnvs)
        await_room(config, fleet, wait_timeout)
    config.env_config = env_config_for(fleet, task, wait_timeout)
    place_learner(config, fleet)
    return config
