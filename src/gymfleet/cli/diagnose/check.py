"""`gymfleet check`: will this env work in a fleet, and how fast?"""

import itertools
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from gymfleet.cli.diagnose.files import check_files
from gymfleet.cli.diagnose.findings import Finding, of_fault
from gymfleet.cli.diagnose.policy import check_policy
from gymfleet.cli.diagnose.process_setup import as_in_a_simulator
from gymfleet.cli.diagnose.repeatability import SEED, check_repeatability
from gymfleet.cli.diagnose.simulator import Trial, TrialFailed, TrialSimulator, start_simulator
from gymfleet.episodes.batches import SpaceMismatch, stack
from gymfleet.errors import FleetError
from gymfleet.leasing.tasks import different_spaces
from gymfleet.runs.datasets.formats import require_storable
from gymfleet.spec.load import Manifest
from gymfleet.spec.model import RolloutJob

_BASICS = ("build", "reset", "step")
_SOAK_SECONDS, _LEAST_EPISODES, _SAMPLE_SPACING = 3.0, 6, 1.2
_LEAK_BYTES = 2 * 2**20
# The soak ends here, rather than take the machine's memory.
_ENOUGH_GROWTH = 512 * 2**20
_MIB = 2**20


@dataclass
class _Soak:
    episodes: int = 0
    steps: int = 0
    seconds: float = 0
    any_ended: bool = False
    # Samples of the episodes so far and the simulator's bytes.
    memory: list[tuple[int, int]] = field(default_factory=list)


def check(manifest: Manifest) -> Iterator[Finding]:
    """Yields the findings, and ends at the first fault, since later checks would meet the same one."""
    env = manifest.job.spec.env
    job = manifest.job.with_spec(env=env.model_copy(update={"tasks": env.tasks[:1]}))
    done: list[Finding] = []
    with as_in_a_simulator(job.spec, manifest) as source:
        try:
            started = time.monotonic()
            with start_simulator(job) as simulator:
                start_seconds = time.monotonic() - started
                if env.can.calls_in:
                    yield Finding("build", "pass", f"a gateway starts in {start_seconds:.1f} s")
                    sample = Trial(SEED, [simulator.observation_space.sample()])
                    yield _spaces(job, simulator, sample)
                    yield from check_policy(job, simulator, sample)
                    return
                first = simulator.run(SEED)
                soak = _soak(simulator)
                for finding in itertools.chain(
                    _basics(soak, start_seconds, simulator.built.max_episode_steps),
                    [_spaces(job, simulator, first)],
                    _tasks(manifest.job),
                    _frame(job) if env.can.renders else (),
                    check_repeatability(job, simulator, first),
                    [_memory(job, soak), _speed(soak)],
                    check_policy(job, simulator, first),
                ):
                    done.append(finding)
                    yield finding
                policy_files = [finding.file for finding in done if finding.file]
                yield check_files(manifest, source, [*simulator.files(), *policy_files])
        except TrialFailed as gone:
            name = gone.fault.phase if gone.fault.phase in _BASICS else "step"
            if done:
                name = "stability"
            elif gone.fault.phase == "render":
                name = "frame"
            else:
                yield from (Finding(passed, "pass", "") for passed in _BASICS[: _BASICS.index(name)])
            yield of_fault(name, gone.fault)


def _soak(simulator: TrialSimulator) -> _Soak:
    soak = _Soak()
    while soak.seconds < _SOAK_SECONDS or soak.episodes < _LEAST_EPISODES:
        # The intervals grow, so that slow and fast envs both give enough samples.
        if not soak.memory or soak.episodes >= soak.memory[-1][0] * _SAMPLE_SPACING:
            soak.memory.append((soak.episodes, simulator.memory()))
            if soak.episodes >= _LEAST_EPISODES and soak.memory[-1][1] - soak.memory[0][1] > _ENOUGH_GROWTH:
                return soak
        started = time.monotonic()
        trial = simulator.run(soak.episodes, action_seed=soak.episodes)
        soak.seconds += time.monotonic() - started
        soak.episodes += 1
        soak.steps += len(trial.actions)
        soak.any_ended |= trial.ended
    soak.memory.append((soak.episodes, simulator.memory()))
    return soak


