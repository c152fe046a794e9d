"""The batch Job that runs `collect` or `driver`."""

import json

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.status import Pinned
from gymfleet.spec.work import Driver
from gymfleet_operator.manifests.metadata import owned_metadata
from gymfleet_operator.manifests.pod_template import pod_template
from gymfleet_operator.manifests.resources import DRIVER, gpus_of
from gymfleet_operator.manifests.storage import OUTPUT_VOLUME
from gymfleet_operator.objects import Object

# A collect resumes by itself. A trainer may not, and would fail the same way again.
_BACKOFF_LIMITS = {"gymfleet.collect": 6, "gymfleet.host.driver": 0}
_DEFAULT_GRACE_SECONDS = 30


def driver_job(job: RolloutJob, pinned: Pinned, has_own_claim: bool = False) -> Object:
    if driver := job.spec.driver:
        module, variables = "gymfleet.host.driver", _trainers_variables(job, driver)
    else:
        module, variables = "gymfleet.collect", {names.JOB_VARIABLE: job.for_driver()}
    own: Object = {"restartPolicy": "Never"}
    if (output := job.spec.output) or has_own_claim:
        claim = output.claim_name if output else names.output_claim(job.metadata.name, job.metadata.uid)
        variables[names.OUTPUT_VARIABLE] = f"{names.OUTPUT_MOUNT}/{job.output_folder}"
        own["volumes"] = [{"name": OUTPUT_VOLUME, "persistentVolumeClaim": {"claimName": claim}}]
        own["containers"] = [
            {"name": "driver", "volumeMounts": [{"name": OUTPUT_VOLUME, "mountPath": names.OUTPUT_MOUNT}]}
        ]
    template = pod_template(job, "driver", pinned, module, DRIVER, variables, own)
    if job.spec.driver:
        _add_grace_and_gpu_variables(template["spec"])
    metadata = owned_metadata(job, "driver", name=names.driver_job(job.metadata.name))
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata | {"labels": template["metadata"]["labels"]},
        "spec": {
            "backoffLimit": _BACKOFF_LIMITS[module]
            if job.spec.backoff_limit is None
            else job.spec.backoff_limit,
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


def _trainers_variables(job: RolloutJob, driver: Driver) -> dict[str, str]:
    return {
        names.COMMAND_VARIABLE: json.dumps(driver.command),
        names.REQUIREMENTS_VARIABLE: json.dumps(job.spec.requirements),
        names.OUTPUT_VARIABLE: f"{names.POD_SCRATCH}/output",
    }


def _add_grace_and_gpu_variables(pod: Object) -> None:
    """From the merged pod, since the chart, `resources` and `podTemplate` can each set them."""
    main = pod["containers"][0]
    allowances = {
        names.GRACE_VARIABLE: pod.get("terminationGracePeriodSeconds", _DEFAULT_GRACE_SECONDS),
        names.GPUS_VARIABLE: gpus_of(pod),
    }
    main["env"] = main["env"] + [{"name": name, "value": str(value)} for name, value in allowances.items()]


def _on_exit(status: int, action: str) -> Object:
    return {
        "action": action,
        "onExitCodes": {"containerName": "driver", "operator": "In", "values": [status]},
    }
