"""Gives every container requests and a memory limit, without contradicting those that the user set."""

from dataclasses import dataclass

from pydantic import ValidationError

from gymfleet.spec import names
from gymfleet.spec.benchmarks import BENCHMARKS
from gymfleet.spec.model import RolloutJob, Spec
from gymfleet.spec.nulls import without_nulls
from gymfleet.spec.pods import Resources, amount
from gymfleet.spec.problems import explain
from gymfleet_operator.manifests.merge import TemplateError
from gymfleet_operator.objects import Object

_REQUIREMENTS_MIB = 4096


@dataclass(frozen=True)
class Size:
    """What a container gets where neither the chart nor the job says."""

    millicpus: int
    memory_mib: int
    memory_limit_mib: int
    disk_mib: int = 0


def default_size(job: RolloutJob, role: str, container: str) -> Size:
    """The size of that container in a pod of that role. The main one is named after the role."""
    if container != role:
        return Size(25, 64, 512)
    disk = _disk_mib(job.spec, role)
    if role == "worker":
        simulators, envs = job.spec.simulators_per_replica, _envs_mib(job.spec)
        return Size(250 * simulators, 384 + 256 * simulators + envs, 1024 + 1024 * simulators + envs, disk)
    if role in ("policy", "server"):
        return Size(250, 1024, 16 * 1024, disk)
    return Size(10, 128, 512) if role == "watcher" else Size(100, 512, 2048, disk)


def _envs_mib(spec: Spec) -> int:
    """Memory for a worker's envs, if they are those of a large benchmark."""
    each = BENCHMARKS[spec.env.benchmark].memory_mib if spec.env.benchmark else 0
    return each * spec.simulators_per_replica * spec.envs_per_simulator


def _disk_mib(spec: Spec, role: str) -> int:
    """Room for each list of requirements that the pod installs. A pod without any asks for no disk."""
    installs = role != "server" and (role != "driver" or spec.driver)
    lists = [installs and spec.requirements, role == "worker" and spec.env.requirements]
    return sum(_REQUIREMENTS_MIB for lines in lists if lines)


def gpus_of(pod: Object) -> int:
    """How many GPUs the main container of a finished pod spec has."""
    return int(amount(pod["containers"][0]["resources"]["limits"].get(names.GPU_RESOURCE, "0")))


def with_overrides(defaults: Object, own: Resources) -> Object:
    """`defaults` under the job's own. What the job sets loses both its default request and limit."""
    named = own.requests.keys() | own.limits.keys()
    merged = dict(defaults)
    for kind, amounts in (("requests", own.requests), ("limits", own.limits)):
        given = defaults.get(kind) or {}
        if not isinstance(given, dict):
            raise TemplateError(f"{kind} must be a map")
        merged[kind] = {name: value for name, value in given.items() if name not in named} | amounts
    return merged


def with_default_size(given: object, size: Size) -> Object:
    """A container's `resources`, with what they leave out taken from `size`."""
    extra = {}
    if isinstance(given, dict) and "claims" in given:
        given = dict(given)
        extra["claims"] = given.pop("claims")
    try:
        resources = Resources.model_validate(without_nulls(given or {}))
    except ValidationError as error:
        raise TemplateError(f"in resources, {explain(error, Resources)[0]}") from None
    # As in Kubernetes, a limit with no request is also the request.
    defaults = {"cpu": f"{size.millicpus}m", "memory": f"{size.memory_mib}Mi"}
    if size.disk_mib:
        defaults["ephemeral-storage"] = f"{size.disk_mib}Mi"
    requests = defaults | resources.limits | resources.requests
    memory_limit = max(f"{size.memory_limit_mib}Mi", requests["memory"], key=amount)
    filled = {"requests": requests, "limits": {"memory": memory_limit} | resources.limits}
    for kind, amounts in filled.items():
        asked = (given.get(kind) or {}) if isinstance(given, dict) else {}
        filled[kind] = {name: it for name, it in amounts.items() if asked.get(name, it) is not None}
    return filled | extra
