"""`gymfleet check`: will this env work in a fleet, and how fast?"""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gymfleet.cli.diagnose.budget import Budget
from gymfleet.cli.diagnose.files import check_files
from gymfleet.cli.diagnose.findings import Finding, of_fault
from gymfleet.cli.diagnose.policy import check_policy, policies_to_try
from gymfleet.cli.diagnose.process_setup import as_in_a_simulator
from gymfleet.cli.diagnose.repeatability import Repeatability
from gymfleet.cli.diagnose.simulator import (
    SEED,
    Trial,
    TrialFailed,
    TrialSimulator,
    start_simulator,
    try_envs,
)
from gymfleet.cli.diagnose.unread_frames import check_unread_frames
from gymfleet.client.local.layout import LocalSource
from gymfleet.episodes.batches import SpaceMismatch, stack
from gymfleet.errors import FleetError
from gymfleet.leasing.agents import agent_spaces
from gymfleet.leasing.tasks import different_spaces
from gymfleet.runs.datasets.formats import require_storable
from gymfleet.spec.load import Manifest
from gymfleet.spec.model import RolloutJob
from gymfleet.wire.spaces import restore_space

_BASICS = ("build", "reset", "step")
_SOAK_SECONDS, _LEAST_EPISODES, _SAMPLE_SPACING = 3.0, 6, 1.2
_LEAK_BYTES = 2 * 2**20
# The soak ends here, rather than take the machine's memory.
_ENOUGH_GROWTH = 512 * 2**20
_MIB = 2**20


