"""Gives every container requests and a memory limit, without contradicting those that the user set."""

from dataclasses import dataclass

from pydantic import ValidationError

from gymfleet.spec import names
from gymfleet.spec.pods import Resources, amount
from gymfleet.spec.problems import explain
from gymfleet_operator.manifests.merge import TemplateError
from gymfleet_operator.objects import Object


@dataclass(frozen=True)
class Size:
    millicpus: int
    memory_mib: int
    memory_limit_mib: int


HEAD = Size(100, 512, 2048)
DRIVER = Size(100, 512, 2048)
WATCHER = Size(10, 128, 512)
SIDECAR = Size(25, 64, 512)


def worker_size(simulators: int) -> Size:
    return Size(250 * simulators, 384 + 256 * simulators, 1024 + 1024 * simulators)


def gpus_of(pod: Object) -> int:
    """Of a finished pod spec's main container."""
    return int(amount(pod["containers"][0]["resources"]["limits"].get(names.GPU_RESOURCE, "0")))


def with_overrides(defaults: Object, own: Resources) -> Object:
    """A resource that the job sets loses both its default request and limit, which could contradict it."""
    named = own.requests.keys() | own.limits.keys()
    merged = dict(defaults)
    for kind, amounts in (("requests", own.requests), ("limits", own.limits)):
        if not isinstance(given := defaults.get(kind) or {}, dict):
            raise TemplateError(f"{kind} must be a map")
        merged[kind] = {name: value for name, value in given.items() if name not in named} | amounts
    return merged


def with_default_size(given: object, size: Size) -> Object:
    extra = {}
    if isinstance(given, dict) and "claims" in given:
        given = dict(given)
        extra["claims"] = given.pop("claims")
    try:
        resources = Resources.model_validate(given or {})
    except ValidationError as error:
        raise TemplateError(f"in resources, {explain(error, Resources)[0]}") from None
    # As in Kubernetes, a limit with no request is also the request.
    requests = (
        {"cpu": f"{size.millicpus}m", "memory": f"{size.memory_mib}Mi"}
        | resources.limits
        | resources.requests
    )
    memory_limit = max(f"{size.memory_limit_mib}Mi", requests["memory"], key=amount)
    return {"requests": requests, "limits": {"memory": memory_limit} | resources.limits, **extra}