def _basics(soak: _Soak, start_seconds: float, time_limit: int | None) -> Iterator[Finding]:
    yield Finding("build", "pass", f"a simulator starts in {start_seconds:.1f} s")
    yield Finding("reset", "pass", f"{soak.episodes:,} resets")
    steps = f"{soak.steps:,} steps of random actions"
    if not (soak.any_ended or time_limit):
        steps += "; no episode ended this early, so if none ever does, set env.maxEpisodeSteps"
    yield Finding("step", "pass", steps)


def _spaces(job: RolloutJob, simulator: TrialSimulator, trial: Trial) -> Finding:
    try:
        stack(simulator.observation_space, trial.observations, "the observation", cast=True)
        if job.spec.collect:
            require_storable(job, simulator.built)
    except (SpaceMismatch, FleetError) as error:
        return Finding("spaces", "fail", str(error))
    if job.spec.evaluate and simulator.built.unscorable:
        return Finding("spaces", "fail", simulator.built.unscorable)
    if outside := simulator.warnings.get("out of space"):
        return Finding("spaces", "warn", f"{outside}; widen the space, or set that field")
    return Finding("spaces", "pass", "every observation was finite and in its space")


def _frame(job: RolloutJob) -> Iterator[Finding]:
    spec = job.spec
    needed = spec.rendering.observe != "state" or spec.videos
    # The wrappers are left out, since they may turn frames into anything.
    only_frames = job.with_spec(
        rendering=spec.rendering.model_copy(update={"observe": "pixels"}),
        env=spec.env.model_copy(update={"wrappers": []}),
        envs_per_simulator=1,
    )
    try:
        with start_simulator(only_frames) as simulator:
            size = " x ".join(map(str, simulator.first_observation(SEED).shape))
            by = f", GL by {simulator.built.renderer}" if simulator.built.renderer else ""
            still = simulator.warnings.get("still frames")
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
    change = still or "it changes as the env steps"
    yield Finding("frame", "warn" if still else "pass", f"{size}{by}; {change}")


def _tasks(job: RolloutJob) -> Iterator[Finding]:
    if len(job.spec.env.tasks) < 2:
        return
    try:
        with start_simulator(job.with_spec(simulators_per_replica=1, envs_per_simulator=1)) as simulator:
            difference = different_spaces(simulator.built.tasks, simulator.built)
    except TrialFailed as gone:
        yield of_fault("tasks", gone.fault)
        return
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
    # The first episodes fill caches.
    counts, sizes = zip(*soak.memory[2:], strict=True)
    halfway = next(size for count, size in soak.memory if count >= counts[-1] / 2)
    if sizes[-1] - sizes[0] < _LEAK_BYTES or sizes[-1] - halfway < (sizes[-1] - sizes[0]) / 8:
        return Finding("memory", "pass", f"{sizes[-1] / _MIB:,.0f} MiB a simulator, and steady")
    each = statistics.linear_regression(counts, sizes).slope
    growth = f"it grew by {each / 1024:,.0f} KiB an episode, to {sizes[-1] / _MIB:,.0f} MiB"
    if job.spec.health.recycle.plain():
        return Finding("memory", "pass", f"{growth}, which health.recycle bounds")
    fix = f"fix the leak, or set health.recycle.memory, such as {2 * soak.memory[0][1] // _MIB}Mi"
    return Finding("memory", "warn", f"{growth}; {fix}")


def _speed(soak: _Soak) -> Finding:
    rate = soak.steps / soak.seconds
    digits = 0 if rate >= 10 else 2
    return Finding("speed", "pass", f"{rate:,.{digits}f} steps a second for one env, resets included")
