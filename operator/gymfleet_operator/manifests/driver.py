"""The batch Job that runs a job's work: gymfleet's own, or the user's `driver`."""

import json

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.status import Pinned
from gymfleet_operator.manifests.containers import text_variables
from gymfleet_operator.manifests.merge import merge_pod_spec
from gymfleet_operator.manifests.metadata import owned
from gymfleet_operator.manifests.own_files import with_checkpoints
from gymfleet_operator.manifests.pod_template import pod_template
from gymfleet_operator.manifests.policy import key_variables
from gymfleet_operator.manifests.resources import gpus_of
from gymfleet_operator.manifests.storage import output_access
from gymfleet_operator.objects import Object

# gymfleet's own work resumes by itself. A trainer may not, and would fail the same way again.
_BUILT_IN_RETRIES, _TRAINER_RETRIES = 6, 0
_DEFAULT_GRACE_SECONDS = 30


def driver_job(job: RolloutJob, pinned: Pinned, has_own_claim: bool = False) -> Object:
    """The driver's Job. With `has_own_claim`, it writes to the claim that `own_claim` describes."""
    driver, output = job.spec.driver, job.spec.results
    if driver:
        module, retries = "gymfleet.host.driver", _TRAINER_RETRIES
        variables = {
            names.COMMAND_VARIABLE: json.dumps(driver.command),
            names.REQUIREMENTS_VARIABLE: json.dumps(job.spec.requirements),
            names.OUTPUT_VARIABLE: f"{names.POD_SCRATCH}/output",
        }
    else:
        module, retries = "gymfleet.collect", _BUILT_IN_RETRIES
        variables = {names.JOB_VARIABLE: job.for_driver()}
    own: Object = {
        "restartPolicy": "Never",
        "containers": [{"name": "driver", "env": [*key_variables(job.spec), *_logger_keys(job)]}],
    }
    claim = names.output_claim(job.metadata.name, job.metadata.uid) if has_own_claim else output.claim_name
    place = f"{names.OUTPUT_MOUNT}/{job.output_folder}" if claim else output.url
    if place:
        variables[names.OUTPUT_VARIABLE] = place
    if output.endpoint:
        variables[names.ENDPOINT_VARIABLE] = output.endpoint
    own = merge_pod_spec(own, output_access(job, "driver", claim))
    own = with_checkpoints(own, job.spec, "driver", job.spec.checkpoint_patterns)
    template = pod_template(job, "driver", pinned, module, variables, own)
    if driver:
        # These come from the merged pod, since the chart, `resources` and `podTemplate` can each set them.
        pod = template["spec"]
        grace = pod.get("terminationGracePeriodSeconds", _DEFAULT_GRACE_SECONDS)
        merged = {names.GRACE_VARIABLE: grace, names.GPUS_VARIABLE: gpus_of(pod)}
        pod["containers"][0]["env"] += text_variables(merged)
    body = owned(job, "driver", "batch/v1", "Job", name=names.driver_job(job.metadata.name))
    body["metadata"]["labels"] = template["metadata"]["labels"]
    limit = retries if job.spec.backoff_limit is None else job.spec.backoff_limit
    # With a policy, a Job also waits for a pod to end before it starts the next.
    rules = [
        _on_exit(names.DRIVER_GAVE_UP, "FailJob"),
        _on_exit(names.DRIVER_INTERRUPTED, "Ignore"),
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
    ]
    spec = {"backoffLimit": limit, "podFailurePolicy": {"rules": rules}, "template": template}
    return body | {"spec": spec}


def _logger_keys(job: RolloutJob) -> list[Object]:
    """The `env` entry with W&B's key. It is optional, since a logger must not fail the run."""
    log = job.spec.evaluate.log if job.spec.evaluate else None
    if not (log and log.wandb and log.wandb.key_secret):
        return []
    secret = {"name": log.wandb.key_secret, "key": names.SERVER_KEY, "optional": True}
    return [{"name": names.WANDB_KEY_VARIABLE, "valueFrom": {"secretKeyRef": secret}}]


def _on_exit(status: int, action: str) -> Object:
    codes = {"containerName": "driver", "operator": "In", "values": [status]}
    return {"action": action, "onExitCodes": codes}
