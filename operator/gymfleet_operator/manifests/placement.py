"""What a pod tells the scheduler and node autoscalers: which nodes it takes, and when it leaves one."""

import copy

from gymfleet.spec import names
from gymfleet_operator.objects import Object

_GPU_TOLERATION = {"key": names.GPU_RESOURCE, "operator": "Exists", "effect": "NoSchedule"}
# Kubernetes' own is 300 for both. An unreachable node has already been silent for 40 s or more.
_SECONDS_ON_A_BAD_NODE = {"node.kubernetes.io/unreachable": 5, "node.kubernetes.io/not-ready": 30}
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


def autoscaler_annotations(role: str) -> dict[str, str]:
    """A worker drains, so it may be moved to save a node. A head or a driver costs too much to move."""
    if role in ("head", "driver"):
        return {"karpenter.sh/do-not-disrupt": "true", _SAFE_TO_EVICT: "false"}
    # A pod's emptyDir volumes would otherwise keep the cluster autoscaler from removing its node.
    return {_SAFE_TO_EVICT: "true"} if role in ("worker", "watcher", "source") else {}


def with_tolerations(pod: Object) -> Object:
    """Adds our tolerations to a finished pod spec. Added earlier, a template's would replace them."""
    given = pod.get("tolerations", [])
    if not (isinstance(given, list) and all(isinstance(each, dict) for each in given)):
        return pod  # the API server says what is wrong with it
    limits = (each["resources"]["limits"] for each in pod["containers"])
    ours: list[Object] = [_GPU_TOLERATION] if any(names.GPU_RESOURCE in each for each in limits) else []
    named = {each.get("key") or None for each in given if each.get("effect") in (None, "", "NoExecute")}
    ours += [
        {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}
        for key, seconds in _SECONDS_ON_A_BAD_NODE.items()
        if named.isdisjoint({key, None})
    ]
    return pod | {"tolerations": [*given, *ours]}


def away_from(body: Object, nodes: tuple[str, ...]) -> Object:
    """A pod that goes to other nodes if it can. For a while, the scheduler takes a dead one for empty."""
    if not nodes:
        return body
    body = copy.deepcopy(body)
    others = [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes]
    affinity = body["spec"].setdefault("affinity", {}).setdefault("nodeAffinity", {})
    wishes = affinity.setdefault("preferredDuringSchedulingIgnoredDuringExecution", [])
    # Weights go up to 100, and these must outweigh the template's own.
    wishes += [{"weight": 100, "preference": {"matchFields": others}}] * (len(wishes) + 1)
    return body
