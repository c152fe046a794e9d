"""Steps a second: samplers, vector envs, and `collect`."""

import contextlib
import functools
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from unittest import mock

from benchmarks import peers
from benchmarks.figure import Figure
from benchmarks.fleets import launched, manifest
from benchmarks.pairs import interleaved, rate_of
from benchmarks.work import BREAKOUT, CARTPOLE, METAWORLD, PANDA, PROCESSES, Work, policy_for
from gymfleet import Fleet, Sampler
from gymfleet.runs.folder import Destination
from gymfleet.runs.policy import policies_of
from gymfleet.runs.run import Run
from gymfleet.spec.load import load
from gymfleet.storage.disk import Disk

_RATE = "steps/s"
_COLLECTED_EPISODES = 192


def sampler() -> Iterator[Figure]:
    for work in (CARTPOLE, replace(CARTPOLE, envs=256), METAWORLD, PANDA):
        ours, bare, rllib = _sampler_rates(work)
        name = f"Sampler, {PROCESSES * work.envs} {work.name}"
        yield Figure(name, "A bare loop", _RATE, ours, bare)
        yield Figure(name, "RLlib EnvRunners", _RATE, ours, rllib)


def vector_env() -> Iterator[Figure]:
    both = {"`AsyncVectorEnv`": peers.async_vector_env, "`SubprocVecEnv`": peers.subproc_vec_env}
    for work in (CARTPOLE, METAWORLD, PANDA, BREAKOUT):
        rivals = list(both.items())[: 1 if work is BREAKOUT else 2]
        rivals += [("`SyncVectorEnv`", peers.sync_vector_env)] * (work is CARTPOLE)
        rivals += [("EnvPool", peers.envpool_env)] * (work in (CARTPOLE, BREAKOUT))
        with contextlib.ExitStack() as stack:
            others = [stack.enter_context(peers.apart(peer, work)) for _, peer in rivals]
            fleet = stack.enter_context(launched(**work.spec(peers.VECTOR_ENVS // PROCESSES)))
            envs = fleet.vector_env(peers.VECTOR_ENVS, autoreset_mode="SameStep")
            policy = policy_for(fleet.observation_space, fleet.action_space)
            ours, *theirs = interleaved(
                *map(rate_of, (peers.stepper_of(envs, envs.reset(seed=0)[0], policy), *others))
            )
        for (name, _), rates in zip(rivals, theirs, strict=True):
            yield Figure(f"`vector_env(16)`, {work.name}", name, _RATE, ours, rates)


def collect() -> Iterator[Figure]:
    """Both sides begin the same episodes."""
    with (
        launched(**PANDA.spec()) as fleet,
        fleet.sampler(policy_for(fleet.observation_space, fleet.action_space)) as sampler,
    ):
        rate = functools.partial(collect_rate, PANDA.spec(), fleet, sampler, _COLLECTED_EPISODES)
        rate()
        ours, theirs = interleaved(rate, lambda: _episode_rate(sampler, _COLLECTED_EPISODES))
    yield Figure("`collect` to disk, PandaReach", "The sampler alone", _RATE, ours, theirs)


def collect_rate(spec: dict[str, Any], fleet: Fleet, sampler: Sampler, episodes: int) -> float:
    """Until the dataset, its summary and its report are on the disk. The runners have started already."""
    player = sampler._lazy.open()

    def warm_player(*arguments: Any) -> Any:
        player._store_file = arguments[-1]
        return player

    with (
        manifest(**spec, collect={"episodes": episodes}) as path,
        mock.patch("gymfleet.runs.run.player_class", return_value=warm_player),
        mock.patch.object(player, "close"),
    ):
        job, started = load(path).job, time.perf_counter()
        with Run(job, policies_of(job.spec, None), Destination(Disk(path.parent / "out"), "never")) as run:
            run.play(fleet.provider.workers)
        return float(run.outcome.result["steps"] / (time.perf_counter() - started))


def _episode_rate(sampler: Sampler, episodes: int) -> float:
    started = time.perf_counter()
    return sum(map(len, sampler.episodes(episodes, start=0))) / (time.perf_counter() - started)


def _sampler_rates(work: Work) -> list[list[float]]:
    with (
        peers.apart(peers.bare_loop, work, PROCESSES) as bare,
        launched(**work.spec()) as fleet,
        fleet.sampler(policy_for(fleet.observation_space, fleet.action_space)) as sampler,
        peers.env_runners(work) as rllib,
    ):
        return interleaved(*map(rate_of, (peers.stepper_of_sampler(sampler), bare, rllib)))
