"""What `Fleet.collect` and `Fleet.evaluate` do alike with their arguments."""

import hashlib
import os
import time
from collections.abc import Mapping
from typing import Any, Literal

from gymfleet.errors import UsageError
from gymfleet.leasing.provider import SimulatorProvider
from gymfleet.runs.folder import AS_ARGUMENTS, Destination, Resume
from gymfleet.sampling.sampler import LazyPlayer, Sampler
from gymfleet.spec.model import RolloutJob
from gymfleet.storage.places import store_at
from gymfleet.wire.messages import Description

_RESUME: dict[bool | str, Resume] = {False: "never", True: "asked", "changed": "changed"}
# Ray takes a moment to count a simulator that has been given back.
_FREEING_SECONDS = 5


def output_at(place: str | os.PathLike[str], resume: bool | Literal["changed"]) -> Destination:
    """From the arguments `output` and `resume`."""
    if resume not in _RESUME:
        raise UsageError(f'resume must be True, False or "changed", not {resume!r:.40}')
    return Destination(store_at(place), _RESUME[resume], spelling=AS_ARGUMENTS)


def job_of(description: Description, videos: int) -> RolloutJob:
    """The fleet's job, without work of its own. Raises UsageError if it cannot make those videos."""
    job = RolloutJob.model_validate_json(description.job).with_spec(collect=None, evaluate=None)
    camera = job.spec.rendering
    if videos and not (description.render_mode or camera.width or camera.height or camera.observe != "state"):
        raise UsageError("videos need envs that can draw; set rendering.width in the job")
    return job


def definition_of(arguments: Mapping[str, Any], sampler: Sampler) -> dict[str, Any]:
    """What a resumed run knows a policy by. `arguments` are those that made the sampler."""
    packed, policy = sampler._lazy.policy, arguments.get("policy")
    label = (
        packed.policy
        if isinstance(packed.policy, str)
        else getattr(policy, "__name__", type(policy).__name__)
    )
    digest = hashlib.sha256()
    for part in (packed.policy, packed.kwargs, *packed.files.values()):
        digest.update(part if isinstance(part, bytes) else b"")
    # Other texts may be secrets, and the report shows the definition.
    values = (arguments.get("policy_kwargs") or {}).values()
    paths = [os.fspath(it) for it in values if isinstance(it, str | os.PathLike) and os.path.exists(it)]
    return {
        "policy": packed.server.name if packed.server else label,
        "chunk": packed.chunk,
        "digest": digest.hexdigest()[:16],
        "files": paths or None,
    }


def free_simulators(provider: SimulatorProvider) -> int:
    """If there is none, this Fleet's samplers lend theirs. At least 1, which a cluster may yet bring."""
    workers, deadline = provider.workers, time.monotonic() + _FREEING_SECONDS
    if not workers.free_simulators():
        for user in list(provider.users):
            if isinstance(user, LazyPlayer):
                user.lend_simulators()
    while not (free := workers.free_simulators()) and time.monotonic() < deadline:
        time.sleep(0.05)
    if workers.local and not free:
        raise UsageError(
            f"other users hold all {workers.simulators()} simulators, and an env cannot lend its own; "
            "leave one free, with fewer envs or a higher simulatorsPerReplica"
        )
    return max(1, free)
