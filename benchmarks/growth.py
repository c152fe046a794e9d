"""Ten times the usual size. A ratio of 1 means that the cost has grown as the work has."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import replace

from benchmarks import peers
from benchmarks.figure import Figure
from benchmarks.fleets import launched
from benchmarks.pairs import Stepper, interleaved, rate_of
from benchmarks.throughput import collect_rate
from benchmarks.work import CARTPOLE, PROCESSES, Work, policy_for

_RATE = "steps/s"


def growth() -> Iterator[Figure]:
    spec = CARTPOLE.spec()
    with launched(**spec) as fleet, fleet.sampler() as sampler:
        many, few = (functools.partial(collect_rate, spec, fleet, sampler, n) for n in (20_000, 2_000))
        few()
        ours, theirs = interleaved(many, few)
    yield Figure("20,000 episodes into one dataset", "2,000", _RATE, ours, theirs)
    yield _long_episode()
    yield _many_envs()


def _long_episode() -> Figure:
    tasks = [{"name": str(steps), "kwargs": {"max_episode_steps": steps}} for steps in (100_000, 10_000)]
    spec = {"env": {"id": "Pendulum-v1", "tasks": tasks}, "simulatorsPerReplica": PROCESSES}
    with launched(**spec) as fleet:
        samplers = [fleet.sampler(envs=1, task=str(task["name"])) for task in tasks]
        long, short = (functools.partial(collect_rate, spec, fleet, sampler, 1) for sampler in samplers)
        for warm_up in (long, short):
            warm_up()
        ours, theirs = interleaved(long, short)
    return Figure("One episode of 100,000 steps, to disk", "10,000", _RATE, ours, theirs)


def _many_envs() -> Figure:
    many, few = (replace(CARTPOLE, envs=count // PROCESSES) for count in (256, 26))
    with peers.apart(_vector_env, many) as large, peers.apart(_vector_env, few) as small:
        ours, theirs = interleaved(rate_of(large), rate_of(small))
    return Figure("`vector_env(256)`, CartPole", "`vector_env(26)`", _RATE, ours, theirs)


@contextlib.contextmanager
def _vector_env(work: Work) -> Iterator[Stepper]:
    with launched(**work.spec()) as fleet:
        envs = fleet.vector_env(PROCESSES * work.envs, autoreset_mode="SameStep")
        policy = policy_for(fleet.observation_space, fleet.action_space)
        yield peers.stepper_of(envs, envs.reset(seed=0)[0], policy)
