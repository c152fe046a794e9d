"""Steps a second: samplers, vector envs, and `collect`."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import peers
from benchmarks.fleets import launched, manifest
from benchmarks.pairs import Figure, interleaved, rate_of, timed
from benchmarks.work import BREAKOUT, CARTPOLE, METAWORLD, PANDA, PROCESSES, Work, policy_for
from gymfleet.collect.dataset import DatasetWriter
from gymfleet.collect.folder import Folder
from gymfleet.collect.tally import Tally
from gymfleet.spec.load import load

_RATE = "steps/s"
_FRAGMENT_STEPS = 200
_COLLECTED_EPISODES = 96


def sampler() -> Iterator[Figure]:
    for work, of_bare, of_rllib in ((CARTPOLE, 0.70, 10), (METAWORLD, 0.92, 1.4), (PANDA, 0.95, 1.0)):
        ours, bare, rllib = _sampler_rates(work)
        yield Figure(f"Sampler, {work.name}", "A bare loop", _RATE, ours, bare, of_bare)
        yield Figure(f"Sampler, {work.name}", "RLlib EnvRunners", _RATE, ours, rllib, of_rllib)


def vector_env() -> Iterator[Figure]:
    both = {"`AsyncVectorEnv`": peers.async_vector_env, "`SubprocVecEnv`": peers.subproc_vec_env}
    for work, target in ((CARTPOLE, 5), (METAWORLD, 1.5), (PANDA, 1.2), (BREAKOUT, 1.0)):
        rivals = list(both.items())[: 1 if work is BREAKOUT else 2]
        with contextlib.ExitStack() as stack:
            others = [stack.enter_context(peers.apart(peer, work)) for _, peer in rivals]
            fleet = stack.enter_context(launched(**work.spec(peers.VECTOR_ENVS // PROCESSES)))
            envs = fleet.vector_env(peers.VECTOR_ENVS, autoreset_mode="SameStep")
            policy = policy_for(fleet.observation_space, fleet.action_space)
            ours, *theirs = interleaved(
                *map(rate_of, (peers.stepper_of(envs, envs.reset(seed=0)[0], policy), *others))
            )
        for (name, _), rates in zip(rivals, theirs, strict=True):
            yield Figure(f"`vector_env(16)`, {work.name}", name, _RATE, ours, rates, target)


def collect() -> Iterator[Figure]:
    """The same episodes, with and without the writer that `collect` uses."""
    with (
        manifest(**PANDA.spec(), collect={"episodes": _COLLECTED_EPISODES}) as path,
        launched(**PANDA.spec()) as fleet,
        fleet.sampler(policy_for(fleet.observation_space, fleet.action_space)) as sampler,
    ):
        job = load(path).job

        def rate(to_disk: bool) -> float:
            tally = Tally()

            def run() -> None:
                with contextlib.ExitStack() as stack:
                    add = tally.count
                    if to_disk:
                        place = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                        folder = stack.enter_context(contextlib.closing(Folder(place, job, "never")))
                        add = stack.enter_context(DatasetWriter(folder, job, fleet.description, tally)).add
                    for episode in sampler.episodes(_COLLECTED_EPISODES, start=0):
                        add(episode)

            seconds = timed(run)
            return tally.steps / seconds

        rate(True)
        ours, theirs = interleaved(lambda: rate(True), lambda: rate(False))
    yield Figure("`collect` to disk, PandaReach", "The sampler alone", _RATE, ours, theirs, 0.9)


def _sampler_rates(work: Work) -> list[list[float]]:
    with (
        peers.apart(peers.bare_loop, work, PROCESSES) as bare,
        launched(**work.spec()) as fleet,
        fleet.sampler(policy_for(fleet.observation_space, fleet.action_space)) as sampler,
        peers.env_runners(work) as rllib,
    ):

        def ours(steps: int) -> int:
            return sum(map(len, sampler.fragments(_FRAGMENT_STEPS, total=steps)))

        return interleaved(*map(rate_of, (ours, bare, rllib)))
