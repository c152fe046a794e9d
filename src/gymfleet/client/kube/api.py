"""Reaches a cluster and its jobs, through the Kubernetes API or kubectl."""

import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import urllib3
from kubernetes import client, config
from pydantic import ValidationError

from gymfleet.errors import FleetError, JobGone
from gymfleet.process.signals import checkpoint
from gymfleet.spec import names
from gymfleet.spec.load import from_object
from gymfleet.spec.model import RolloutJob, Spec
from gymfleet.spec.problems import explain, nearest
from gymfleet.spec.status import Faults, Status

_REQUEST_SECONDS = 15
_NAME = re.compile(r"[a-z0-9.-]+")
_MOST_SUGGESTED = 100
_IS_DEFAULT = "storageclass.kubernetes.io/is-default-class"
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class NotFound(FleetError):
    """The API server has answered 404."""


class _ApiClient(client.ApiClient):  # type: ignore[misc]
    """Gives every request a time limit, which the library has no setting for."""

    def call_api(self, *request: Any, _request_timeout: float | None = None) -> Any:
        return super().call_api(*request, _request_timeout=_request_timeout or _REQUEST_SECONDS)


class KubeJob:
    """A RolloutJob on the cluster, as it was last read. Raises JobGone if there is none of that name."""

    def __init__(self, api: Any, namespace: str, name: str) -> None:
        self.api, self.namespace, self.name = api, namespace, name
        self.core = client.CoreV1Api(api)
        self.refresh()

    def refresh(self) -> None:
        """Reads the job again. After an error, it stays as it was."""
        name = self.name
        # A selector and not `get`, so that the right to list is the only one that it needs.
        found = self._list(field_selector=f"metadata.name={name}") if _NAME.fullmatch(name) else []
        if not found:
            jobs = [job["metadata"]["name"] for job in self._list(limit=_MOST_SUGGESTED)]
            guess = nearest(name, jobs)
            hint = f"; did you mean {guess}?" if guess else f"; it has {', '.join(jobs[:10]) or 'none'}"
            raise JobGone(f"there is no RolloutJob {name} in the namespace {self.namespace}{hint}")
        self._body = found[0]
        self.status = Status.model_validate(self._body.get("status", {}))
        self.faults = self.status.faults or Faults()

    @property
    def job(self) -> RolloutJob:
        try:
            return from_object(self._body)
        except ValidationError as error:
            raise FleetError(
                f"this gymfleet cannot read {self.name}: {explain(error, RolloutJob)[0]}"
            ) from None

    @property
    def is_up_to_date(self) -> bool:
        """Whether the job's status describes its current spec."""
        return bool(self.status.observed_generation == self._body["metadata"]["generation"])

    @property
    def owner_reference(self) -> dict[str, str]:
        """The reference that has an object deleted together with this job."""
        uid = self._body["metadata"]["uid"]
        return {"apiVersion": names.API_VERSION, "kind": names.KIND, "name": self.name, "uid": uid}

    def pods(self, role: str | None = None) -> list[Any]:
        """The job's pods, or those of one role, oldest first."""
        selector = f"{names.JOB_LABEL}={self.name}" + (f",{names.ROLE_LABEL}={role}" if role else "")
        with explained(f"list pods in {self.namespace}"):
            found = self.core.list_namespaced_pod(self.namespace, label_selector=selector)
        return sorted(found.items, key=lambda pod: pod.metadata.creation_timestamp)

    @property
    def spec(self) -> Spec:
        return self.job.spec

    @property
    def has_output(self) -> bool:
        return bool(self.output_claim or self.spec.results.url)

    @property
    def output_claim(self) -> str | None:
        return self.spec.results.claim_name or self.status.output_claim

    def get(self, path: str, headers: dict[str, str]) -> bytes:
        """The raw body at an API path, which the client's own calls would parse and reformat."""
        request = self.api.param_serialize("GET", path, header_params=headers, auth_settings=["BearerToken"])
        response = self.api.call_api(*request)
        body: bytes = response.read()
        if response.status >= 300:
            raise client.ApiException(response.status, response.reason)
        return body

    def _list(self, **options: Any) -> list[Any]:
        with explained(f"list RolloutJobs in {self.namespace}", "is gymfleet installed?"):
            where = names.GROUP, names.VERSION, self.namespace, names.PLURAL
            jobs = client.CustomObjectsApi(self.api).list_namespaced_custom_object(*where, **options)
        return list(jobs["items"])


