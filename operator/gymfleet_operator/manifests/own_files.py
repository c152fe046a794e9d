"""How a pod gets the user's files: `spec.source`, `spec.largeFiles` and an evaluation's checkpoints."""

from collections.abc import Iterable

from gymfleet.spec import names
from gymfleet.spec.checkpoint_places import bucket_of, without_buckets_of_checkpoints
from gymfleet.spec.helper_pods import bucket_variables, helper_pod_spec
from gymfleet.spec.model import RolloutJob, Spec
from gymfleet.spec.source import ARCHIVE_KEY, LargeFiles, Source, Upload
from gymfleet.spec.status import Pinned
from gymfleet_operator.manifests.containers import POD_IP, container, module_command, status_container
from gymfleet_operator.manifests.merge import merge_pod_spec
from gymfleet_operator.manifests.metadata import labels, owned_pod, revision
from gymfleet_operator.manifests.placement import autoscaler_annotations, with_tolerations
from gymfleet_operator.manifests.storage import OUTPUT_VOLUME
from gymfleet_operator.objects import Object

_SOURCE_VOLUME, _UPLOAD_VOLUME = "gymfleet-source", "gymfleet-upload"


def with_own_files(pod: Object, job: RolloutJob, role: str, image: str) -> Object:
    """The pod spec with the files that its role needs. `image` has gymfleet."""
    spec = job.spec
    if not _runs_own_code(spec, role):
        return pod
    if spec.source:
        pod = merge_pod_spec(pod, _source(job, spec.source, role, image, pod["volumes"]))
        # A server's command counts on its own image's folder.
        if role != "server" or pod["containers"][0]["image"] == image:
            pod = merge_pod_spec(pod, {"containers": [{"name": role, "workingDir": names.SOURCE_MOUNT}]})
    folder = names.SOURCE_MOUNT if spec.source else names.IMAGE_FOLDER
    for number, files in enumerate(without_buckets_of_checkpoints(spec)):
        if _gets(files, spec, role):
            patch = _large_files(files, f"gymfleet-files-{number}", folder, role, image, pod["volumes"])
            pod = merge_pod_spec(pod, patch)
    return pod


def with_checkpoints(pod: Object, spec: Spec, role: str, patterns: Iterable[str]) -> Object:
    """The pod spec with the keys of these checkpoints' buckets, or the output's claim if they are on it."""
    for pattern in patterns:
        claim = spec.results.claim_name
        if bucket := bucket_of(spec, pattern):
            pod = merge_pod_spec(pod, {"containers": [{"name": role, **bucket_variables(bucket)}]})
        elif claim and role != "driver" and pattern.startswith(f"{names.OUTPUT_MOUNT}/"):
            pod = merge_pod_spec(pod, _claim(claim, None, OUTPUT_VOLUME, names.OUTPUT_MOUNT, role, []))
    return pod


def source_pod(job: RolloutJob, pinned: Pinned) -> Object:
    """The pod that hands a large submitted folder to the job's other pods. It goes where the head may go."""
    image = job.spec.image or pinned.image
    main = status_container("source") | {
        "image": image,
        "args": module_command("gymfleet.host.source", "serve"),
        "env": [POD_IP],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "upload", "mountPath": names.UPLOAD_MOUNT}],
    }
    claim = {"claimName": names.source_claim(job.metadata.name, job.metadata.uid)}
    volumes = [{"name": "upload", "persistentVolumeClaim": claim}]
    spec = with_tolerations(helper_pod_spec(pinned, "source", job.spec.ray.head, main, volumes))
    metadata = {
        "labels": labels(job, "source") | {names.REVISION_LABEL: revision(job, "source", image)},
        "annotations": autoscaler_annotations("source"),
    }
    return owned_pod(job, "source", {"metadata": metadata, "spec": spec})


