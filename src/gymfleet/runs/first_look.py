"""Looks, once for a run, at the files and servers that its workers have."""

from dataclasses import dataclass, field
from pathlib import Path

import ray

from gymfleet.leasing.workers import ONCE, Workers
from gymfleet.policies.packing import Endpoint
from gymfleet.process.waiting import Wait
from gymfleet.raycompat.shared import repeated_if_lost
from gymfleet.spec import names
from gymfleet.worker.file_digests import Seen, Source, image_digest


@dataclass
class Question:
    """The texts of a job that may be paths, and what earlier runs have recorded."""

    of_env: list[str]
    of_policies: dict[str, list[str]]
    servers: dict[str, Endpoint]
    # Folders that each pod downloads, so that their files differ in time.
    downloaded: tuple[str, ...]
    # Pairs of a file and a digest that it once had.
    earlier: set[tuple[str, str]]


@dataclass
class Survey:
    """What there is before any policy has been loaded."""

    files: dict[str, Seen]
    # The files that the job names.
    of_env: set[str]
    of_policies: dict[str, set[str]]
    # By policy. None for a server that did not answer.
    greetings: dict[str, dict[str, str] | None] = field(default_factory=dict)
    image: str | None = None
    # The earlier pairs that are the file as it is now, with another kind of digest.
    unchanged: set[tuple[str, str]] = field(default_factory=set)


@repeated_if_lost
def survey(question: Question, workers: Workers, timeout: float | None) -> Survey:
    """Raises FleetTimeout if a cluster has no worker for that long."""
    if workers.local:
        return _survey(question, workers.source_folder)
    on_a_worker = {names.WORKER_OF_LABEL: names.worker_label(workers.namespace, workers.job)}
    task = ray.remote(**ONCE | {"max_retries": 5}, label_selector=on_a_worker)(_survey)
    call, wait = task.remote(question, None), Wait(timeout)
    while not ray.wait([call], timeout=0.25)[0]:
        workers.ask_for_simulators(1)
        if workers.simulators():  # reading may take long
            wait.reset()
        wait.check(lambda: workers.shortage(""))
    found: Survey = ray.get(call)
    return found


def _survey(question: Question, local_folder: Path | None) -> Survey:
    source = Source(local_folder or Path.cwd())
    of_env = source.used_by(question.of_env)
    of_policies = {policy: source.used_by(texts) for policy, texts in question.of_policies.items()}
    # A folder that the env names may be a whole data set.
    whole = source.used_by(question.of_env, folders=False).union(
        source.used_by(question.downloaded),
        (name for name, digest in question.earlier if not digest.startswith("unread")),
        *of_policies.values(),
    )
    files = source.survey(whole, of_env | {name for name, _ in question.earlier})
    found = Survey(files, of_env, of_policies, image=None if local_folder else image_digest())
    for name, digest in question.earlier:
        if name not in files or digest == files[name].digest:
            continue
        if digest == files[name].stamp or (":" not in digest and digest == source.sampled(name)):
            found.unchanged.add((name, digest))
    if question.servers:
        from gymfleet.policies.served.policy import steady_greeting  # most runs need no websockets

        found.greetings = {policy: steady_greeting(server) for policy, server in question.servers.items()}
    return found
