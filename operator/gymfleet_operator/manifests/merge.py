"""Merges a podTemplate over a generated pod, as a strategic merge patch would."""

from typing import Any

from gymfleet_operator.objects import Object

_CONTAINER_LISTS = ("initContainers", "containers")
_MERGE_KEYS = {
    "initContainers": "name",
    "containers": "name",
    "volumes": "name",
    "env": "name",
    "imagePullSecrets": "name",
    "volumeMounts": "mountPath",
    "ports": "containerPort",
}
# An empty `env:` is more often left over than meant, and the pod could not work without ours.
_NEVER_REMOVED = {*_MERGE_KEYS, "envFrom", "args", "image", "resources", "requests", "limits"}
# Each of these has exactly one source, so one of the same name is replaced and not mixed.
_REPLACED_WHOLE = ("volumes", "env")


class TemplateError(ValueError):
    """A podTemplate or its resources cannot be made into a pod."""


def merge_pod_spec(generated: Object, template: Object) -> Object:
    """`generated` with `template` merged over it. Raises TemplateError if the template is malformed.

    A null stays in the result, so that no later default takes its place.
    """
    ours = {c["name"]: kind for kind in _CONTAINER_LISTS for c in generated.get(kind, ())}
    placed: dict[str, list[Object]] = {}
    for kind in _CONTAINER_LISTS:
        for container in _items(template.get(kind) or [], kind):
            if container["name"] not in ours and "image" not in container:
                raise TemplateError(
                    f"the container {container['name']!r} has no image, and is not one of this pod's own "
                    f"({', '.join(ours)})"
                )
            # `display` is a sidecar, which users may well list under containers.
            placed.setdefault(ours.get(container["name"], kind), []).append(container)
    rest = {key: value for key, value in template.items() if key not in _CONTAINER_LISTS}
    return dict(_merge(generated, rest | placed, ""))


def _merge(base: Any, patch: Any, field: str) -> Any:
    if patch is None:
        return base if field in _NEVER_REMOVED else None
    if isinstance(base, dict):
        if not isinstance(patch, dict):
            raise TemplateError(f"{field} must be a map")
        return base | {key: _merge(base.get(key), value, key) for key, value in patch.items()}
    if isinstance(base, list) and isinstance(patch, list) and field == "envFrom":
        return base + patch  # so that a template's own sources do not push the bucket's Secret out
    if isinstance(base, list) and field in _MERGE_KEYS:
        by_key = {item[_MERGE_KEYS[field]]: item for item in base}
        for item in _items(patch, field):
            key = item[_MERGE_KEYS[field]]
            by_key[key] = item if field in _REPLACED_WHOLE else _merge(by_key.get(key), item, field)
        return list(by_key.values())
    return patch


def _items(value: Any, field: str) -> list[Object]:
    key = _MERGE_KEYS[field]
    if not isinstance(value, list) or not all(
        isinstance(i, dict) and isinstance(i.get(key), str | int) for i in value
    ):
        raise TemplateError(f"{field} must be a list in which each item has a {key}")
    return value
