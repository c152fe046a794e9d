"""The batch Job that runs `collect`, `evaluate` or `driver`."""

import json

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.status import Pinned
from gymfleet.spec.work import Driver
from gymfleet_operator.manifests.metadata import owned
from gymfleet_operator.manifests.pod_template import pod_template
from gymfleet_operator.manifests.policy import key_variables
from gymfleet_operator.manifests.resources import gpus_of
from gymfleet_operator.manifests.storage import OUTPUT_VOLUME
from gymfleet_operator.objects import Object

# A collect or an evaluation resumes by itself. A trainer may not, and would fail the same way again.
_BACKOFF_LIMITS = {"gymfleet.collect": 6, "gymfleet.host.driver": 0}
_DEFAULT_GRACE_SECONDS = 30


def driver_job(job: RolloutJob, pinned: Pinned, has_own_claim: bool = False) -> Object:
    """The driver's Job. With `has_own_claim`, it writes to the claim that `own_claim` describes."""
    driver, output = job.spec.driver, job.spec.output
    if driver:
        module, variables = "gymfleet.host.driver", _trainers_variables(job, driver)
    else:
        module, variables = "gymfleet.collect", {names.JOB_VARIABLE: job.for_driver()}
    main: Object = {"name": "driver", "env": key_variables(job.spec)}
    own: Object = {"restartPolicy": "Never", "containers": [main]}
    if output or has_own_claim:
        claim = output.claim_name if output else names.output_claim(job.metadata.name, job.metadata.uid)
        variables[names.OUTPUT_VARIABLE] = f"{names.OUTPUT_MOUNT}/{job.output_folder}"
        own["volumes"] = [{"name": OUTPUT_VOLUME, "persistentVolumeClaim": {"claimName": claim}}]
        main["volumeMounts"] = [{"name": OUTPUT_VOLUME, "mountPath": names.OUTPUT_MOUNT}]
    template = pod_template(job, "driver", pinned, module, variables, own)
    if driver:
        _add_grace_and_gpu_variables(template["spec"])
    body = owned(job, "driver", "batch/v1", "Job", name=names.driver_job(job.metadata.name))
    body["metadata"]["labels"] = template["metadata"]["labels"]
    limit = _BACKOFF_LIMITS[module] if job.spec.backoff_limit is None else job.spec.backoff_limit
    # With a policy, a Job also waits for a pod to end before it starts the next.
    rules = [
        _on_exit(names.DRIVER_GAVE_UP, "FailJob"),
        _on_exit(names.DRIVER_INTERRUPTED, "Ignore"),
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
    ]
    spec = {"backoffLimit": limit, "podFailurePolicy": {"rules": rules}, "template": template}
    return body | {"spec": spec}


def _trainers_variables(job: RolloutJob, driver: Driver) -> dict[str, str]:
    return {
        names.COMMAND_VARIABLE: json.dumps(driver.command),
        names.REQUIREMENTS_VARIABLE: json.dumps(job.spec.requirements),
        names.OUTPUT_VARIABLE: f"{names.POD_SCRATCH}/output",
    }


def _add_grace_and_gpu_variables(pod: Object) -> None:
    """From the merged pod, since the chart, `resources` and `podTemplate` can each set them."""
    main = pod["containers"][0]
    variables = {
        names.GRACE_VARIABLE: pod.get("terminationGracePeriodSeconds", _DEFAULT_GRACE_SECONDS),
        names.GPUS_VARIABLE: gpus_of(pod),
    }
    main["env"] = main["env"] + [{"name": name, "value": str(value)} for name, value in variables.items()]


def _on_exit(status: int, action: str) -> Object:
    codes = {"containerName": "driver", "operator": "In", "values": [status]}
    return {"action": action, "onExitCodes": codes}
