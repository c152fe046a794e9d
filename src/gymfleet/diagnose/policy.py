"""Whether a job's instruction can be read, and whether its policies load and return an action in time."""

import contextlib
import copy
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from gymfleet.diagnose.findings import Finding
from gymfleet.diagnose.simulator import Trial, TrialSimulator
from gymfleet.episodes.batches import SpaceMismatch
from gymfleet.episodes.recording import Recording
from gymfleet.errors import FleetError
from gymfleet.leasing.tasks import TaskSpaces
from gymfleet.policies.deadline import LOADING_FACTOR, overrun
from gymfleet.policies.host import PolicyHost
from gymfleet.policies.interface import require_no_reset
from gymfleet.policies.loading import unpack
from gymfleet.policies.outage import PolicyUnavailable
from gymfleet.policies.served.process import ServerProcess
from gymfleet.policies.settings import pack_from_manifest
from gymfleet.process.signals import checkpoint
from gymfleet.sampling.instructions import instruction_of
from gymfleet.spec.evaluate import NamedPolicy
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import LOOPBACK
from gymfleet.spec.policy import PolicyFields
from gymfleet.wire.messages import Reset

_T = TypeVar("_T")
# A server with a url is meant to be running.
_URL_SECONDS, _PAUSE_SECONDS = 5, 0.25


def check_policy(job: RolloutJob, simulator: TrialSimulator, trial: Trial) -> Iterator[Finding]:
    """Loads each of the job's policies, or calls its server, and asks about the trial's first observation."""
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
            finding = _check(job, policy, spaces, copy.deepcopy(episode))
            name = f"{policy.name}: " if isinstance(policy, NamedPolicy) else ""
            yield replace(finding, detail=name + finding.detail)


def policy_files(job: RolloutJob) -> list[str]:
    """The files of the policies' modules, once those have been loaded."""
    modules = (sys.modules.get(policy.policy.rpartition(":")[0]) for policy in job.spec.policies)
    return [path for module in modules if (path := getattr(module, "__file__", None))]


def _check(job: RolloutJob, policy: PolicyFields, spaces: TaskSpaces, episode: Recording) -> Finding:
    server = policy.server
    if server and server.image:
        return Finding("policy", "warn", f"its server is in the image {server.image}, so it was not tried")
    del sys.argv[1:]  # as in a runner
    try:
        with contextlib.ExitStack() as stack:
            seconds = _try(job, policy, spaces, episode, stack)
    except FleetError as error:
        if policy.shared and policy.shared.image:
            note = f"it may work only in the image {policy.shared.image}; here, {error.headline}"
            return Finding("policy", "warn", note, error.details)
        return Finding("policy", "fail", error.headline, error.details)
    except SpaceMismatch as error:
        return Finding("policy", "fail", str(error))
    what = f"a chunk of {policy.chunk} actions" if policy.chunk else "an action"
    start = "its server answers" if server else "it loads"
    return Finding(
        "policy", "pass", f"{start}, and returns {what}; the first call took {seconds * 1000:,.0f} ms"
    )


def _instruction(job: RolloutJob, simulator: TrialSimulator, episode: Recording) -> Finding:
    if job.spec.env.can.resets_one_env:
        [[observation, info]] = simulator.simulator.run(
            Reset([0], [episode.seed], independent=True, numbers=[0])
        )
        episode.observations, episode.infos = [observation], [info]
    episode.instruction = instruction_of(episode, job.spec.env.instructions, simulator.simulator)
    return Finding("instruction", "pass", f"{episode.instruction!r:.200}")


def _try(
    job: RolloutJob, fields: PolicyFields, spaces: TaskSpaces, episode: Recording, stack: contextlib.ExitStack
) -> float:
    """Returns the seconds of the call."""
    seconds, server, host = job.spec.health.policy_timeout_seconds, fields.server, PolicyHost()
    packed = pack_from_manifest(job.spec, fields, LOOPBACK)
    if server and packed.server:
        seconds += server.timeout_seconds
        if server.command:
            host = stack.enter_context(
                contextlib.closing(ServerProcess(packed.server, server.command, server.port, Path.cwd()))
            )
        else:
            soon = min(packed.server.start_seconds, _URL_SECONDS)
            packed = replace(packed, server=replace(packed.server, start_seconds=soon))
    policy = _in_time(lambda: unpack(packed, spaces), seconds, LOADING_FACTOR)
    require_no_reset(bool(fields.shared and policy.copies))
    while True:
        host.tend({0})
        started = time.monotonic()
        try:
            _in_time(lambda: policy.choose([episode]), seconds)
            return time.monotonic() - started
        except PolicyUnavailable:  # it turns into a PolicyError in time
            time.sleep(_PAUSE_SECONDS)


def _in_time(work: Callable[[], _T], seconds: float, factor: int = 1) -> _T:
    """In a thread, which is left behind if it hangs."""
    outcome: Future[_T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    thread, deadline = threading.Thread(target=run, daemon=True), time.monotonic() + seconds * factor
    thread.start()
    while not wait([outcome], 0.1).done:
        checkpoint()
        if time.monotonic() > deadline and (frame := sys._current_frames().get(thread.ident or 0)):
            raise overrun(seconds, "".join(traceback.format_stack(frame)))
    return outcome.result()
