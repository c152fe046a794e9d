"""Ten times the usual size. A ratio of 1 means that the cost has grown as the work has."""

import functools
from collections.abc import Iterator

from benchmarks import peers
from benchmarks.figure import Figure
from benchmarks.fleets import launched
from benchmarks.pairs import interleaved, rate_of
from benchmarks.throughput import collect_rate
from benchmarks.work import CARTPOLE, PROCESSES, policy_for

_RATE = "steps/s"


def growth() -> Iterator[Figure]:
    spec = CARTPOLE.spec(16)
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
    with launched(env=CARTPOLE.env, simulatorsPerReplica=2 * PROCESSES, envsPerSimulator=128) as fleet:
        policy = policy_for(fleet.observation_space, fleet.action_space)
        rows = [fleet.vector_env(count, autoreset_mode="SameStep") for count in (256, 26)]
        rates = [rate_of(peers.stepper_of(envs, envs.reset(seed=0)[0], policy)) for envs in rows]
        ours, theirs = interleaved(*rates)
    return Figure("`vector_env(256)`, CartPole", "`vector_env(26)`", _RATE, ours, theirs)
