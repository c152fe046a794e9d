"""What the pods of all roles have in common."""

from collections.abc import Mapping

from gymfleet.spec import names
from gymfleet.spec.helper_pods import pod_security
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.nulls import without_nulls
from gymfleet.spec.pods import JobDefaults
from gymfleet.spec.status import Pinned
from gymfleet_operator.manifests.containers import POD_IP, container, module_command, text_variables
from gymfleet_operator.manifests.merge import TemplateError, merge_pod_spec
from gymfleet_operator.manifests.metadata import image_of, labels, revision, settings_of
from gymfleet_operator.manifests.own_files import with_own_files
from gymfleet_operator.manifests.placement import autoscaler_annotations, with_tolerations
from gymfleet_operator.manifests.resources import Size, default_size, with_default_size, with_overrides
from gymfleet_operator.objects import Object

# A job's own head keeps no state, so its nodes gain nothing by waiting Ray's usual minute for it.
_HEAD_NEVER_RETURNS = {"RAY_gcs_rpc_server_reconnect_timeout_s": "20"}
# torch and others look their user up by name, and the image may have none with the pod's id.
_ANY_USER = {"HOME": "/tmp", "USER": "gymfleet"}


def pod_template(
    job: RolloutJob, role: str, pinned: Pinned, module: str | None, variables: Mapping[str, str], own: Object
) -> Object:
    """A Ray node that runs `module`, under the role's `own` pod spec, then the chart's, then the user's.

    Without a module the pod is no Ray node, and `own` says what it runs.
    """
    settings = settings_of(job, role)
    defaults = JobDefaults.model_validate(pinned.job_defaults or {}).of(role)
    image = job.spec.image or pinned.image
    main = container(
        role,
        image_of(job, role, image),
        module_command(module) if module else [],
        env=_environment(job, variables) if module else text_variables({**_ANY_USER, **variables}),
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
        "securityContext": pod_security(pinned),
    }
    spec = merge_pod_spec(spec, own)
    if module and job.spec.ray.auth == "kubernetes":
        spec = merge_pod_spec(spec, _service_account_token(job, role))
    spec = with_own_files(spec, job, role, image)
    spec = merge_pod_spec(spec, defaults.pod_template.spec)
    main = spec["containers"][0]
    main["resources"] = with_overrides(main["resources"], settings.resources)
    spec = merge_pod_spec(spec, settings.pod_template.spec)
    for kind in {"initContainers", "containers"} & spec.keys():
        spec[kind] = [_with_defaults(each, default_size(job, role, each["name"])) for each in spec[kind]]
    charts, users = defaults.pod_template.metadata, settings.pod_template.metadata
    ours = labels(job, role) | {names.REVISION_LABEL: revision(job, role, image)}
    if job.spec.upload:
        ours[names.UPLOAD_LABEL] = job.spec.upload.label
    annotations = {
        "kubectl.kubernetes.io/default-container": role,
        **autoscaler_annotations(role),
        **charts.annotations,
        **users.annotations,
        names.IMAGE_ANNOTATION: image,
    }
    metadata = {"labels": charts.labels | users.labels | ours, "annotations": annotations}
    return {"metadata": without_nulls(metadata), "spec": with_tolerations(without_nulls(spec))}


def _environment(job: RolloutJob, variables: Mapping[str, str]) -> list[Object]:
    plain = {
        **_ANY_USER,
        **_auth_variables(job),
        names.FLEET_VARIABLE: job.metadata.key,
        names.HEAD_VARIABLE: job.ray_address,
        **({} if job.spec.ray.foreign else _HEAD_NEVER_RETURNS),
        # Another's cluster may have a dashboard.
        **({names.DASHBOARD_VARIABLE: "1"} if job.spec.ray.head.dashboard or job.spec.ray.foreign else {}),
        **variables,
    }
    token = {"secretKeyRef": {"name": job.token_secret, "key": names.TOKEN_KEY}}
    return [
        *text_variables(plain),
        *([{"name": "RAY_AUTH_TOKEN", "valueFrom": token}] if job.spec.ray.uses_secret else []),
        POD_IP,
        {"name": names.CPUS_VARIABLE, "valueFrom": {"resourceFieldRef": {"resource": "requests.cpu"}}},
        {"name": names.MEMORY_VARIABLE, "valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}},
    ]


def _auth_variables(job: RolloutJob) -> dict[str, str]:
    ray = job.spec.ray
    if ray.auth != "kubernetes":
        return {"RAY_AUTH_MODE": "disabled" if ray.auth == "none" else "token"}
    # Each node asks Kubernetes whether its caller may write to the RayCluster of that name.
    return {
        "RAY_AUTH_MODE": "token",
        "RAY_ENABLE_K8S_TOKEN_AUTH": "true",
        "RAY_CLUSTER_NAME": str(ray.cluster),
        "RAY_CLUSTER_NAMESPACE": job.metadata.namespace,
    }


def _service_account_token(job: RolloutJob, role: str) -> Object:
    folder, _, file = names.RAY_ACCOUNT_TOKEN.rpartition("/")
    mount = {"name": "gymfleet-ray-token", "mountPath": folder, "readOnly": True}
    return {
        "serviceAccountName": job.spec.ray.service_account_name,
        "automountServiceAccountToken": True,
        "containers": [{"name": role, "volumeMounts": [mount]}],
        "volumes": [
            {"name": mount["name"], "projected": {"sources": [{"serviceAccountToken": {"path": file}}]}}
        ],
    }


def _with_defaults(given: Object, size: Size) -> Object:
    security = given.get("securityContext", {})
    if not isinstance(security, dict | None):
        raise TemplateError("securityContext must be a map")
    # Kubernetes refuses a privileged container that also forbids escalation.
    if security is not None and not security.get("privileged"):
        security = names.RESTRICTED_CONTAINER | security
    return given | {"resources": with_default_size(given.get("resources"), size), "securityContext": security}
