"""`Fleet.collect` and `Fleet.evaluate`: each builds a Run from its arguments, and returns the result."""

import hashlib
import os
import re
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ray import cloudpickle

from gymfleet.client.policy_arguments import OF_A_MEMBER, members_of, packed_with_options
from gymfleet.errors import PolicyError, UsageError
from gymfleet.leasing.arguments import fraction
from gymfleet.leasing.fault_history import FaultHistory, OnFault
from gymfleet.leasing.provider import SimulatorProvider
from gymfleet.policies.checkpoints.pattern import Pattern
from gymfleet.policies.packing import PackedPolicy, PolicyPickler
from gymfleet.policies.settings import fields_of, validated
from gymfleet.runs.evaluate.variations.policies import vary_argument
from gymfleet.runs.folder import AS_ARGUMENTS, Destination, Resume
from gymfleet.runs.policy import SOLE, RunPolicy
from gymfleet.runs.run import Run
from gymfleet.sampling.sampler import LazyPlayer
from gymfleet.simulator.lookup import suggestion
from gymfleet.spec.benchmarks import with_preset
from gymfleet.spec.evaluate import Evaluate
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.output import Output
from gymfleet.spec.patterns import is_saved_model
from gymfleet.spec.policy import PolicyFields
from gymfleet.spec.work import MAX_PATTERNS, Collect
from gymfleet.storage.places import store_at
from gymfleet.wire.placeholder import texts_in

_RESUME: dict[bool | str, Resume] = {False: "never", True: "asked", "changed": "changed"}
_POLICY_ARGUMENTS = ("policy", "policy_kwargs", "shared", "server", "chunk", "gpus", "checkpoints")
# Ray takes a moment to count a simulator that has been given back.
_FREEING_SECONDS = 5


class Call(NamedTuple):
    """What a call of `collect` and one of `evaluate` have in common."""

    provider: SimulatorProvider
    output: str | os.PathLike[str] | None
    resume: bool | Literal["changed"]
    timeout: float | None
    on_fault: OnFault | None


def collect(
    call: Call, arguments: dict[str, Any], fields: dict[str, Any], files: dict[str, Any]
) -> dict[str, Any]:
    """`arguments` describe the policy. `fields` are those of `spec.collect`, and `files` of `spec.output`."""
    if call.output is None:
        raise UsageError("collect needs output, the folder for the dataset")
    if files["lerobot"] is not None:
        files["lerobot"] = fields_of("lerobot", files["lerobot"], "a dict")
    settings = validated(Collect, "collect", fields)
    job = _job_of(call, settings.videos).with_spec(output=validated(Output, "output", files))
    policies, described = _collecting(call, arguments | {"videos": settings.videos})
    run = _play(call, job.with_spec(collect=settings.model_copy(update=described)), policies)
    for warning in run.outcome.result["warnings"]:
        if warning not in run.warnings_given:
            warnings.warn(warning, stacklevel=3)
    return run.outcome.result


