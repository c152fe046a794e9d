"""The pod that hands a large submitted folder to the job's other pods."""

from gymfleet.spec import names
from gymfleet.spec.helper_pods import helper_pod_spec
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.status import Pinned
from gymfleet_operator.manifests.containers import module_command, status_container
from gymfleet_operator.manifests.metadata import labels, revision
from gymfleet_operator.manifests.placement import autoscaler_annotations, with_tolerations
from gymfleet_operator.manifests.pod_template import owned_pod
from gymfleet_operator.objects import Object


def source_pod(job: RolloutJob, pinned: Pinned) -> Object:
    """It goes where the head may go."""
    image = job.spec.image or pinned.image
    main = status_container("source") | {
        "image": image,
        "args": module_command("gymfleet.host.source", "serve"),
        "env": [{"name": names.POD_IP_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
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