@dataclass
class _Soak:
    """Episodes of random actions in one simulator, with their times and its memory."""

    simulator: TrialSimulator
    episodes: int = 0
    steps: int = 0
    reset_seconds: float = 0
    step_seconds: float = 0
    any_ended: bool = False
    # Samples of the simulator's episodes so far and its bytes.
    memory: list[tuple[int, int]] = field(default_factory=list)

    def play(self, seconds: float = 0, episodes: int = 0) -> None:
        """Plays for that many seconds, and until it has had that many episodes in all."""
        simulator, memory = self.simulator, self.memory
        until = time.monotonic() + seconds
        while time.monotonic() < until or self.episodes < episodes:
            # The intervals grow, so that slow and fast envs both give enough samples.
            if not memory or simulator.episodes >= memory[-1][0] * _SAMPLE_SPACING:
                memory.append((simulator.episodes, simulator.memory()))
                if self.episodes >= _LEAST_EPISODES and memory[-1][1] - memory[0][1] > _ENOUGH_GROWTH:
                    return
            trial = simulator.run(self.episodes, action_seed=self.episodes)
            self.episodes += 1
            self.steps += len(trial.actions)
            self.reset_seconds += trial.reset_seconds
            self.step_seconds += trial.step_seconds
            self.any_ended |= trial.ended
        memory.append((simulator.episodes, simulator.memory()))

    def growth_without_garbage(self) -> float:
        """The bytes that each further episode adds once Python's collector has freed what it can."""
        simulator, episodes = self.simulator, max(2, self.episodes // 4)
        before = simulator.memory()
        simulator.collect_garbage()
        for seed in range(episodes):
            simulator.run(seed, action_seed=seed)
        return (simulator.memory() - before) / episodes


def check(manifest: Manifest, seconds: float) -> Iterator[Finding]:
    """Yields the findings, and ends at the first fault, since later checks would meet the same one."""
    done: list[Finding] = []
    with as_in_a_simulator(manifest.job.spec, manifest) as source:
        try:
            for finding in _findings(manifest, source, Budget(seconds), done):
                done.append(finding)
                yield finding
        except TrialFailed as gone:
            name = gone.fault.phase if gone.fault.phase in _BASICS else "step"
            if done:
                name = "stability"
            elif gone.fault.phase == "render":
                name = "frame"
            else:
                yield from (Finding(passed, "pass", "") for passed in _BASICS[: _BASICS.index(name)])
            yield of_fault(name, gone.fault)


def _findings(
    manifest: Manifest, source: LocalSource, budget: Budget, done: list[Finding]
) -> Iterator[Finding]:
    """Runs the basic checks however long they take, and the others while the budget lasts."""
    env = manifest.job.spec.env
    job = manifest.job.with_spec(env=env.model_copy(update={"tasks": env.tasks[:1]}))
    with contextlib.ExitStack() as stack:
        with budget.announced("build"):
            simulator = stack.enter_context(start_simulator(job, budget))
        soak = _Soak(simulator)
        if env.can.calls_in:
            first = Trial(SEED, [simulator.observation_space.sample()])
            yield Finding("build", "pass", f"a gateway starts in {simulator.build_seconds:.1f} s")
        else:
            with budget.announced("reset and step"):
                first = simulator.run(SEED)
                soak.play(_SOAK_SECONDS, episodes=1)
            yield from _basics(soak)
        yield _spaces(job, simulator, first)

        def files() -> Iterator[Finding]:
            of_policies = [finding.file for finding in done if finding.file]
            yield check_files(manifest, source, [*simulator.files(), *of_policies])

        # The most telling for their time come first. Trying every task costs most, and a run does it too.
        checks: dict[str, Callable[[], Iterable[Finding]]] = {}
        collect, evaluate = job.spec.collect, job.spec.evaluate
        has_policy = policies_to_try(job) or (collect and collect.agents) or (evaluate and evaluate.seats)
        if has_policy or env.instructions:
            name = "policy" if has_policy else "instruction"
            checks[name] = lambda: check_policy(job, simulator, first, budget)
        if not env.can.calls_in:
            repeatability = Repeatability(job, simulator, first, budget)
            checks |= {"files": files, "seeds": repeatability.seeds}
            if simulator.built.skips_frames or simulator.built.why_every_frame:
                checks["skipping"] = lambda: check_unread_frames(simulator, first)
            if env.can.seeds_episodes:
                checks["history"] = repeatability.history
                if job.spec.envs_per_simulator > 1:
                    checks["neighbours"] = repeatability.neighbours
            if env.can.renders:
                checks["frame"] = lambda: _frame(job, budget)
            checks["memory"] = lambda: [_memory(job, soak)]
        if len(env.tasks) > 1 and not env.benchmark:
            checks["tasks"] = lambda: _tasks(manifest.job, budget)
        yield from budget.spend(checks)


def _basics(soak: _Soak) -> Iterator[Finding]:
    yield Finding("build", "pass", f"a new simulator builds its envs in {soak.simulator.build_seconds:.1f} s")
    each = _figure(1000 * soak.reset_seconds / soak.episodes)
    yield Finding(
        "reset", "pass", f"{soak.episodes:,} reset{'s' * (soak.episodes != 1)}, in a mean time of {each} ms"
    )
    steps = f"{soak.steps:,} steps of random actions"
    if not (soak.any_ended or soak.simulator.built.max_episode_steps):
        steps += "; no episode ended this early, so if none ever does, set env.maxEpisodeSteps"
    yield Finding("step", "pass", steps)
    rate = _figure(soak.steps / soak.step_seconds)
    yield Finding("speed", "pass", f"{rate} steps a second for one env, without resets")


def _figure(number: float) -> str:
    return f"{number:,.{0 if number >= 10 else 2}f}"


def _spaces(job: RolloutJob, simulator: TrialSimulator, trial: Trial) -> Finding:
    try:
        if not (agents := agent_spaces(simulator.built)):
            stack(simulator.observation_space, trial.observations, "the observation", cast=True)
        for name, (observation, _) in trial.agents.items():
            stack(agents[name][0], [observation], f"{name}'s observation", cast=True)
        if job.spec.collect:
            require_storable(job, simulator.built)
    except (SpaceMismatch, FleetError) as error:
        return Finding("spaces", "fail", str(error))
    if job.spec.evaluate and simulator.built.unscorable:
        return Finding("spaces", "fail", simulator.built.unscorable)
    if outside := simulator.warnings.get("out of space"):
        return Finding("spaces", "warn", f"{outside}; widen the space, or set that field")
    return Finding("spaces", "pass", "every observation was finite and in its space")


def _frame(job: RolloutJob, budget: Budget) -> Iterator[Finding]:
    spec = job.spec
    needed = spec.rendering.observe != "state" or spec.videos
    # The wrappers are left out, since they may turn frames into anything.
    only_frames = job.with_spec(
        rendering=spec.rendering.model_copy(update={"observe": "pixels"}),
        env=spec.env.model_copy(update={"wrappers": []}),
        envs_per_simulator=1,
    )
    try:
        tried = try_envs(only_frames, budget)
    except TrialFailed as gone:
        fault = gone.fault
        if needed:
            yield of_fault("frame", fault)
        elif fault.field:
            why = fault.message if fault.field == "spec.rendering.mode" else "the env gives none"
            yield Finding("frame", "pass", f"this job needs no frames; {why}")
        else:
            yield Finding("frame", "warn", f"this job needs no frames; rendering one failed: {fault.message}")
        return
    frames: Any = restore_space(tried.built.observation_space)
    while not frames.shape:  # a dict of cameras, which all have one size
        frames = next(iter(frames.values()))
    size = " x ".join(map(str, frames.shape))
    by = f", GL by {tried.built.renderer}" if tried.built.renderer else ""
    still = tried.warnings.get("still frames")
    change = still or "it changes as the env steps"
    yield Finding("frame", "warn" if still else "pass", f"{size}{by}; {change}")


def _tasks(job: RolloutJob, budget: Budget) -> Iterator[Finding]:
    try:
        built = try_envs(job.with_spec(simulators_per_replica=1, envs_per_simulator=1), budget).built
    except TrialFailed as gone:
        yield of_fault("tasks", gone.fault)
        return
    difference = different_spaces(built.tasks, built)
    rest = "the other checks are of the first"
    if not difference:
        yield Finding("tasks", "pass", f"all {len(job.spec.env.tasks)} start, with equal spaces; {rest}")
    elif job.spec.evaluate:
        yield Finding("tasks", "pass", f"all start, with different spaces; {rest}")
    elif job.spec.collect:
        yield Finding("tasks", "fail", f"{difference}, so one dataset cannot hold both")
    else:
        yield Finding("tasks", "warn", f"{difference}, so trainers must ask for one with task=")


def _memory(job: RolloutJob, soak: _Soak) -> Finding:
    if soak.episodes < _LEAST_EPISODES:
        soak.play(episodes=_LEAST_EPISODES)
    # The first episodes fill caches.
    counts, sizes = zip(*soak.memory[2:], strict=True)
    halfway = next(size for count, size in soak.memory if count >= counts[-1] / 2)
    each = statistics.linear_regression(counts, sizes).slope
    has_grown = sizes[-1] - sizes[0] >= _LEAK_BYTES and sizes[-1] - halfway >= (sizes[-1] - sizes[0]) / 8
    if not has_grown or soak.growth_without_garbage() < each / 2:
        return Finding("memory", "pass", f"{sizes[-1] / _MIB:,.0f} MiB a simulator, and steady")
    growth = f"it grew by {each / 1024:,.0f} KiB an episode, to {sizes[-1] / _MIB:,.0f} MiB"
    if job.spec.health.recycle.plain():
        return Finding("memory", "pass", f"{growth}, which health.recycle bounds")
    fix = f"fix the leak, or set health.recycle.memory, such as {2 * soak.memory[0][1] // _MIB}Mi"
    return Finding("memory", "warn", f"{growth}; {fix}")
