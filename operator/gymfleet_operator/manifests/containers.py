"""The parts that gymfleet's containers have in common."""

from collections.abc import Mapping
from typing import Any

from gymfleet.spec import names
from gymfleet_operator.objects import Object

POD_IP = {"name": names.POD_IP_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}


def container(name: str, image: str, args: list[str], **fields: Any) -> Object:
    """A container of ours, with a read-only root and any other `fields`."""
    # args and no command: the image's entry point is an init that reaps orphans.
    return {
        "name": name,
        "image": image,
        "args": args,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"readOnlyRootFilesystem": True},
        **fields,
    }


def status_container(name: str) -> Object:
    """The port and probes of a main container that serves its status."""
    return {
        "name": name,
        "ports": [{"name": "status", "containerPort": names.STATUS_PORT}],
        # Patient, because simulators keep every core busy.
        "readinessProbe": _probe("/ready", period=2, failures=3),
        "livenessProbe": _probe("/status", period=10, failures=12),
    }


def module_command(module: str, *arguments: str) -> list[str]:
    """The command that runs a module. With -P, a user's file cannot shadow one that it imports."""
    return ["python", "-P", "-u", "-m", module, *arguments]


def as_text(value: str) -> str:
    """Doubles each $, since the kubelet expands $(NAME) in variables and commands."""
    return value.replace("$", "$$")


def text_variables(variables: Mapping[str, object]) -> list[Object]:
    """The `env` entries for these values."""
    return [{"name": name, "value": as_text(str(value))} for name, value in variables.items()]


def _probe(path: str, period: int, failures: int) -> Object:
    request = {"path": path, "port": "status"}
    return {"httpGet": request, "periodSeconds": period, "timeoutSeconds": 10, "failureThreshold": failures}
