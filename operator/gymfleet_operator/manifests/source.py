"""The mount of `spec.source`."""

from gymfleet.spec import names
from gymfleet.spec.model import Source
from gymfleet_operator.api import Object

_VOLUME = "gymfleet-source"


def source_patch(source: Source, container: str, volumes: list[Object]) -> Object:
    """To merge over the spec of a pod that has `volumes`."""
    # A pod that names a claim twice may never start, and the output may be on the same one.
    claims = {
        v["persistentVolumeClaim"]["claimName"]: v["name"] for v in volumes if "persistentVolumeClaim" in v
    }
    volume = claims.get(source.claim_name, _VOLUME)
    mount = {"name": volume, "mountPath": names.SOURCE_MOUNT, "readOnly": True}
    if source.path:
        mount["subPath"] = source.path.rstrip("/")
    return {
        "containers": [{"name": container, "volumeMounts": [mount], "workingDir": names.SOURCE_MOUNT}],
        "volumes": [{"name": _VOLUME, **_volume(source)}] if volume == _VOLUME else [],
    }


def _volume(source: Source) -> Object:
    if source.config_map:
        # Executable, since a file may be a program that the env starts.
        return {"configMap": {"name": source.config_map, "defaultMode": 0o555}}
    return {"persistentVolumeClaim": {"claimName": source.claim_name, "readOnly": True}}
