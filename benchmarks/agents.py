"""A sampler on mpe2 with default settings, beside a plain loop and RLlib's multi-agent EnvRunners.

A step is one of the env, in which all agents act. On every side, each kind of agent has one batched policy.
"""

import contextlib
import functools
import importlib
import itertools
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
SPREAD, TAG = (
    Work(f"mpe2 {name}", {"type": "pettingzoo", "factory": f"mpe2.{name}_v4:parallel_env"}, f"mpe2.{name}_v4")
    for name in ("simple_spread", "simple_tag")
)


def agents() -> Iterator[Figure]:
    for work in SPREAD, TAG:
        rates = _rates(work) if OPTIONS.wants_env(work.name) else {}
        for theirs in filter(rates.__contains__, (_LOOP, _RLLIB)):
            yield Figure(f"{_SAMPLER}, {work.name}", theirs, RATE, rates[_SAMPLER], rates[theirs])


def _rates(work: Work) -> dict[str, list[float]]:
    with contextlib.ExitStack() as stack:
        loop = stack.enter_context(peers.apart(plain_loop, work, PROCESSES))
        fleet = stack.enter_context(launched(**work.spec()))
        policies = {f"{_kind_of(names[0])}_*": policy for names, policy in _policies_for(_make(work))}
        sampled, _ = sampler_rate(functools.partial(fleet.sampler, agents=policies))
        measures = {_LOOP: rate_of(loop, _SECONDS), _SAMPLER: sampled}
        if OPTIONS.wants_side(_RLLIB):
            measures[_RLLIB] = rate_of(stack.enter_context(_env_runners(work)), _SECONDS)
        return interleaved_by_name(measures)


@contextlib.contextmanager
def plain_loop(work: Work) -> Iterator[Stepper]:
    """What a user would write for one env. It neither seeds its episodes, checks nor keeps anything."""
    env = _make(work)
    policies, observations = _policies_for(env), env.reset(seed=os.getpid())[0]

    def step(steps: int) -> int:
        nonlocal observations
        for _ in range(steps):
            actions: dict[str, Any] = {}
            for names, policy in policies:
                actions.update(zip(names, policy(np.array([observations[it] for it in names])), strict=True))
            observations = env.step(actions)[0]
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

    modules = {_kind_of(agent): RLModuleSpec(MlpModule) for agent in _make(work).possible_agents}
    config = PPOConfig().multi_agent(policies=set(modules), policy_mapping_fn=_kind_of)
    config.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=modules))
    return peers.env_runners_of(config, lambda: ParallelPettingZooEnv(_make(work)))


def _make(work: Work) -> Any:
    return importlib.import_module(work.module).parallel_env()


def _kind_of(agent: str, *_: object, **__: object) -> str:
    return agent.partition("_")[0]


def _policies_for(env: Any) -> list[tuple[list[str], Mlp]]:
    """The agents of each kind, with their policy."""
    kinds = [list(names) for _, names in itertools.groupby(env.possible_agents, _kind_of)]
    return [(names, Mlp(env.observation_space(names[0]), env.action_space(names[0]))) for names in kinds]
