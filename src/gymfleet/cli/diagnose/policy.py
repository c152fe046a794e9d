"""Whether a job's instruction can be read, and whether its policies load and return an action in time."""

import contextlib
import faulthandler
import logging
import os
import pickle
import signal
import sys
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gymfleet.cli.diagnose.budget import Budget
from gymfleet.cli.diagnose.checkpoints import check_pattern
from gymfleet.cli.diagnose.findings import Finding
from gymfleet.cli.diagnose.simulator import Trial, TrialSimulator
from gymfleet.episodes.batches import SpaceMismatch
from gymfleet.episodes.recording import Recording
from gymfleet.errors import FleetError, UsageError
from gymfleet.leasing.agents import agent_spaces, assign, seated
from gymfleet.leasing.tasks import TaskSpaces
from gymfleet.policies.action_bounds import ActionBounds
from gymfleet.policies.checkpoints.pattern import Checkpoint, Pattern
from gymfleet.policies.deadline import LOADING_FACTOR, Deadline, overrun
from gymfleet.policies.host import PolicyHost
from gymfleet.policies.interface import require_no_reset
from gymfleet.policies.loading import unpack
from gymfleet.policies.outage import PolicyUnavailable
from gymfleet.policies.packing import with_checkpoint
from gymfleet.policies.served.process import ServerProcess
from gymfleet.policies.settings import pack_from_manifest
from gymfleet.process.children import Child, python_module
from gymfleet.process.scratch import scratch_folder
from gymfleet.sampling.instructions import instruction_of
from gymfleet.spec.evaluate import NamedPolicy
from gymfleet.spec.model import RolloutJob, Spec
from gymfleet.spec.names import LOOPBACK
from gymfleet.spec.policy import PolicyFields
from gymfleet.wire.agents import AGENTS
from gymfleet.wire.lease_messages import Reset

# A server with a url should be running already, so it gets little time to start.
_URL_SECONDS, _PAUSE_SECONDS = 5, 0.25


def policies_to_try(job: RolloutJob) -> list[PolicyFields]:
    spec = job.spec
    return [it for it in spec.policies if it.policy != "random" or it.server or Pattern.of(spec, it)]


def check_policy(
    job: RolloutJob, simulator: TrialSimulator, trial: Trial, budget: Budget
) -> Iterator[Finding]:
    """Loads each of the job's policies, or calls its server, and asks about the trial's first observation."""
    episode = Recording(
        0, trial.seed, 0, trial.observations[:1], task=next(iter(simulator.built.tasks), None)
    )
    if job.spec.env.instructions:
        budget.activity = lambda: "reading the instruction"
        try:
            yield _instruction(job, simulator, episode)
        except FleetError as error:
            yield Finding("instruction", "fail", error.headline)
            return
    episode.infos = episode.infos or [trial.first_info]
    patterns = job.spec.collect.by_pattern if job.spec.collect else {}
    try:
        assigned = assign(patterns, simulator.built.agents) if patterns else {}
        if job.spec.evaluate and job.spec.evaluate.seats:
            seated(job.spec.evaluate.seats, [simulator.built])
    except UsageError as error:
        yield Finding("policy", "fail", f"{error.field or 'spec.collect.agents'}: {error.message}")
        return
    policies = policies_to_try(job)
    for number, policy in enumerate(policies, 1):
        which = f"policy {number} of {len(policies)}" if len(policies) > 1 else "the policy"
        budget.activity = partial(str, f"loading and calling {which}")
        name, checkpoint = policy.name if isinstance(policy, NamedPolicy) else "", None
        if pattern := Pattern.of(job.spec, policy):  # the check runs in the job's folder
            finding, checkpoint = check_pattern(name, pattern, job.spec)
            yield finding
            if not checkpoint:
                continue
            name = f"{name}@{checkpoint.step}"
        name = next((key for key, it in patterns.items() if it is policy), name)
        spaces, episodes = _to_ask(simulator, trial, episode, assigned.get(name, simulator.built.agents))
        finding = PolicyTrial(job.spec, policy, spaces, episodes, checkpoint).run(budget)
        yield replace(finding, detail=f"{name}: {finding.detail}" if name else finding.detail)


def _to_ask(
    simulator: TrialSimulator, trial: Trial, episode: Recording, agents: Collection[str]
) -> tuple[TaskSpaces, list[Recording]]:
    """The spaces and the rows of a policy that plays these agents, or without any the whole episode."""
    if not agents:
        return {episode.task: (simulator.observation_space, simulator.action_space)}, [episode]
    spaces = agent_spaces(simulator.built)
    seen = {name: trial.agents[name] for name in agents if name in trial.agents}
    moments = seen or {name: (spaces[name][0].sample(), {}) for name in agents}
    return {(episode.task, name): spaces[name] for name in agents}, [
        replace(episode, slot=slot, agent=name, observations=[observation], infos=[info])
        for slot, (name, (observation, info)) in enumerate(moments.items())
    ]


