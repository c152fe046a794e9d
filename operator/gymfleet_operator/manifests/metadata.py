"""Labels, ownership and revisions."""

import copy
import hashlib
import json
import secrets

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob, Spec
from gymfleet.spec.pods import PodSettings
from gymfleet_operator.objects import Object


def selector(job: str, role: str) -> dict[str, str]:
    """The labels that select a job's pods of one role."""
    return {names.JOB_LABEL: job, names.ROLE_LABEL: role}


def labels(job: RolloutJob, role: str) -> dict[str, str]:
    """The labels of an object that belongs to one role of the job."""
    shared = {names.RAY_CLUSTER_LABEL: ray_cluster_label(job)} if job.spec.ray.foreign else {}
    return selector(job.metadata.name, role) | shared | {"app.kubernetes.io/managed-by": "gymfleet"}


def policy_label(position: int | None) -> dict[str, str]:
    """The label that tells the pods of a job's several policies apart."""
    return {} if position is None else {names.POLICY_LABEL: str(position)}


def ray_cluster_label(job: RolloutJob) -> str:
    """The label value that all jobs on the same Ray cluster share."""
    return _digest(job.ray_address)


def owned(job: RolloutJob, role: str, api_version: str, kind: str, **naming: str) -> Object:
    """An object without its content, which is deleted with the job. `naming` is `name` or `generateName`."""
    owner = {
        "apiVersion": names.API_VERSION,
        "kind": names.KIND,
        "name": job.metadata.name,
        "uid": job.metadata.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }
    metadata = {"namespace": job.metadata.namespace, "labels": labels(job, role), "ownerReferences": [owner]}
    return {"apiVersion": api_version, "kind": kind, "metadata": naming | metadata}


def owned_pod(job: RolloutJob, role: str, template: Object) -> Object:
    """The pod that is made from a template's metadata and spec."""
    pod = owned(job, role, "v1", "Pod", generateName=f"{job.metadata.name}-{role}-")
    return pod | {"metadata": pod["metadata"] | template["metadata"], "spec": template["spec"]}


def with_queue_labels(body: Object, job: RolloutJob, jobs_labels: dict[str, str]) -> Object:
    """A pod or a Job with the queue's labels. They replace the chart's, and yield to the job's template."""
    if body["kind"] not in ("Pod", "Job"):
        return body
    own = settings_of(job, body["metadata"]["labels"][names.ROLE_LABEL]).pod_template.metadata.labels
    queue = {key: value for key, value in jobs_labels.items() if key in names.QUEUE_LABELS and key not in own}
    body = copy.deepcopy(body)
    for part in (body, body["spec"]["template"]) if body["kind"] == "Job" else (body,):
        part["metadata"]["labels"] |= queue
    return body


def with_status_key(body: Object) -> Object:
    """A pod or a Job with a new key, without which its status port gives only counts."""
    body = copy.deepcopy(body)
    main = (body["spec"]["template"] if body["kind"] == "Job" else body)["spec"]["containers"][0]
    main["env"].append({"name": names.STATUS_KEY_VARIABLE, "value": secrets.token_hex(16)})
    return body


def settings_of(job: RolloutJob, role: str) -> PodSettings:
    """The part of the spec that holds that role's resources and podTemplate."""
    spec = job.spec
    by_role = {"worker": spec, "driver": spec.work} | dict([spec.policy_pods] if spec.policy_pods else [])
    settings = by_role.get(role, spec.ray.head)
    assert settings
    return settings


def image_of(job: RolloutJob, role: str, common: str) -> str:
    """The image of that role's main container: `common`, unless the role has its own."""
    own: str | None = None if role == "worker" else getattr(settings_of(job, role), "image", None)
    return own or common


def revision(job: RolloutJob, role: str, image: str) -> str:
    """A hash of what the user asked for, not of the pod made from it: a new operator restarts nothing."""
    settings = settings_of(job, role)
    parts: list[object] = [
        # A head or watcher that works keeps its image, or an update would cut every client off.
        None if role in ("head", "watcher") else image_of(job, role, image),
        settings.resources.plain(),
        settings.pod_template.plain(),
    ]
    if role == "head" and (job.spec.requirements or job.spec.ray.head.dashboard):
        parts += [job.spec.requirements, _head_source(job.spec), job.spec.ray.head.dashboard]
    if job.spec.ray.foreign:
        parts += [job.ray_address, job.token_secret]
    if not job.spec.ray.uses_secret:
        parts += [job.spec.ray.auth, job.spec.ray.service_account_name]
    if role == "worker":
        parts.append(job.for_revision())
    if role == "policy":
        source = job.spec.source.plain() if job.spec.source else None
        parts += [files.plain() for files in job.spec.large_files]
        parts += [job.spec.requirements, source, job.metadata.source_hash]
    return _digest(parts)


def _head_source(spec: Spec) -> object:
    """The source's part in a head's revision. Running heads have hashed each of these empty values."""
    if not spec.requirements:
        return []
    if spec.upload:
        return False  # or each submit would replace the head
    return spec.source.plain() if spec.source else None


def _digest(parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:10]


def settings_field(part: str, spec: Spec) -> str:
    """The path, for messages, of the field that sets that part's resources. Empty if it has no pods."""
    work = f"spec.{spec.work_field}"
    policy = f"{work}.policies[]" if spec.evaluate else work
    if spec.collect and spec.collect.agents:
        policy = f"{work}.agents.*"
    fields = {
        "worker": "spec",
        "driver": work,
        "policy": f"{policy}.shared" if spec.built_in_work else "spec.shared",
        "server": f"{policy}.server",
    }
    return "spec.ray.head" if part in ("head", "watcher", "source") else fields.get(part, "")
