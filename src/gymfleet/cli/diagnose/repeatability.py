"""Whether an env's episodes follow from their seeds alone."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

from gymfleet.cli.diagnose.budget import Budget, OutOfTime
from gymfleet.cli.diagnose.findings import Finding
from gymfleet.cli.diagnose.simulator import SEED, Trial, TrialSimulator, start_simulator
from gymfleet.spec.model import RolloutJob

OTHER_SEED = 2_000_003
_EARLIER_EPISODES, _SEEDS_TRIED = 3, 12


@dataclass
class Repeatability:
    """Compares other runs from SEED with `first`, the first episode that the simulator `used` ran.

    The check `seeds` must come before the others, which mean nothing for an env that never repeats.
    """

    job: RolloutJob
    used: TrialSimulator
    first: Trial
    budget: Budget
    repeats: bool = False

    def seeds(self) -> Iterator[Finding]:
        if not self.job.spec.env.can.seeds_episodes:
            why = "a Unity scene takes no seed for an episode, so runs do not repeat"
            yield Finding("seeds", "warn", why)
            return
        with self._new_simulator() as twin:
            if difference := self.first.first_difference(twin.run(SEED)):
                yield Finding(
                    "seeds",
                    "warn",
                    f"two new simulators given one seed differ at {difference}, so runs, retries and replays "
                    "do not repeat; call super().reset(seed=seed) in reset(), and draw only from "
                    "self.np_random",
                )
                return
            self.repeats = True
            with self._new_simulator() as other:
                yield self._seeds_matter(twin, other)

    def history(self) -> Iterator[Finding]:
        if not self.repeats:
            yield Finding("history", "warn", "this cannot be told until the env honours its seed")
            return
        for number in self.budget.rounds(_EARLIER_EPISODES):
            self.used.run(OTHER_SEED + number - 1, action_seed=number)
            if difference := self.first.first_difference(self.used.run(SEED)):
                yield self._depends_on_history(difference)
                return
        same = "a used env gives the same episode as a new one"
        if number < _EARLIER_EPISODES:
            yield Finding("history", "part", f"cut short after {number} of {_EARLIER_EPISODES} tries: {same}")
        else:
            yield Finding("history", "pass", same)

    def neighbours(self) -> Iterator[Finding]:
        if not self.repeats:
            return
        with self._new_simulator() as fresh:
            difference = self.first.first_difference(fresh.run(SEED, with_neighbour=True))
        if difference:
            yield Finding(
                "neighbours",
                "warn",
                f"an episode differs at {difference} when another runs in its simulator, as with the global "
                "random generators; set envsPerSimulator to 1 and raise simulatorsPerReplica",
            )
        else:
            yield Finding("neighbours", "pass", "envs in one simulator do not affect each other")

    def _new_simulator(self) -> AbstractContextManager[TrialSimulator]:
        return start_simulator(self.job, self.budget, self.used.tried)

    def _seeds_matter(self, twin: TrialSimulator, other: TrialSimulator) -> Finding:
        """Gives two simulators different seeds, many times over, since an env may have only a few starts."""
        trial, varies = self.first, False
        for number in self.budget.rounds(_SEEDS_TRIED):
            if trial.first_difference(other.run(OTHER_SEED + number)):
                return Finding("seeds", "pass", "one seed gives one episode, and another seed another")
            trial = twin.run(SEED + number)
            varies |= bool(trial.first_difference(self.first))
        if number < _SEEDS_TRIED:
            so_far = "one seed gives one episode, but no other seed has given another yet"
            return Finding("seeds", "part", f"cut short after {number} of {_SEEDS_TRIED} tries: {so_far}")
        if varies:
            return Finding(
                "seeds",
                "fail",
                "the env ignores its seed, and its episodes vary in the same order in every simulator, so "
                "they would repeat each other; seed its generator from the seed that reset() gets",
            )
        return Finding("seeds", "pass", "no randomness showed: its episodes differ only by their actions")

    def _depends_on_history(self, difference: str) -> Finding:
        renews = self.job.spec.health.recycle.after_episodes == 1
        differs = f"a used env and a new one differ at {difference}, so episodes depend on those before them"
        try:
            counts_episodes = self._counts_episodes()
        except OutOfTime:
            return Finding("history", "warn", f"{differs}; to learn the cure, raise --seconds")
        if counts_episodes:
            scenes = "each env starts at the first scene, also one that replaces another"
            if renews:
                scenes = "recycle.afterEpisodes is 1, so every episode gets the first scene; leave that out"
            return Finding(
                "history",
                "warn",
                f"an episode depends on how many the env has had, as if it counted through scenes: {scenes}. "
                "To have episodes repeat, choose the scene from the seed",
            )
        if renews:
            why = "every episode gets a new env, since recycle.afterEpisodes is 1"
            return Finding("history", "pass", why)
        return Finding("history", "warn", f"{differs}; set health.recycle.afterEpisodes to 1")

    def _counts_episodes(self) -> bool:
        """Whether a reset alone changes the next episode, or any two earlier episodes change it alike."""
        with self._new_simulator() as one:
            one.reset(OTHER_SEED)
            if self.first.first_difference(one.run(SEED)):
                return True
        seconds = []
        for earlier in range(2):
            with self._new_simulator() as simulator:
                simulator.run(OTHER_SEED + earlier, action_seed=1 + earlier)
                seconds.append(simulator.run(SEED))
        return bool(self.first.first_difference(seconds[0])) and not seconds[0].first_difference(seconds[1])
