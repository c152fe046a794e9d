"""Whether a job's instruction can be read, and whether its policies load and return an action in time."""

from collections.abc import Iterator
from dataclasses import replace

from gymfleet.cli.diagnose.findings import Finding
from gymfleet.cli.diagnose.policy_trial import PolicyTrial
from gymfleet.cli.diagnose.simulator import Trial, TrialSimulator
from gymfleet.episodes.recording import Recording
from gymfleet.errors import FleetError
from gymfleet.sampling.instructions import instruction_of
from gymfleet.spec.evaluate import NamedPolicy
from gymfleet.spec.model import RolloutJob
from gymfleet.wire.messages import Reset


def check_policy(
    job: RolloutJob, simulator: TrialSimulator, trial: Trial, files: list[str]
) -> Iterator[Finding]:
    """Loads each of the job's policies, or calls its server, and asks about the trial's first observation.

    The files of the policies' modules are added to `files`.
    """
    episode = Recording(
        0, trial.seed, 0, trial.observations[:1], task=next(iter(simulator.built.tasks), None)
    )
    if job.spec.env.instructions:
        try:
            yield _instruction(job, simulator, episode)
        except FleetError as error:
            yield Finding("instruction", "fail", error.headline)
            return
    episode.infos = episode.infos or [trial.first_info]
    spaces = {episode.task: (simulator.observation_space, simulator.action_space)}
    for policy in job.spec.policies:
        if policy.policy != "random" or policy.server:
            finding = _check(PolicyTrial(job.spec, policy, spaces, episode), files)
            name = f"{policy.name}: " if isinstance(policy, NamedPolicy) else ""
            yield replace(finding, detail=name + finding.detail)


def _check(trial: PolicyTrial, files: list[str]) -> Finding:
    policy, server = trial.fields, trial.fields.server
    if server and server.image:
        return Finding("policy", "warn", f"its server is in the image {server.image}, so it was not tried")
    try:
        outcome = trial.run()
    except FleetError as error:
        if policy.shared and policy.shared.image:
            note = f"it may work only in the image {policy.shared.image}; here, {error.headline}"
            return Finding("policy", "warn", note, error.details)
        return Finding("policy", "fail", error.headline, error.details)
    files += filter(None, [outcome.file])
    if outcome.warnings:
        return Finding("policy", "warn", "; ".join(outcome.warnings))
    what = f"a chunk of {policy.chunk} actions" if policy.chunk else "an action"
    start = "its server answers" if server else "it loads"
    took = f"the first call took {outcome.seconds * 1000:,.0f} ms"
    return Finding("policy", "pass", f"{start}, and returns {what}; {took}")


def _instruction(job: RolloutJob, simulator: TrialSimulator, episode: Recording) -> Finding:
    if job.spec.env.can.resets_one_env:
        [[observation, info]] = simulator.simulator.run(
            Reset([0], [episode.seed], independent=True, numbers=[0])
        )
        episode.observations, episode.infos = [observation], [info]
    episode.instruction = instruction_of(episode, job.spec.env.instructions, simulator.simulator)
    return Finding("instruction", "pass", f"{episode.instruction!r:.200}")
