"""A sampler on mpe2 with default settings, beside a plain loop and RLlib's multi-agent EnvRunners.

A step is one of the env, in which all three agents act. On every side, one call of the policy answers them.
"""

import contextlib
import importlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.figure import RATE, Figure
from benchmarks.fleets import launched
from benchmarks.options import OPTIONS
from benchmarks.pairs import PROCESSES, Stepper, interleaved_by_name, rate_of
from benchmarks.rollouts import sampler_rate
from benchmarks.work import Mlp, Work

_SAMPLER, _LOOP, _RLLIB = "Sampler", "A plain loop", "RLlib multi-agent EnvRunners"
_SECONDS = 2.5
_MODULE = "mpe2.simple_spread_v4"
SPREAD = Work("mpe2 simple_spread", {"type": "pettingzoo", "factory": f"{_MODULE}:parallel_env"}, _MODULE)


def agents() -> Iterator[Figure]:
    with contextlib.ExitStack() as stack:
        loop = stack.enter_context(peers.apart(plain_loop, SPREAD, PROCESSES))
        fleet = stack.enter_context(launched(**SPREAD.spec()))
        sampled, _ = sampler_rate(fleet, _policy_for(_make(SPREAD)))
        measures = {_LOOP: rate_of(loop, _SECONDS), _SAMPLER: sampled}
        if OPTIONS.wants_side(_RLLIB):
            measures[_RLLIB] = rate_of(stack.enter_context(_env_runners(SPREAD)), _SECONDS)
        rates = interleaved_by_name(measures)
    for theirs in _LOOP, _RLLIB:
        if theirs in rates:
            yield Figure(f"{_SAMPLER}, {SPREAD.name}", theirs, RATE, rates[_SAMPLER], rates[theirs])


@contextlib.contextmanager
def plain_loop(work: Work) -> Iterator[Stepper]:
    """What a user would write for one env. It neither seeds its episodes, checks nor keeps anything."""
    env = _make(work)
    policy, observations = _policy_for(env), env.reset(seed=os.getpid())[0]

    def step(steps: int) -> int:
        nonlocal observations
        for _ in range(steps):
            actions = policy(np.array([observations[agent] for agent in env.agents]))
            observations = env.step(dict(zip(env.agents, actions, strict=True)))[0]
            if not env.agents:
                observations = env.reset()[0]
        return steps

    yield step


def _env_runners(work: Work) -> contextlib.AbstractContextManager[Stepper]:
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
    from ray.rllib.core.rl_module.rl_module import RLModuleSpec
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv

    from benchmarks.rllib_module import MlpModule

    config = PPOConfig().multi_agent(policies={"all"}, policy_mapping_fn=lambda *_, **__: "all")
    config.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs={"all": RLModuleSpec(MlpModule)}))
    return peers.env_runners_of(config, lambda: ParallelPettingZooEnv(_make(work)))


def _make(work: Work) -> Any:
    return importlib.import_module(work.module).parallel_env()


def _policy_for(env: Any) -> Mlp:
    agent = env.possible_agents[0]
    return Mlp(env.observation_space(agent), env.action_space(agent))
