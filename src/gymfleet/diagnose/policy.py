"""Whether a job's instruction can be read, and whether its policy loads and returns an action in time."""

import contextlib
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
from gymfleet.policies.deadline import LOADING_FACTOR, overrun
from gymfleet.policies.host import PolicyHost
from gymfleet.policies.interface import require_no_reset
from gymfleet.policies.loading import unpack
from gymfleet.policies.outage import PolicyUnavailable
from gymfleet.policies.packing import pack_named, pack_server
from gymfleet.policies.served.process import ServerProcess
from gymfleet.policies.settings import endpoint_of
from gymfleet.process.signals import checkpoint
from gymfleet.sampling.instructions import instruction_of
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import LOOPBACK
from gymfleet.spec.work import Collect
from gymfleet.wire.messages import Reset
from gymfleet.wire.spaces import Space

_T = TypeVar("_T")
# A server with a url is meant to be running.
_URL_SECONDS, _PAUSE_SECONDS = 5, 0.25


def check_policy(job: RolloutJob, simulator: TrialSimulator, trial: Trial) -> Iterator[Finding]:
    """Loads the policy of `collect`, or calls its server, and asks about the trial's first observation."""
    collect, task = job.spec.collect, next(iter(simulator.built.tasks), None)
    episode = Recording(0, trial.seed, 0, trial.observations[:1], task=task)
    if job.spec.env.instructions:
        try:
            yield _instruction(job, simulator, episode)
        except FleetError as error:
            yield Finding("instruction", "fail", error.headline)
            return
    episode.infos = episode.infos or [trial.first_info]
    if not collect or (collect.policy == "random" and not collect.server):
        return
    server = collect.server
    if server and server.image:
        yield Finding("policy", "warn", f"its server is in the image {server.image}, so it was not tried")
        return
    del sys.argv[1:]  # as in a runner
    try:
        with contextlib.ExitStack() as stack:
            seconds = _try(
                job, collect, (simulator.observation_space, simulator.action_space), episode, stack
            )
    except FleetError as error:
        if collect.shared and collect.shared.image:
            note = f"it may work only in the image {collect.shared.image}; here, {error.headline}"
            yield Finding("policy", "warn", note, error.details)
        else:
            yield Finding("policy", "fail", error.headline, error.details)
    except SpaceMismatch as error:
        yield Finding("policy", "fail", str(error))
    else:
        what = f"a chunk of {collect.chunk} actions" if collect.chunk else "an action"
        start = "its server answers" if server else "it loads"
        yield Finding(
            "policy", "pass", f"{start}, and returns {what}; the first call took {seconds * 1000:,.0f} ms"
        )


def policy_files(job: RolloutJob) -> list[str]:
    """The file of the policy's module, once that has been loaded."""
    module = job.spec.collect and sys.modules.get(job.spec.collect.policy.rpartition(":")[0])
    return [path] if (path := getattr(module, "__file__", None)) else []


def _instruction(job: RolloutJob, simulator: TrialSimulator, episode: Recording) -> Finding:
    if job.spec.env.can.resets_one_env:
        [[observation, info]] = simulator.simulator.run(Reset([0], [episode.seed], independent=True))
        episode.observations, episode.infos = [observation], [info]
    episode.instruction = instruction_of(episode, job.spec.env.instructions, simulator.simulator)
    return Finding("instruction", "pass", f"{episode.instruction!r:.200}")


def _try(
    job: RolloutJob,
    collect: Collect,
    spaces: tuple[Space, Space],
    episode: Recording,
    stack: contextlib.ExitStack,
) -> float:
    """Returns the seconds of the call."""
    seconds, server, host = job.spec.health.policy_timeout_seconds, collect.server, PolicyHost()
    if server:
        endpoint = endpoint_of(server, LOOPBACK)
        if server.command:
            host = stack.enter_context(
                contextlib.closing(ServerProcess(endpoint, server.command, server.port, Path.cwd()))
            )
        else:
            endpoint = replace(endpoint, start_seconds=min(endpoint.start_seconds, _URL_SECONDS))
        packed, seconds = (
            pack_server(endpoint, server.adapter, collect.chunk),
            seconds + server.timeout_seconds,
        )
    else:
        packed = pack_named(collect.policy, collect.sorted_kwargs, collect.chunk)
    policy = _in_time(lambda: unpack(packed, *spaces), seconds, LOADING_FACTOR)
    require_no_reset(bool(collect.shared and policy.copies))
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