def has_kubeconfig() -> bool:
    """Whether a kubeconfig exists. Without one, the pod's service account is used."""
    return any(Path(path).expanduser().is_file() for path in _kubeconfig().split(os.pathsep))


def default_namespace() -> str:
    """The namespace of the current context, or else of this pod, or else "default"."""
    if has_kubeconfig():
        with explained("read the kubeconfig"):
            _, current = config.list_kube_config_contexts(_kubeconfig())
        return str(current["context"].get("namespace", "default"))
    return _POD_NAMESPACE.read_text().strip() if _POD_NAMESPACE.exists() else "default"


def no_such_namespace(namespace: str) -> str:
    """The message for a missing namespace, with the fix."""
    fix = f"run `kubectl create namespace {namespace}`, or name another with -n"
    return f"there is no namespace {namespace}; {fix}"


def api_client(otherwise: str = "") -> Any:
    """A client for kubectl's cluster. If there is none, the error's advice ends with `otherwise`."""
    with explained(f"find a cluster; set KUBECONFIG{otherwise}"):
        settings = client.Configuration()
        if has_kubeconfig():
            config.load_kube_config(_kubeconfig(), client_configuration=settings, persist_config=False)
        else:
            config.load_incluster_config(settings)
        settings.retries = 0
    return _ApiClient(settings)


def require_kubectl(purpose: str) -> None:
    """Raises an error that begins with `purpose` if kubectl is missing."""
    if not shutil.which("kubectl"):
        raise FleetError(f"{purpose} needs kubectl on the PATH")


def kubectl(namespace: str, *arguments: str, stdin: bytes | IO[bytes] = b"") -> str:
    """Runs kubectl and returns its output, or raises a FleetError with its complaint."""
    given: dict[str, Any] = {"input": stdin} if isinstance(stdin, bytes) else {"stdin": stdin}
    result = subprocess.run(["kubectl", f"--namespace={namespace}", *arguments], capture_output=True, **given)
    if result.returncode:
        checkpoint()  # Ctrl-C reaches kubectl too
        raise FleetError(result.stderr.decode(errors="replace").strip()[-2000:])
    return str(result.stdout.decode(errors="replace"))


@contextmanager
def piped_kubectl(namespace: str, arguments: list[str], what: str, **pipe: Any) -> Iterator[Any]:
    """Yields a kubectl that carries a tar archive of `what`. Raises FleetError unless all gets through."""
    command = ["kubectl", f"--namespace={namespace}", *arguments]
    with tempfile.TemporaryFile() as complaints, subprocess.Popen(command, stderr=complaints, **pipe) as copy:
        damage = ""
        try:
            yield copy
            copy.communicate()
        except tarfile.TarError as error:
            damage = str(error)
        finally:
            copy.kill()
        checkpoint()
        if damage or copy.returncode:
            complaints.seek(0)
            cause = complaints.read(1000).decode(errors="replace") + damage
            raise FleetError(f"could not copy {what}: {cause.strip()}")


def default_storage_class(api: Any) -> str | None:
    """The name of the default StorageClass, if any. Raises FleetError if that cannot be told."""
    with explained("list StorageClasses"):
        classes = client.StorageV1Api(api).list_storage_class().items
    marked = (it.metadata for it in classes if (it.metadata.annotations or {}).get(_IS_DEFAULT) == "true")
    return next((it.name for it in marked), None)


@contextmanager
def explained(doing: str, if_missing: str = "") -> Iterator[None]:
    """Turns the API's errors into a FleetError that says what could not be done."""
    try:
        yield
    except client.ApiException as error:
        problem = f"{error.status} {error.reason}: could not {doing}"
        if error.status == 404:
            raise NotFound(f"{problem}; {if_missing}" if if_missing else problem) from None
        raise FleetError(f"{problem}; you lack that right" if error.status == 403 else problem) from None
    except (config.ConfigException, urllib3.exceptions.HTTPError) as error:
        raise FleetError(f"could not {doing} ({error})") from None


def _kubeconfig() -> str:
    return os.environ.get("KUBECONFIG") or "~/.kube/config"
