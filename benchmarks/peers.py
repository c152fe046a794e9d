"""What users run today. Each gets a new process, from which it may fork as it usually would."""

import contextlib
import math
import multiprocessing
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import gymnasium

from benchmarks.pairs import PROCESSES, Stepper
from benchmarks.work import Work, policy_for
from gymfleet.raycompat.node import is_listening
from tests.support.waiting import wait_for

VECTOR_ENVS = 16
# What each of two EnvRunners samples at a time for PPO's default batch.
_ROLLOUT_STEPS = 2000
Peer = Callable[[Work], contextlib.AbstractContextManager[Stepper]]


@contextlib.contextmanager
def plain_loop(work: Work) -> Iterator[Stepper]:
    """What a user would write for one env. It neither seeds its episodes, checks nor keeps anything."""
    env = work.make()
    policy = policy_for(env.observation_space, env.action_space)
    observation = env.reset(seed=os.getpid())[0]
    is_dict = isinstance(observation, dict)

    def step(steps: int) -> int:
        nonlocal observation
        for _ in range(steps):
            batch = {key: value[None] for key, value in observation.items()} if is_dict else observation[None]
            observation, _, terminated, truncated, _ = env.step(policy(batch)[0])
            if terminated or truncated:
                observation = env.reset()[0]
        return steps

    yield step


def stepper_of(envs: Any, observations: Any, policy: Callable[[Any], Any]) -> Stepper:
    """Steps any vector env that resets in the same step, so that each step counted is a real one."""

    def step(steps: int) -> int:
        nonlocal observations
        for _ in range(rounds := max(1, steps // envs.num_envs)):
            observations = envs.step(policy(observations))[0]
        return int(rounds * envs.num_envs)

    return step


@contextlib.contextmanager
def async_vector_env(work: Work) -> Iterator[Stepper]:
    envs = gymnasium.vector.AsyncVectorEnv(
        [work.make] * VECTOR_ENVS, context="fork", autoreset_mode="SameStep"
    )
    with contextlib.closing(envs):
        yield stepper_of(
            envs, envs.reset(seed=0)[0], policy_for(envs.single_observation_space, envs.single_action_space)
        )


@contextlib.contextmanager
def sync_vector_env(work: Work) -> Iterator[Stepper]:
    """With no process and no message, it shows what any vector env of light envs could reach."""
    with contextlib.closing(
        gymnasium.vector.SyncVectorEnv([work.make] * VECTOR_ENVS, autoreset_mode="SameStep")
    ) as envs:
        yield stepper_of(
            envs, envs.reset(seed=0)[0], policy_for(envs.single_observation_space, envs.single_action_space)
        )


@contextlib.contextmanager
def subproc_vec_env(work: Work) -> Iterator[Stepper]:
    from stable_baselines3.common.vec_env import SubprocVecEnv

    work.make().close()  # so that the workers inherit the engine's modules
    with contextlib.closing(SubprocVecEnv([work.make] * VECTOR_ENVS, "fork")) as envs:
        yield stepper_of(envs, envs.reset(), policy_for(envs.observation_space, envs.action_space))


@contextlib.contextmanager
def envpool_env(work: Work) -> Iterator[Stepper]:
    """EnvPool's envs are C++, in threads. Breakout gives whole colour frames, as Gymnasium's does."""
    import envpool

    name, settings = work.env["id"].removeprefix("ALE/"), {}
    if work.module == "ale_py":
        settings = {"img_height": 210, "img_width": 160, "gray_scale": False, "stack_num": 1, "noop_max": 1}
    envs = envpool.make_gymnasium(name, num_envs=VECTOR_ENVS, num_threads=PROCESSES, **settings)
    yield stepper_of(envs, envs.reset()[0], policy_for(envs.observation_space, envs.action_space))


def env_runners(work: Work) -> contextlib.AbstractContextManager[Stepper]:
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.rl_module import RLModuleSpec

    from benchmarks.rllib_module import MlpModule

    config = PPOConfig().rl_module(rl_module_spec=RLModuleSpec(MlpModule))
    return env_runners_of(config, lambda: gymnasium.wrappers.FlattenObservation(work.make()))


@contextlib.contextmanager
def env_runners_of(config: Any, make: Callable[[], Any]) -> Iterator[Stepper]:
    """Two EnvRunners with one env each, in the Ray cluster that this process is connected to."""
    from ray.rllib.env.env_runner_group import EnvRunnerGroup
    from ray.tune.registry import register_env

    register_env("work", lambda _: make())
    config.environment("work", disable_env_checking=True, normalize_actions=False)
    config.env_runners(num_env_runners=PROCESSES, create_env_on_local_worker=False)
    group = EnvRunnerGroup(config=config, local_env_runner=False)

    def step(steps: int) -> int:
        each, taken = math.ceil(steps / PROCESSES / math.ceil(steps / PROCESSES / _ROLLOUT_STEPS)), 0
        while taken < steps:
            samples = group.foreach_env_runner(
                lambda runner: runner.sample(num_timesteps=each), local_env_runner=False
            )
            taken += sum(len(episode) for sample in samples for episode in sample)
        return taken

    try:
        yield step
    finally:
        group.stop()


@contextlib.contextmanager
def apart(peer: Peer, work: Work, processes: int = 1) -> Iterator[Stepper]:
    """Runs a peer in new processes, which share the steps equally."""
    context, pipes = multiprocessing.get_context("spawn"), []
    with contextlib.ExitStack() as stack:
        for _ in range(processes):
            near, far = context.Pipe()
            process = context.Process(target=_serve, args=(peer, work, far))
            process.start()
            far.close()
            stack.callback(process.join)
            stack.callback(near.send, None)
            pipes.append(near)

        def step(steps: int) -> int:
            for pipe in pipes:
                pipe.send(steps // processes)
            return sum(pipe.recv() for pipe in pipes)

        yield step


@contextlib.contextmanager
def serving(module: str, port: int) -> Iterator[None]:
    """Runs a module that is a policy server on that port."""
    with subprocess.Popen([sys.executable, "-m", module]) as server:
        try:
            wait_for(lambda: is_listening(f"127.0.0.1:{port}"), module)
            yield
        finally:
            server.kill()


def _serve(peer: Peer, work: Work, pipe: Connection) -> None:
    with peer(work) as step:
        while (steps := pipe.recv()) is not None:
            pipe.send(step(steps))
