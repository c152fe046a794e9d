"""`gymfleet film`: makes a video of one episode of a finished run, with a simulator on this machine."""

from pathlib import Path

from gymfleet.cli.diagnose.process_setup import as_in_a_simulator, find_source
from gymfleet.cli.diagnose.simulator import TrialFailed, start_simulator
from gymfleet.episodes.score import Score
from gymfleet.errors import EnvError, FleetError, UsageError
from gymfleet.leasing.tasks import video_rate
from gymfleet.runs.evaluate.stored import StoredRun
from gymfleet.sampling.filming import NotFilmed, film
from gymfleet.simulator.lookup import suggestion
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.work import Collect


def find_episode(run: StoredRun, index: int, policy: str | None) -> tuple[str, Score]:
    """The policy's name and the episode's score. The policy may be left out if the run has only one."""
    names = list(run.scores)
    if policy is None and len(names) > 1:
        raise UsageError(
            f"{run.path} has several policies; pass --policy with one of {', '.join(names):.300}"
        )
    scores = run.scores | run.varied
    if policy is not None and policy not in scores:
        hint = suggestion(policy, scores) or f"; it has {', '.join(names):.300}"
        raise UsageError(f"{run.path} has no policy {policy!r:.100}{hint}")
    policy = policy or next(iter(names), "")
    by_index = {run.index_of(score): score for score in scores.get(policy, ())}
    if index not in by_index:
        raise UsageError(f"{run.path} has no episode {index:,}; see the column `episode` of its episodes.csv")
    return policy, by_index[index]


def film_episode(run: StoredRun, policy: str, score: Score, source: Path | None, mode: str | None) -> bytes:
    """Returns an MP4 file. Without a `mode`, it renders as the run did, or failing that in software."""
    env = run.job.spec.env
    if not env.can.seeds_episodes:
        raise UsageError(f"episodes of env type {env.type} cannot run again, so none can be filmed")
    if score.fault:
        raise UsageError(
            "a fault cut this episode short; to see that again, use gymfleet replay with its report"
        )
    actions = run.actions_of(policy, score)
    if not actions:
        raise FleetError("this episode had too many actions to keep, so it cannot be filmed")
    stored = run.job.spec.rendering.mode
    place = find_source(source, run.manifest and run.manifest.resolve())

    def with_mode(mode: str) -> bytes:
        job = _for_filming(run.job, score.task, mode)
        key, when = job.spec.env.success_rules.get(score.task, (None, None))
        with as_in_a_simulator(job.spec, place), start_simulator(job) as trial:
            # Another renderer draws other pixels.
            same_start = mode == stored or len(trial.observation_space.shape or ()) == 1
            rate, variation = video_rate(trial.built), run.policies[policy].env_variation
            return film(trial.simulator, score, actions, (key, when), rate, same_start, variation)

    try:
        try:
            return with_mode(mode or stored)
        except TrialFailed as failed:
            if mode or stored not in ("none", "gpu") or failed.fault.field != "spec.rendering.mode":
                raise
            return with_mode("egl")
    except TrialFailed as failed:
        error = EnvError.of(failed.fault)
        hint = "; for your own code, pass --source" if str(error.field).startswith("spec.env") else ""
        raise FleetError(f"cannot film it: {error.message}{hint}", details=error.details) from None
    except NotFilmed as reason:
        raise FleetError(f"no video was written: {reason}") from None


def _for_filming(job: RolloutJob, task: str | None, mode: str) -> RolloutJob:
    return job.with_spec(
        env=job.spec.env.of_task(task),
        rendering=job.spec.rendering.model_copy(update={"mode": mode, "gpus": 1, "runtime_class_name": None}),
        collect=Collect.model_validate({"episodes": 1, "videos": 1}),
        simulators_per_replica=1,
        envs_per_simulator=1,
    )
