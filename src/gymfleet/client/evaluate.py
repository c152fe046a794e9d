"""`Fleet.evaluate`"""

import contextlib
import hashlib
import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from gymfleet.datasets.folder import Resume
from gymfleet.errors import PolicyError, UsageError
from gymfleet.evaluation.ledger import PolicyRecord
from gymfleet.evaluation.run import Evaluation, Output
from gymfleet.leasing.fault_history import OnFault
from gymfleet.leasing.provider import SimulatorProvider
from gymfleet.policies.settings import fields_of, validated
from gymfleet.sampling.sampler import Sampler
from gymfleet.spec.evaluate import Evaluate
from gymfleet.spec.model import RolloutJob
from gymfleet.wire.lookup import suggestion

_POLICY_ARGUMENTS = ("policy", "policy_kwargs", "shared", "server", "chunk", "gpus")
_RESUME: dict[bool | str, Resume] = {False: "never", True: "asked", "changed": "changed"}
# Ray takes a moment to count a simulator that has been given back.
_FREEING_SECONDS = 5


def evaluate(
    provider: SimulatorProvider,
    new_sampler: Callable[..., Sampler],
    policies: Mapping[str, Any],
    fields: dict[str, Any],
    output: str | os.PathLike[str] | None,
    resume: bool | Literal["changed"],
    timeout: float | None,
    on_fault: OnFault | None,
) -> dict[str, Any]:
    """`new_sampler` is `Fleet.sampler`, and `fields` are those of `spec.evaluate` besides its policies."""
    if not (isinstance(policies, Mapping) and all(isinstance(name, str) for name in policies)):
        raise TypeError(
            f'policies must be a dict of names and policies, such as {{"mine": policy}}, not {policies!r:.60}'
        )
    if fields["require"] is not None:
        fields["require"] = fields_of("require", fields["require"], "a dict")
    settings = validated(Evaluate, "evaluate", fields | {"policies": [{"name": name} for name in policies]})
    if output is None and (resume or settings.videos or settings.trajectories):
        raise UsageError("videos, trajectories and resume need output, the folder for the results")
    if resume not in _RESUME:
        raise UsageError(f'resume must be True, False or "changed", not {resume!r:.40}')
    description = provider.description(timeout)
    job = RolloutJob.model_validate_json(description.job).with_spec(collect=None, evaluate=None)
    camera = job.spec.rendering
    if settings.videos and not (
        description.render_mode or camera.width or camera.height or camera.observe != "state"
    ):
        raise UsageError("videos need envs that can draw; set rendering.width in the job")
    if problem := job.spec.why_not_to_evaluate(settings):
        raise UsageError(problem)
    # Each gets its listener once its turn has come. All are made now, so that a mistake in any shows at once.
    listeners: dict[str, OnFault] = {}
    samplers = {
        name: new_sampler(
            **_arguments(name, given),
            wait_timeout=timeout,
            on_fault=lambda fault, name=name: listeners[name](fault),
        )
        for name, given in policies.items()
    }

    def open_sampler(name: str, listener: OnFault) -> Sampler:
        listeners[name] = listener
        return samplers[name]

    records = {name: _record(policies[name], sampler) for name, sampler in samplers.items()}
    with _flags_as_arguments():
        evaluation = Evaluation(
            job, settings, records, Output(Path(output), _RESUME[resume]) if output else None
        )
        try:
            at_once = min(settings.parallel_policies, _free_simulators(provider))
            evaluation.run(provider.workers, open_sampler, timeout, at_once, on_fault or (lambda _: None))
        finally:
            results = evaluation.finish()
    if len(evaluation.errors) == len(policies):
        raise next(iter(evaluation.errors.values()))
    for name, error in evaluation.errors.items():
        warnings.warn(f"the policy {name} has no result: {error.headline}", stacklevel=3)
    if not evaluation.errors and (why := evaluation.why_broken(results)):
        warnings.warn(why, stacklevel=3)
    return results.model_dump()


@contextlib.contextmanager
def _flags_as_arguments() -> Iterator[None]:
    """The errors about resuming name the flags of `gymfleet run`."""
    try:
        yield
    except UsageError as error:
        message = error.message.replace(" --resume-changed", ' resume="changed"')
        raise UsageError(message.replace(" --resume", " resume=True"), error.field, error.details) from None


def _arguments(name: str, given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        return {"policy": given}
    for key in given.keys() - set(_POLICY_ARGUMENTS):
        hint = suggestion(str(key), _POLICY_ARGUMENTS) or f"; it may have {', '.join(_POLICY_ARGUMENTS)}"
        raise PolicyError(f"the dict of the policy {name} has the unknown key {key!r:.40}{hint}")
    return dict(given)


def _record(given: Any, sampler: Sampler) -> PolicyRecord:
    packed = sampler.packed_policy
    arguments = given if isinstance(given, Mapping) else {"policy": given}
    policy, kwargs = arguments.get("policy"), arguments.get("policy_kwargs") or {}
    label = (
        packed.policy
        if isinstance(packed.policy, str)
        else getattr(policy, "__name__", type(policy).__name__)
    )
    digest = hashlib.sha256()
    for part in (packed.policy, packed.kwargs, *packed.files.values()):
        digest.update(part if isinstance(part, bytes) else b"")
    label = packed.server.name if packed.server else label
    definition = {"policy": label, "chunk": packed.chunk, "digest": digest.hexdigest()[:16]}
    # Other texts may be secrets, and the report shows the definition.
    paths = [
        os.fspath(it) for it in kwargs.values() if isinstance(it, str | os.PathLike) and os.path.exists(it)
    ]
    return PolicyRecord(label=label, definition=definition | {"files": paths or None})


def _free_simulators(provider: SimulatorProvider) -> int:
    """If there is none, this Fleet's samplers lend theirs. At least 1, which a cluster may yet bring."""
    workers, deadline = provider.workers, time.monotonic() + _FREEING_SECONDS
    if not workers.free_simulators():
        for user in list(provider.users):
            if isinstance(user, Sampler):
                user.lend_simulators()
    while not (free := workers.free_simulators()) and time.monotonic() < deadline:
        time.sleep(0.05)
    if workers.local and not free:
        raise UsageError(
            f"other users hold all {workers.simulators()} simulators, and an env cannot lend its own; "
            "leave one free for the evaluation, with fewer envs or a higher simulatorsPerReplica"
        )
    return max(1, free)
