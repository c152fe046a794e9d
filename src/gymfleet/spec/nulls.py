"""In a pod template `null` removes a default, although `kubectl apply` does not store it."""

import contextlib
import json
from typing import Any

from gymfleet.spec.problems import FieldPath

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def removes_a_default(path: FieldPath) -> bool:
    """Whether a null in the map at this path removes a default."""
    if "podTemplate" not in path or "env" in path[:2]:
        return False
    inside = path[path.index("podTemplate") + 1 :]
    return inside[:1] == ("spec",) or inside in (("metadata", "labels"), ("metadata", "annotations"))


def with_applied_nulls(body: dict[str, Any]) -> dict[str, Any]:
    """A stored job with those nulls, from kubectl's own record of what was applied."""
    with contextlib.suppress(KeyError, TypeError, ValueError):
        applied = json.loads(body["metadata"]["annotations"][_LAST_APPLIED])
        return body | {"spec": _restored(body["spec"], applied["spec"], ("spec",))}
    return body


def without_nulls(value: Any) -> Any:
    """The same maps and lists, less each key whose value is null."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def _restored(stored: Any, applied: Any, path: FieldPath) -> Any:
    if isinstance(stored, list) and isinstance(applied, list) and len(stored) == len(applied):
        return [_restored(item, applied[index], (*path, index)) for index, item in enumerate(stored)]
    if not (isinstance(stored, dict) and isinstance(applied, dict)):
        return stored
    nulls = {key: None for key, item in applied.items() if item is None and removes_a_default(path)}
    return nulls | {key: _restored(item, applied.get(key), (*path, key)) for key, item in stored.items()}
