"""The batch Job that runs `collect`."""

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.status import Pinned
from gymfleet_operator.api import Object
from gymfleet_operator.manifests.common import owned_metadata
from gymfleet_operator.manifests.pod import pod_template
from gymfleet_operator.manifests.resources import DRIVER

_BACKOFF_LIMIT = 6


def driver_job(job: RolloutJob, pinned: Pinned) -> Object:
    variables = {names.JOB_VARIABLE: job.for_driver()}
    own: Object = {"restartPolicy": "Never"}
    if output := job.spec.output:
        variables[names.OUTPUT_VARIABLE] = f"{names.OUTPUT_MOUNT}/{job.output_folder}"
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
        "spec": {
            "backoffLimit": _BACKOFF_LIMIT if job.spec.backoff_limit is None else job.spec.backoff_limit,
            # With a policy, a Job also waits for a pod to end before it starts the next.
            "podFailurePolicy": {
                "rules": [
                    _on_exit(names.DRIVER_GAVE_UP, "FailJob"),
                    _on_exit(names.DRIVER_INTERRUPTED, "Ignore"),
                    {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
                ]
            },
            "template": template,
        },
    }


def _on_exit(status: int, action: str) -> Object:
    return {
        "action": action,
        "onExitCodes": {"containerName": "driver", "operator": "In", "values": [status]},
    }
