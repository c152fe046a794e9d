"""`Fleet.evaluate`"""

import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Literal

from gymfleet.client.finite_work import definition_of, free_simulators, job_of, output_at
from gymfleet.errors import PolicyError, UsageError
from gymfleet.leasing.fault_history import OnFault
from gymfleet.leasing.provider import SimulatorProvider
from gymfleet.policies.settings import fields_of, validated
from gymfleet.runs.evaluate.ledger import PolicyRecord
from gymfleet.runs.evaluate.run import Evaluation
from gymfleet.sampling.sampler import Sampler
from gymfleet.simulator.lookup import suggestion
from gymfleet.spec.evaluate import Evaluate

_POLICY_ARGUMENTS = ("policy", "policy_kwargs", "shared", "server", "chunk", "gpus")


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
    kept = None if output is None else output_at(output, resume)
    job = job_of(provider.description(timeout), settings.videos)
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

    records = {name: _record(_arguments(name, policies[name]), sampler) for name, sampler in samplers.items()}
    evaluation = Evaluation(job, settings, records, kept)
    try:
        at_once = min(settings.parallel_policies, free_simulators(provider))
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


def _arguments(name: str, given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        return {"policy": given}
    for key in given.keys() - set(_POLICY_ARGUMENTS):
        hint = suggestion(str(key), _POLICY_ARGUMENTS) or f"; it may have {', '.join(_POLICY_ARGUMENTS)}"
        raise PolicyError(f"the dict of the policy {name} has the unknown key {key!r:.40}{hint}")
    return dict(given)


def _record(arguments: Mapping[str, Any], sampler: Sampler) -> PolicyRecord:
    definition = definition_of(arguments, sampler)
    return PolicyRecord(label=definition["policy"], definition=definition)
