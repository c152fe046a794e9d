"""The small pods that only move a job's files. They go where one of its roles may go, and as its user."""

from typing import Any

from gymfleet.spec import names
from gymfleet.spec.nulls import without_nulls
from gymfleet.spec.output import Output
from gymfleet.spec.pods import JobDefaults, PodSettings
from gymfleet.spec.source import LargeFiles
from gymfleet.spec.status import Pinned

_PLACEMENT = (
    "affinity",
    "serviceAccountName",
    "nodeSelector",
    "tolerations",
    "securityContext",
    "imagePullSecrets",
)


def pod_security(pinned: Pinned) -> dict[str, Any]:
    """The security context of a job's pods, unless a template changes it."""
    return names.RESTRICTED_POD | ({} if pinned.assigned_user_ids else names.USER_IDS)


def bucket_variables(place: Output | LargeFiles) -> dict[str, Any]:
    """The fields with which a container reaches that place, if it is a bucket."""
    return {
        "env": [{"name": names.ENDPOINT_VARIABLE, "value": place.endpoint}] if place.endpoint else [],
        "envFrom": [{"secretRef": {"name": place.secret_name}}] if place.secret_name else [],
    }


def helper_pod_spec(
    pinned: Pinned, role: str, settings: PodSettings, container: dict[str, Any], volumes: list[Any]
) -> dict[str, Any]:
    """The spec of a pod with this one container. `settings` are the job's own for that role."""
    size = {"cpu": "50m", "memory": "256Mi"}
    defaults = {
        "resources": {"requests": size, "limits": {"memory": size["memory"]}},
        "securityContext": names.RESTRICTED_CONTAINER,
    }
    spec: dict[str, Any] = {
        "containers": [defaults | container],
        "volumes": volumes,
        "automountServiceAccountToken": False,
        "imagePullSecrets": [{"name": name} for name in pinned.image_pull_secrets],
        "securityContext": pod_security(pinned),
    }
    for each in (JobDefaults.model_validate(pinned.job_defaults or {}).of(role), settings):
        given = each.pod_template.spec
        spec = _merged("", spec, {key: given[key] for key in _PLACEMENT if key in given})
    return dict(without_nulls(spec))


def _merged(key: str, base: Any, patch: Any) -> Any:
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {name: _merged(name, base.get(name), value) for name, value in patch.items()}
    return base + (patch or []) if key == "imagePullSecrets" and isinstance(patch, list | None) else patch
