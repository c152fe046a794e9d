"""Whether a job's policy loads, and returns an action in time."""

import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import TypeVar

from gymfleet.diagnose.findings import Finding
from gymfleet.diagnose.simulator import Trial, TrialSimulator
from gymfleet.episodes.batches import SpaceMismatch
from gymfleet.episodes.recording import Recording
from gymfleet.errors import FleetError
from gymfleet.policies.deadline import LOADING_FACTOR, overrun
from gymfleet.policies.loading import pack, unpack
from gymfleet.process.signals import checkpoint
from gymfleet.spec.model import RolloutJob
from gymfleet.wire.arguments import ManifestArguments

_T = TypeVar("_T")


def check_policy(job: RolloutJob, simulator: TrialSimulator, trial: Trial) -> Iterator[Finding]:
    """Loads the policy of `collect`, and asks it about the trial's first observation."""
    if not job.spec.collect or job.spec.collect.policy == "random":
        return
    seconds, kwargs = job.spec.health.policy_timeout_seconds, job.spec.collect.sorted_kwargs
    task = next(iter(simulator.built.tasks), None)
    episode = Recording(0, trial.seed, 0, trial.observations[:1], infos=[trial.first_info], task=task)
    del sys.argv[1:]  # as in a runner
    try:
        packed = pack(job.spec.collect.policy, None if kwargs is None else ManifestArguments(kwargs))
        spaces = simulator.observation_space, simulator.action_space
        policy = _in_time(lambda: unpack(packed, *spaces), seconds, LOADING_FACTOR)
        _in_time(lambda: policy.choose([episode]), seconds)
    except FleetError as error:
        yield Finding("policy", "fail", error.headline, error.details)
    except SpaceMismatch as error:
        yield Finding("policy", "fail", str(error))
    else:
        yield Finding("policy", "pass", "it loads, and returns an action")


def policy_files(job: RolloutJob) -> list[str]:
    """The file of the policy's module, once that has been loaded."""
    module = job.spec.collect and sys.modules.get(job.spec.collect.policy.rpartition(":")[0])
    return [path] if (path := getattr(module, "__file__", None)) else []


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