def _instruction(job: RolloutJob, simulator: TrialSimulator, episode: Recording) -> Finding:
    if job.spec.env.can.resets_one_env:
        [[observation, info]] = simulator.simulator.run(
            Reset([0], [episode.seed], independent=True, numbers=[0])
        )
        info = next(iter(info[AGENTS].values()))[-1] if simulator.built.agents else info
        episode.observations, episode.infos = [observation], [info]
    episode.instruction = instruction_of(episode, job.spec.env.instructions, simulator.simulator)
    return Finding("instruction", "pass", f"{episode.instruction!r:.200}")


@dataclass(frozen=True)
class PolicyTrial:
    """Loads one policy and asks it about one episode, or each of its agents, in a process of its own.

    As in a runner, the policy has the main thread, and the kernel's timer ends it if it hangs.
    """

    spec: Spec
    fields: PolicyFields
    spaces: TaskSpaces
    episodes: list[Recording]
    checkpoint: Checkpoint | None = None

    def run(self, budget: Budget) -> Finding:
        server, shared = self.fields.server, self.fields.shared
        if server and server.image:
            return Finding(
                "policy", "warn", f"its server is in the image {server.image}, so it was not tried"
            )
        finding = self._run_in_a_child(budget)
        if finding.status == "fail" and shared and shared.image:
            note = f"it may work only in the image {shared.image}; here, {finding.detail}"
            return replace(finding, status="warn", detail=note)
        return finding

    def run_here(self) -> Finding:
        try:
            with contextlib.ExitStack() as stack:
                return self._load_and_call(stack)
        except FleetError as error:
            return Finding("policy", "fail", error.headline, error.details)
        except SpaceMismatch as error:
            return Finding("policy", "fail", str(error))

    def _run_in_a_child(self, budget: Budget) -> Finding:
        with scratch_folder() as folder:
            (folder / "trial").write_bytes(pickle.dumps((sys.path, self)))
            variables = os.environ | {"TMPDIR": str(folder)}  # a downloaded checkpoint goes with the folder
            child = Child("policy", python_module(__name__, str(folder)), env=variables)
            try:
                while child.running:
                    budget.check()
                    child.wait(0.1)
            finally:
                child.stop()
            if (folder / "finding").exists():
                finding: Finding = pickle.loads((folder / "finding").read_bytes())
                return finding
            stack = (folder / "stack").read_text() if (folder / "stack").exists() else ""
        if child.process.returncode == -signal.SIGALRM:
            error = overrun(self._seconds, stack)
            return Finding("policy", "fail", error.headline, error.details)
        return Finding("policy", "fail", f"the policy's process {child.ending}", stack)

    @property
    def _seconds(self) -> float:
        server = self.fields.server
        return self.spec.health.policy_timeout_seconds + (server.timeout_seconds if server else 0)

    def _load_and_call(self, stack: contextlib.ExitStack) -> Finding:
        server = self.fields.server
        host = PolicyHost()
        packed = pack_from_manifest(self.spec, self.fields, LOOPBACK)
        if self.checkpoint:
            packed = with_checkpoint(packed, self.checkpoint)
        if server and packed.server:
            if server.command:
                host = ServerProcess(packed.server, server.command, server.port, Path.cwd())
                stack.callback(host.close)
            else:
                soon = min(packed.server.start_seconds, _URL_SECONDS)
                packed = replace(packed, server=replace(packed.server, start_seconds=soon))
        with Deadline(self._seconds * LOADING_FACTOR):
            policy = unpack(packed, self.spaces, env=self.spec.env.plain())
        require_no_reset(bool(self.fields.shared and policy.copies))
        while asking := [episode for episode in self.episodes if not episode.planned]:
            host.tend({0})
            started = time.monotonic()
            try:
                with Deadline(self._seconds):
                    policy.choose(asking)
            except PolicyUnavailable:  # it turns into a PolicyError in time
                time.sleep(_PAUSE_SECONDS)
        seconds = time.monotonic() - started
        bounds = ActionBounds(self.spec.env.benchmark)
        bounds.check([replace(e, actions=[it[0] for it in e.planned]) for e in self.episodes], self.spaces)
        module = sys.modules.get(self.fields.policy.rpartition(":")[0])
        file = getattr(module, "__file__", None)
        if warnings := [*policy.warnings.values(), *bounds.warnings.values()]:
            return Finding("policy", "warn", "; ".join(warnings), file=file)
        count = len(self.episodes[0].planned)
        what = f"a chunk of {count} actions" if self.fields.chunk or count > 1 else "an action"
        start = "its server answers" if server else "it loads"
        took = f"the first call took {seconds * 1000:,.0f} ms"
        return Finding("policy", "pass", f"{start}, and returns {what}; {took}", file=file)


def _main() -> None:
    folder = Path(sys.argv.pop())  # a policy may parse the arguments
    sys.path[:], trial = pickle.loads((folder / "trial").read_bytes())
    logging.disable()
    with (folder / "stack").open("w") as stack:
        faulthandler.enable(stack)
        faulthandler.register(signal.SIGALRM, stack, chain=True)
        finding = trial.run_here()
    (folder / "finding").write_bytes(pickle.dumps(finding))
    os._exit(0)  # the policy may have left threads running


if __name__ == "__main__":
    _main()
