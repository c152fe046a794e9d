"""`Fleet.collect`"""

import os
import re
import warnings
from collections.abc import Callable
from typing import Any, Literal

from gymfleet.client.finite_work import definition_of, free_simulators, job_of, output_at
from gymfleet.leasing.fault_history import OnFault
from gymfleet.leasing.provider import SimulatorProvider
from gymfleet.leasing.tasks import for_task
from gymfleet.policies.settings import fields_of, validated
from gymfleet.runs.collect.run import Collection
from gymfleet.sampling.sampler import Sampler
from gymfleet.spec.output import Output
from gymfleet.spec.work import Collect


def collect(
    provider: SimulatorProvider,
    new_sampler: Callable[..., Sampler],
    policy: dict[str, Any],
    fields: dict[str, Any],
    files: dict[str, Any],
    place: str | os.PathLike[str],
    resume: bool | Literal["changed"],
    timeout: float | None,
    on_fault: OnFault | None,
) -> dict[str, Any]:
    """`new_sampler` is `Fleet.sampler`, and `policy` its arguments. The other dicts are as in a manifest."""
    if files["lerobot"] is not None:
        files["lerobot"] = fields_of("lerobot", files["lerobot"], "a dict")
    settings, formatting = validated(Collect, "collect", fields), validated(Output, "output", files)
    output, description = output_at(place, resume), for_task(provider.description(timeout), None)
    job = job_of(description, settings.videos).with_spec(output=formatting)
    listeners: list[OnFault] = []

    def open_sampler(listener: OnFault) -> Sampler:
        listeners.append(listener)
        if not job.spec.env.can.calls_in:
            free_simulators(provider)
        return sampler

    def note_fault(fault: Any) -> None:
        listeners[0](fault)

    with new_sampler(**policy, videos=settings.videos, wait_timeout=timeout, on_fault=note_fault) as sampler:
        job = job.with_spec(collect=settings.model_copy(update=_as_in_a_manifest(policy, sampler)))
        with Collection(job, output) as collection:
            if collection.remaining:
                collection.run(description, open_sampler, on_fault=on_fault or (lambda _: None))
    summary = collection.summary()
    for warning in summary.warnings:
        if warning not in sampler.warnings:
            warnings.warn(warning, stacklevel=3)
    return summary.model_dump()


def _as_in_a_manifest(arguments: dict[str, Any], sampler: Sampler) -> dict[str, Any]:
    """The fields by which the dataset records the policy. One that has no name gets one, and a digest."""
    definition, packed = definition_of(arguments, sampler), sampler._lazy.policy
    if isinstance(packed.policy, str) and not (packed.server or packed.files or packed.kwargs):
        return {"policy": packed.policy, "chunk": packed.chunk}
    name = re.sub(r"\W", "_", definition["policy"], flags=re.ASCII)[:200].lstrip("_0123456789") or "policy"
    return {"policy": f"python:{name}", "policy_kwargs": definition, "chunk": packed.chunk}
