"""Whether an env's episodes follow from their seeds alone."""

from collections.abc import Iterator

from gymfleet.cli.diagnose.findings import Finding
from gymfleet.cli.diagnose.simulator import Trial, TrialSimulator, start_simulator
from gymfleet.spec.model import RolloutJob

SEED, OTHER_SEED = 1_000_003, 2_000_003
_EARLIER_EPISODES, _SEEDS_TRIED = 3, 12


def check_repeatability(job: RolloutJob, used: TrialSimulator, first: Trial) -> Iterator[Finding]:
    """Compares other runs from SEED with `first`, the first episode that the simulator `used` ran."""
    if not job.spec.env.can.seeds_episodes:
        yield Finding("seeds", "warn", "a Unity scene takes no seed for an episode, so runs do not repeat")
        return
    with start_simulator(job) as twin:
        if difference := first.first_difference(twin.run(SEED)):
            yield Finding(
                "seeds",
                "warn",
                f"two new simulators given one seed differ at {difference}, so runs, retries and replays do "
                "not repeat; call super().reset(seed=seed) in reset(), and draw only from self.np_random",
            )
            yield Finding("history", "warn", "this cannot be told until the env honours its seed")
            return
        with start_simulator(job) as other:
            finding = _seeds_matter(first, twin, other)
    yield finding
    yield _history(job, used, first)
    if job.spec.envs_per_simulator > 1:
        yield _neighbours(job, first)


def _seeds_matter(first: Trial, twin: TrialSimulator, other: TrialSimulator) -> Finding:
    """Gives two simulators different seeds, many times over, since an env may have only a few starts."""
    trial, varies = first, False
    for number in range(1, _SEEDS_TRIED + 1):
        if trial.first_difference(other.run(OTHER_SEED + number)):
            return Finding("seeds", "pass", "one seed gives one episode, and another seed another")
        trial = twin.run(SEED + number)
        varies |= bool(trial.first_difference(first))
    if varies:
        return Finding(
            "seeds",
            "fail",
            "the env ignores its seed, and its episodes vary in the same order in every simulator, so they "
            "would repeat each other; seed its generator from the seed that reset() gets",
        )
    return Finding("seeds", "pass", "no randomness showed: its episodes differ only by their actions")


def _history(job: RolloutJob, used: TrialSimulator, first: Trial) -> Finding:
    renews = job.spec.health.recycle.after_episodes == 1
    for earlier in range(_EARLIER_EPISODES):
        used.run(OTHER_SEED + earlier, action_seed=1 + earlier)
        if difference := first.first_difference(used.run(SEED)):
            break
    else:
        return Finding("history", "pass", "a used env gives the same episode as a new one")
    if _counts_episodes(job, first):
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
        return Finding("history", "pass", "every episode gets a new env, since recycle.afterEpisodes is 1")
    return Finding(
        "history",
        "warn",
        f"a used env and a new one differ at {difference}, so episodes depend on those before them; "
        "set health.recycle.afterEpisodes to 1",
    )


def _counts_episodes(job: RolloutJob, first: Trial) -> bool:
    """Whether a reset alone changes the next episode, or any two earlier episodes change it alike."""
    with start_simulator(job) as one:
        one.first_observation(OTHER_SEED)
        if first.first_difference(one.run(SEED)):
            return True
    seconds = []
    for earlier in range(2):
        with start_simulator(job) as simulator:
            simulator.run(OTHER_SEED + earlier, action_seed=1 + earlier)
            seconds.append(simulator.run(SEED))
    return bool(first.first_difference(seconds[0])) and not seconds[0].first_difference(seconds[1])


def _neighbours(job: RolloutJob, first: Trial) -> Finding:
    with start_simulator(job) as fresh:
        difference = first.first_difference(fresh.run(SEED, with_neighbour=True))
    if difference:
        return Finding(
            "neighbours",
            "warn",
            f"an episode differs at {difference} when another runs in its simulator, as with the global "
            "random generators; set envsPerSimulator to 1 and raise simulatorsPerReplica",
        )
    return Finding("neighbours", "pass", "envs in one simulator do not affect each other")
