"""Takes from a KubeRay RayCluster how its head is reached, wherever the job does not say."""

from http import HTTPStatus

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet_operator.api import Api, ApiError
from gymfleet_operator.objects import Object


async def with_ray_cluster(api: Api, job: RolloutJob) -> RolloutJob:
    """The job with its RayCluster's settings. If that is missing or forbidden, KubeRay's defaults apply."""
    if not job.spec.ray.cluster:
        return job
    try:
        body = await api.get("RayCluster", job.metadata.namespace, job.spec.ray.cluster)
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return job
    return following(job, body.get("spec", {})) if body else job


def following(job: RolloutJob, cluster: Object) -> RolloutJob:
    """The job as if it had named what the RayCluster's spec says."""
    ray = job.spec.ray
    options, head = cluster.get("authOptions", {}), cluster.get("headGroupSpec", {})
    groups = [*cluster.get("workerGroupSpecs", ()), head]
    accounts = (group.get("template", {}).get("spec", {}).get("serviceAccountName") for group in groups)
    service = head.get("headService", {}).get("metadata", {}).get("name")
    auth = "kubernetes" if options.get("enableK8sTokenAuth") else None
    if options.get("mode") == "disabled":
        auth = "none"
    found = {
        "address": service and f"{service}.{job.metadata.namespace}.svc:{names.RAY_PORT}",
        "token_secret": options.get("secretName"),
        "auth": None if ray.token_secret else auth,
        "service_account_name": next(filter(None, accounts), None),
    }
    added = {name: value for name, value in found.items() if value and getattr(ray, name) is None}
    return job.with_spec(ray=ray.model_copy(update=added))
