"""What the pods of all roles have in common."""

from collections.abc import Mapping
from typing import Any

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob, Source
from gymfleet.spec.pods import JobDefaults
from gymfleet.spec.status import Pinned
from gymfleet_operator.manifests.merge import TemplateError, merge_pod_spec
from gymfleet_operator.manifests.metadata import image_of, labels, owned, revision, settings_of
from gymfleet_operator.manifests.resources import Size, default_size, with_default_size, with_overrides
from gymfleet_operator.objects import Object

# A job's own head keeps no state, so its nodes gain nothing by waiting Ray's usual minute for it.
_HEAD_NEVER_RETURNS = {"RAY_gcs_rpc_server_reconnect_timeout_s": "20"}
_SOURCE_VOLUME = "gymfleet-source"
_GPU_TOLERATION = {"key": names.GPU_RESOURCE, "operator": "Exists", "effect": "NoSchedule"}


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


def pod_template(
    job: RolloutJob, role: str, pinned: Pinned, module: str | None, variables: Mapping[str, str], own: Object
) -> Object:
    """A Ray node that runs `module`, under the role's `own` pod spec, then the chart's, then the user's.

    Without a module it is no Ray node, and `own` says what it runs.
    """
    settings = settings_of(job, role)
    defaults = JobDefaults.model_validate(pinned.job_defaults or {}).of(role)
    image = job.spec.image or pinned.image
    main = container(
        role,
        image_of(job, role, image),
        ["python", "-P", "-u", "-m", module] if module else [],
        env=_environment(job, variables) if module else _values({"HOME": "/tmp", **variables}),
        resources=defaults.resources.plain(),
        volumeMounts=[
            {"name": "gymfleet-tmp", "mountPath": "/tmp"},
            {"name": "gymfleet-shm", "mountPath": "/dev/shm"},
        ],
    )
    spec: Object = {
        "containers": [main],
        "volumes": [
            {"name": "gymfleet-tmp", "emptyDir": {}},
            {"name": "gymfleet-shm", "emptyDir": {"medium": "Memory"}},
        ],
        "imagePullSecrets": [{"name": name} for name in pinned.image_pull_secrets],
        "automountServiceAccountToken": False,
        # A Service named ray would otherwise set RAY_PORT and the like.
        "enableServiceLinks": False,
        "securityContext": names.RESTRICTED_POD,
    }
    spec = merge_pod_spec(spec, own)
    # A head needs the source only for requirements, since one may be a file in it.
    needs_source = {"watcher": False, "driver": job.spec.driver, "head": job.spec.requirements}.get(
        role, True
    )
    if job.spec.source and needs_source:
        spec = merge_pod_spec(spec, _source_patch(job.spec.source, role, spec["volumes"]))
        if not module and main["image"] != image:  # its command counts on its image's own folder
            del spec["containers"][0]["workingDir"]
    spec = merge_pod_spec(spec, defaults.pod_template.spec)
    main = spec["containers"][0]
    main["resources"] = with_overrides(main["resources"], settings.resources)
    spec = merge_pod_spec(spec, settings.pod_template.spec)
    for kind in {"initContainers", "containers"} & spec.keys():
        spec[kind] = [_with_defaults(each, default_size(job, role, each["name"])) for each in spec[kind]]
    charts, users = defaults.pod_template.metadata, settings.pod_template.metadata
    ours = labels(job, role) | {names.REVISION_LABEL: revision(job, role, image)}
    annotations = {"kubectl.kubernetes.io/default-container": role} | charts.annotations | users.annotations
    annotations[names.IMAGE_ANNOTATION] = image
    metadata = {"labels": charts.labels | users.labels | ours, "annotations": annotations}
    return {"metadata": metadata, "spec": spec}


def owned_pod(job: RolloutJob, role: str, template: Object) -> Object:
    """The pod that is made from a `pod_template`."""
    pod = owned(job, role, "v1", "Pod", generateName=f"{job.metadata.name}-{role}-")
    return pod | {"metadata": pod["metadata"] | template["metadata"], "spec": template["spec"]}


def as_text(value: str) -> str:
    """The kubelet expands $(NAME) in variables and commands. Doubled, a user's $ stays text."""
    return value.replace("$", "$$")


def tolerate_gpu_taint(pod: Object) -> None:
    """Call it on the finished pod spec, because a template's tolerations replace those under it."""
    if isinstance(others := pod.get("tolerations") or [], list):
        pod["tolerations"] = [*others, _GPU_TOLERATION]


def _probe(path: str, period: int, failures: int) -> Object:
    request = {"path": path, "port": "status"}
    return {"httpGet": request, "periodSeconds": period, "timeoutSeconds": 10, "failureThreshold": failures}


def _environment(job: RolloutJob, variables: Mapping[str, str]) -> list[Object]:
    plain = {
        "HOME": "/tmp",
        "RAY_AUTH_MODE": "token",
        names.FLEET_VARIABLE: job.metadata.key,
        names.HEAD_VARIABLE: job.ray_address,
        **({} if job.spec.ray.foreign else _HEAD_NEVER_RETURNS),
        # Another's cluster may have one.
        **({names.DASHBOARD_VARIABLE: "1"} if job.spec.ray.head.dashboard or job.spec.ray.foreign else {}),
        **variables,
    }
    sourced = {
        "RAY_AUTH_TOKEN": {"secretKeyRef": {"name": job.token_secret, "key": names.TOKEN_KEY}},
        names.POD_IP_VARIABLE: {"fieldRef": {"fieldPath": "status.podIP"}},
        names.CPUS_VARIABLE: {"resourceFieldRef": {"resource": "requests.cpu"}},
        names.MEMORY_VARIABLE: {"resourceFieldRef": {"resource": "limits.memory"}},
    }
    return [*_values(plain), *({"name": key, "valueFrom": source} for key, source in sourced.items())]


def _values(variables: Mapping[str, str]) -> list[Object]:
    return [{"name": name, "value": as_text(value)} for name, value in variables.items()]


def _with_defaults(given: Object, size: Size) -> Object:
    security = given.get("securityContext") or {}
    if not isinstance(security, dict):
        raise TemplateError("securityContext must be a map")
    return given | {
        "resources": with_default_size(given.get("resources"), size),
        # Kubernetes refuses a privileged container that also forbids escalation.
        "securityContext": security if security.get("privileged") else names.RESTRICTED_CONTAINER | security,
    }


def _source_patch(source: Source, container: str, volumes: list[Object]) -> Object:
    """The mount of `spec.source`, to merge over the spec of a pod that has `volumes`."""
    # A pod that names a claim twice may never start, and the output may be on the same one.
    claims = {
        v["persistentVolumeClaim"]["claimName"]: v["name"] for v in volumes if "persistentVolumeClaim" in v
    }
    volume = claims.get(source.claim_name, _SOURCE_VOLUME)
    mount = {"name": volume, "mountPath": names.SOURCE_MOUNT, "readOnly": True}
    if source.path:
        mount["subPath"] = source.path.rstrip("/")
    return {
        "containers": [{"name": container, "volumeMounts": [mount], "workingDir": names.SOURCE_MOUNT}],
        "volumes": [{"name": _SOURCE_VOLUME, **_source_volume(source)}] if volume == _SOURCE_VOLUME else [],
    }


def _source_volume(source: Source) -> Object:
    if source.config_map:
        # Executable, since a file may be a program that the env starts.
        return {"configMap": {"name": source.config_map, "defaultMode": 0o555}}
    return {"persistentVolumeClaim": {"claimName": source.claim_name, "readOnly": True}}
