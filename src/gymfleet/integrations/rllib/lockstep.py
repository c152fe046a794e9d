"""Gymnasium envs under RLlib's own EnvRunner."""

from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium.vector import AutoresetMode
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from gymfleet.episodes.seeds import episode_seed
from gymfleet.integrations.rllib.placement import LeavesADrainingWorker, provider_of
from gymfleet.vector.vector_env import FleetVectorEnv


class RunnerEnvs(FleetVectorEnv):
    """What an EnvRunner builds. It steps the simulators of the worker whose units the runner holds."""

    def __init__(self, context: Mapping[str, Any]) -> None:
        provider = provider_of(context)
        count, wait_timeout = context["num_envs"], context["wait_timeout"]
        super().__init__(provider, count, AutoresetMode.NEXT_STEP, wait_timeout, task=context["task"])

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        # Runners get consecutive seeds, so adding each env's position would give neighbours the same ones.
        if isinstance(seed, int):
            seed = [episode_seed(seed, slot) for slot in range(self.num_envs)]
        return super().reset(seed=seed, options=options)


class FleetEnvRunner(LeavesADrainingWorker, SingleAgentEnvRunner):  # type: ignore[misc]
    """RLlib's own EnvRunner, except that it leaves a worker that is draining."""