def _runs_own_code(spec: Spec, role: str) -> bool:
    # A head needs the source only for requirements, since one may be a file in it.
    # An evaluation's driver runs none of it, but looks there for checkpoints.
    driver = spec.driver or spec.checkpoint_patterns
    return bool({"watcher": False, "driver": driver, "head": spec.requirements}.get(role, True))


def _gets(files: LargeFiles, spec: Spec, role: str) -> bool:
    if role == "driver" and spec.evaluate:
        return files.claim_name is not None
    return role != "head" and (role in files.roles or not files.roles)


def _source(job: RolloutJob, source: Source, role: str, image: str, volumes: list[Object]) -> Object:
    if source.upload:
        return _upload(job, source.upload, role, image)
    if source.claim_name:
        return _claim(source.claim_name, source.path, _SOURCE_VOLUME, names.SOURCE_MOUNT, role, volumes)
    mount = {"name": _SOURCE_VOLUME, "mountPath": names.SOURCE_MOUNT, "readOnly": True}
    # Executable, since a file may be a program that the env starts.
    volume = {"name": _SOURCE_VOLUME, "configMap": {"name": source.config_map, "defaultMode": 0o555}}
    return {"containers": [{"name": role, "volumeMounts": [mount]}], "volumes": [volume]}


def _upload(job: RolloutJob, upload: Upload, role: str, image: str) -> Object:
    """The patch with which a pod unpacks its own copy of a submitted folder, in which pip can build."""
    name, namespace = job.metadata.name, job.metadata.namespace
    mount: Object = {"name": _SOURCE_VOLUME, "mountPath": names.SOURCE_MOUNT}
    mounts = [mount]
    volumes: list[Object] = [{"name": _SOURCE_VOLUME, "emptyDir": {}}]
    place = f"http://{names.source_service(name)}.{namespace}.svc:{names.STATUS_PORT}"
    if upload.parts:
        secrets = [
            {
                "name": names.upload_secret(name, upload.label, part),
                "items": [{"key": ARCHIVE_KEY, "path": str(part)}],
            }
            for part in range(upload.parts)
        ]
        place = names.UPLOAD_MOUNT
        mounts.append({"name": _UPLOAD_VOLUME, "mountPath": place, "readOnly": True})
        volumes.append({"name": _UPLOAD_VOLUME, "projected": {"sources": [{"secret": s} for s in secrets]}})
    command = module_command("gymfleet.host.source", "unpack", upload.digest, place)
    return {
        "initContainers": [container(_SOURCE_VOLUME, image, command, volumeMounts=mounts)],
        "containers": [{"name": role, "volumeMounts": [mount]}],
        "volumes": volumes,
    }


def _large_files(
    files: LargeFiles, name: str, folder: str, role: str, image: str, volumes: list[Object]
) -> Object:
    path = f"{folder}/{files.folder}"
    if files.claim_name:
        return _claim(files.claim_name, files.folder, name, path, role, volumes)
    download = container(
        name,
        image,
        module_command("gymfleet.host.download", str(files.url), "/files"),
        **bucket_variables(files),
        volumeMounts=[{"name": name, "mountPath": "/files"}, {"name": "gymfleet-tmp", "mountPath": "/tmp"}],
    )
    return {
        "initContainers": [download],
        "containers": [{"name": role, "volumeMounts": [{"name": name, "mountPath": path, "readOnly": True}]}],
        "volumes": [{"name": name, "emptyDir": {}}],
    }


def _claim(claim: str, inside: str | None, name: str, path: str, role: str, volumes: list[Object]) -> Object:
    # A pod that names a claim twice may never start, and the output may be on the same one.
    same = [v["name"] for v in volumes if v.get("persistentVolumeClaim", {}).get("claimName") == claim]
    mount = {"name": same[0] if same else name, "mountPath": path, "readOnly": True}
    if inside:
        mount["subPath"] = inside.rstrip("/")
    volume = {"name": name, "persistentVolumeClaim": {"claimName": claim, "readOnly": True}}
    return {"containers": [{"name": role, "volumeMounts": [mount]}], "volumes": [] if same else [volume]}
