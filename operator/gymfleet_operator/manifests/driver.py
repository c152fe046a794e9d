"""The batch Job that runs `collect`."""

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.status import Pinned
from gymfleet_operator.api import Object
from gymfleet_operator.manifests.common import owned_metadata
from gymfleet_operator.manifests.pod import pod_template
from gymfleet_operator.manifests.resources import DRIVER


def driver_job(job: RolloutJob, pinned: Pinned) -> Object:
    variables = {names.JOB_VARIABLE: job.for_driver()}
    own: Object = {"restartPolicy": "Never"}
    if output := job.spec.output:
        folder = output.path or f"{job.metadata.name}-{job.metadata.uid[:8]}"
        variables[names.OUTPUT_VARIABLE] = f"{names.OUTPUT_MOUNT}/{folder}"
        own["volumes"] = [
            {"name": "gymfleet-output", "persistentVolumeClaim": {"claimName": output.claim_name}}
        ]
        own["containers"] = [
            {"name": "driver", "volumeMounts": [{"name": "gymfleet-output", "mountPath": names.OUTPUT_MOUNT}]}
        ]
    template = pod_template(job, "driver", pinned, "gymfleet.collect", DRIVER, variables, own)
    metadata = owned_metadata(job, "driver", name=names.driver_job(job.metadata.name))
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata | {"labels": template["metadata"]["labels"]},
        # A second try would find the first one's dataset, and refuse to overwrite it.
        "spec": {"backoffLimit": 0, "template": template},
    }
