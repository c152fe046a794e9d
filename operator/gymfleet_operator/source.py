"""A standing fleet follows its source: the hash is part of its workers' revision, so a change rolls them."""

from gymfleet.spec.config_map import files_of, hash_of
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.status import Status
from gymfleet_operator.api import Api
from gymfleet_operator.manifests.common import revision
from gymfleet_operator.observe import Observed


def followed_config_map(job: RolloutJob) -> str | None:
    return job.spec.source.config_map if job.spec.source and not job.spec.work else None


async def with_source_hash(api: Api, job: RolloutJob, previous: Status) -> RolloutJob:
    """While a ConfigMap is missing, workers stay as they are."""
    name = followed_config_map(job)
    body = await api.get("ConfigMap", job.metadata.namespace, name) if name else None
    known = hash_of(files_of(body).items()) if body else previous.source_hash if job.spec.source else None
    return job.model_copy(update={"metadata": job.metadata.model_copy(update={"source_hash": known})})


def new_source(seen: Observed) -> str | None:
    """Only the workers can see a claim. The next pass has this in the job."""
    source = seen.job.spec.source
    if seen.job.spec.work or not (source and source.claim_name):
        return None
    current = revision(seen.job, "worker", seen.image)
    reports = (
        seen.worker_reports.get(pod.name) for pod in seen.with_role("worker") if pod.revision == current
    )
    newest = max((report.new_source for report in reports if report and report.new_source), default=None)
    # The files changed while no worker was there to tell, and have now changed back.
    return f"{newest}-again" if newest and newest == seen.job.metadata.source_hash else newest