def evaluate(call: Call, given: Mapping[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """`given` has the policies by name, and `fields` the other fields of `spec.evaluate`."""
    if not (isinstance(given, Mapping) and all(isinstance(name, str) for name in given)):
        raise TypeError(
            f'policies must be a dict of names and policies, such as {{"mine": policy}}, not {given!r:.60}'
        )
    if fields["log"] is not None:
        fields["log"] = log = fields_of("log", fields["log"], "a dict")
        if log.get("wandb") is not None:
            log["wandb"] = fields_of("wandb", log["wandb"], "a dict")
    if fields["require"] is not None:
        fields["require"] = fields_of("require", fields["require"], "a dict")
    arguments = {name: _arguments(name, it) for name, it in given.items()}
    entries = [{"name": name, "checkpoints": it.pop("checkpoints", None)} for name, it in arguments.items()]
    if fields.get("vary") is not None:
        fields["vary"] = vary_argument(fields["vary"])
    settings = validated(Evaluate, "evaluate", fields | {"policies": entries})
    if call.output is None and (call.resume or settings.videos or settings.trajectories):
        raise UsageError("videos, trajectories and resume need output, the folder for the results")
    if call.output is None and settings.log and settings.log.needs_output:
        raise UsageError("TensorBoard and an offline W&B run need output, the folder for their files")
    job = _job_of(call, settings.videos)
    filled = with_preset(job.spec.plain() | {"evaluate": settings.plain()})
    settings = validated(Evaluate, "evaluate", filled["evaluate"])
    policies, named = {}, []
    for entry in settings.policies:
        own = arguments[entry.name]
        policies[entry.name], described = (
            _checkpoints(call, own, entry.checkpoints) if entry.checkpoints else _policy(call, own)
        )
        named.append(entry.model_copy(update={"policy": described["policy"]}))
    run = _play(call, job.with_spec(evaluate=settings.model_copy(update={"policies": named})), policies)
    errors, outcome = run.policy_errors, run.outcome
    if errors and len(errors) == len(run.progress) and outcome.failure:
        raise next(iter(errors.values()))
    for name, error in errors.items():
        warnings.warn(f"the policy {name} has no result: {error.headline}", stacklevel=3)
    if outcome.failure and not (errors or outcome.is_unmet):
        warnings.warn(outcome.failure, stacklevel=3)
    return outcome.result


def _play(call: Call, job: RolloutJob, policies: Mapping[str, RunPolicy]) -> Run:
    if call.resume not in _RESUME:
        raise UsageError(f'resume must be True, False or "changed", not {call.resume!r:.40}')
    on_fault = FaultHistory(call.on_fault).note_fault  # which checks the argument
    output = None
    if call.output is not None:
        output = Destination(store_at(call.output), _RESUME[call.resume], spelling=AS_ARGUMENTS)
    with Run(job, policies, output) as run:
        run.on_fault = on_fault
        call.provider.users.add(run)
        if run.needs_workers:
            simulators = None if job.spec.env.can.calls_in else _free_simulators(call.provider)
            run.play(call.provider.workers, call.timeout, simulators)
    return run


def _job_of(call: Call, videos: int) -> RolloutJob:
    """The fleet's job, without work of its own. Raises UsageError if it cannot make those videos."""
    description = call.provider.description(call.timeout)
    job = RolloutJob.model_validate_json(description.job).with_spec(collect=None, evaluate=None, shared=None)
    camera = job.spec.rendering
    if videos and not (description.render_mode or camera.width or camera.height or camera.observe != "state"):
        raise UsageError("videos need envs that can draw; set rendering.width in the job")
    return job


def _arguments(name: str, given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        return {"policy": given}
    for key in given.keys() - set(_POLICY_ARGUMENTS):
        hint = suggestion(str(key), _POLICY_ARGUMENTS) or f"; it may have {', '.join(_POLICY_ARGUMENTS)}"
        raise PolicyError(f"the dict of the policy {name} has the unknown key {key!r:.40}{hint}")
    if isinstance(given.get("checkpoints"), os.PathLike):
        return {**given, "checkpoints": os.fspath(given["checkpoints"])}
    return dict(given)


def _collecting(call: Call, arguments: dict[str, Any]) -> tuple[dict[str, RunPolicy], dict[str, Any]]:
    """Returns a collect's policy, or that of each pattern, and the fields of the stored job."""
    if arguments.get("agents") is None:
        policy, described = _policy(call, arguments)
        return {SOLE: policy}, described
    members = members_of(arguments["agents"], *(arguments[name] for name in OF_A_MEMBER))
    if len(members) > MAX_PATTERNS:
        raise UsageError(f"agents has {len(members):,} patterns, and the limit is {MAX_PATTERNS}")
    policies, fields = {}, {}
    for pattern, own in members.items():
        policies[pattern], described = _policy(call, own | {"videos": arguments["videos"]})
        fields[pattern] = PolicyFields.model_validate({}).model_copy(update=described)
    return policies, {"agents": fields, "policy_gpus": fraction("gpus", arguments["gpus"])}


def _checkpoints(call: Call, arguments: dict[str, Any], pattern: str) -> tuple[RunPolicy, dict[str, Any]]:
    """Returns what `_policy` does, for a dict that has `checkpoints`."""
    factory, kwargs = arguments.get("policy"), arguments.get("policy_kwargs") or {}
    if arguments.get("server") is not None:
        raise UsageError("a server loads its own weights, so it cannot have checkpoints")
    if isinstance(factory, os.PathLike) or factory == "random" or is_saved_model(factory):
        raise UsageError("with checkpoints, policy is a factory that gets checkpoint=PATH, or is left out")
    if "checkpoint" in kwargs:
        raise UsageError("with checkpoints, gymfleet gives the factory its checkpoint; leave that out")
    # A saved model's options are packed as a factory's arguments are. Each match takes this name's place.
    stand_in = {"policy": "python:checkpoints"} if factory is None else {}
    policy, described = _policy(call, arguments | stand_in | {"policy_kwargs": kwargs})
    return policy.with_checkpoints(Pattern(pattern, Path.cwd(), factory is not None)), described


def _policy(call: Call, arguments: dict[str, Any]) -> tuple[RunPolicy, dict[str, Any]]:
    """Returns the policy, and the fields by which the stored job describes it."""
    packed, options = packed_with_options(call.provider, call.timeout, **arguments)
    definition = _definition(arguments, packed, is_stored=call.output is not None)
    label = definition["policy"]
    described: dict[str, Any] = {"policy": packed.policy, "chunk": packed.chunk}
    if not isinstance(packed.policy, str) or packed.server or packed.files or packed.kwargs:
        # No manifest could name this policy, so it gets a name, and a digest.
        name = re.sub(r"\W", "_", label, flags=re.ASCII)[:200].lstrip("_0123456789") or "policy"
        described |= {"policy": f"python:{name}", "policy_kwargs": definition}
    state, texts = _state_and_texts(arguments, packed) if call.output is not None else (None, [])
    return RunPolicy(label, definition, options, lambda _: packed, None, state, texts), described


def _state_and_texts(arguments: Mapping[str, Any], packed: PackedPolicy) -> tuple[str | None, list[str]]:
    """What the record of a run is to know of a policy. Only the files among the texts are stored."""
    server, kwargs = arguments.get("server") or {}, dict(arguments.get("policy_kwargs") or {})
    policy = server.get("adapter") or arguments.get("policy")
    given = [*kwargs.values(), *(server.get("command") or ())]
    texts = [*texts_in([os.fspath(it) if isinstance(it, os.PathLike) else it for it in (policy, *given)])]
    if isinstance(packed.policy, str):
        return None, texts
    state = PolicyPickler.fingerprint((policy, kwargs))
    return state.digest, texts + state.files


def _definition(arguments: Mapping[str, Any], packed: PackedPolicy, is_stored: bool) -> dict[str, Any]:
    """What a resumed run knows a policy by. Arguments may be secrets, so only their digest is stored."""
    policy = arguments.get("policy")
    label = (
        packed.policy
        if isinstance(packed.policy, str)
        else getattr(policy, "__name__", type(policy).__name__)
    )
    definition = {"policy": packed.server.name if packed.server else label, "chunk": packed.chunk}
    if not is_stored:  # a large model is slow to pickle and hash
        return definition
    digest = hashlib.sha256()
    # The state of modules is left to the record, since it pickles differently in each process.
    given = (arguments.get("server") or {}).get("adapter", policy)
    source = cloudpickle.dumps(given) if isinstance(packed.policy, bytes) else b""
    kwargs = packed.kwargs and cloudpickle.dumps(dict(arguments["policy_kwargs"]))
    for part in (source, kwargs, *packed.files.values()):
        digest.update(part if isinstance(part, bytes) else b"")
    return definition | {"digest": digest.hexdigest()[:16]}


def _free_simulators(provider: SimulatorProvider) -> int:
    """How many simulators a run can have. If none is free, this Fleet's samplers lend theirs."""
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
    return max(1, free)  # a cluster may yet bring one
