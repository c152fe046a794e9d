"""Requests to the Kubernetes API and to a job's pods, with plain dicts.

The client's typed calls would drop the fields of a podTemplate that their models do not know.
"""

import json
import os
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any
from urllib.request import getproxies

import aiohttp
from kubernetes.aio import client, config

from gymfleet.spec import names
from gymfleet.spec.reports import status_headers
from gymfleet_operator.objects import Object

_REQUEST_SECONDS = 30
_POD_SECONDS = 3
_MAX_POD_REPLY_BYTES = 512 * 1024
# Admission answers 403 until it has learnt of a new CRD, or has counted what a new quota covers.
_NOT_CAUGHT_UP = ("cannot find RESTMapping", "status unknown for quota")
_PREFIXES = {
    "Job": "/apis/batch/v1",
    "Lease": "/apis/coordination.k8s.io/v1",
    "NetworkPolicy": "/apis/networking.k8s.io/v1",
    "PodDisruptionBudget": "/apis/policy/v1",
    "RayCluster": "/apis/ray.io/v1",
    "Role": "/apis/rbac.authorization.k8s.io/v1",
    "ClusterRole": "/apis/rbac.authorization.k8s.io/v1",
    names.KIND: f"/apis/{names.API_VERSION}",
}


class ApiError(Exception):
    """The API server answered with an error. `status` is the HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def will_pass(self) -> bool:
        """Whether the cause is the API server's own state, so that the same request will be taken later."""
        message = str(self)
        if self.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            return "webhook" not in message  # a broken webhook stays broken until someone mends it
        return self.status == HTTPStatus.TOO_MANY_REQUESTS or any(it in message for it in _NOT_CAUGHT_UP)


# What a request can raise through no fault of the operator's.
OUTAGES = (ApiError, aiohttp.ClientError, OSError)


class Api:
    """The operator's connections. No request is repeated: a pass that fails is repeated as a whole."""

    async def open(self) -> None:
        """Connects with the pod's service account, or else with the kubeconfig."""
        if "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config()
        else:
            await config.load_kube_config()
        settings = client.Configuration.get_default_copy()
        # Otherwise aiohttp looks for a proxy and a .netrc for each request, in threads.
        settings.client_session_kwargs = {"trust_env": bool(getproxies().keys() & {"http", "https"})}
        self.client = client.ApiClient(settings)
        # With one limit for all, a job whose pods do not answer would hold up the others.
        self._pods = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(_POD_SECONDS)
        )

    async def close(self) -> None:
        await self.client.close()
        await self._pods.close()

    async def serves_jobs(self) -> bool:
        """Whether the RolloutJob CRD is installed."""
        return await self._request_unless((404,), "GET", _PREFIXES[names.KIND]) is not None

    async def get(self, kind: str, namespace: str, name: str) -> Object | None:
        """The object, or None if there is none."""
        return await self._request_unless((404,), "GET", f"{_path(kind, namespace)}/{name}")

    async def find(self, kind: str, namespace: str, **selectors: str) -> list[Object]:
        """Lists the objects that match. With an empty namespace, those of the whole cluster."""
        return list((await self._request("GET", _path(kind, namespace), None, **selectors))["items"])

    async def find_in(self, kind: str, namespaces: Sequence[str], **selectors: str) -> list[Object]:
        """Lists the matching objects in these namespaces, or in the whole cluster if none is given."""
        return [body for each in namespaces or [""] for body in await self.find(kind, each, **selectors)]

    async def create(self, body: Object, **options: str) -> Object:
        """Creates an object, and returns it as stored. `options` go into the query."""
        # Strict: a misspelt field in a podTemplate is refused, not dropped.
        path = _path(body["kind"], body["metadata"]["namespace"])
        return await self._request("POST", path, body, fieldValidation="Strict", **options)

    async def replace(self, body: Object) -> None:
        """Writes an object back. Raises ApiError if the object has changed since it was read."""
        await self._request("PUT", _path_of(body["kind"], body["metadata"]), body)

    async def delete(self, kind: str, metadata: Object, at_once: bool = False) -> None:
        """Deletes an object, unless it has gone or is no longer the one that was read.

        `at_once` does not wait for its containers to stop.
        """
        # A Job outlasts its pods, so that its successor never runs a driver beside one that is stopping.
        policy = "Foreground" if kind == "Job" and not at_once else "Background"
        # A RolloutJob's time to live may have been raised since it was read.
        unchanged = ("uid", "resourceVersion") if kind == names.KIND else ("uid",)
        options = {"propagationPolicy": policy, "preconditions": {key: metadata[key] for key in unchanged}}
        grace = {"gracePeriodSeconds": 0} if at_once else {}
        await self._request_unless((404, 409), "DELETE", _path_of(kind, metadata), options | grace)

    async def write_status(self, job: Object, status: Object) -> bool:
        """Stores a job's status. Returns False if the job has changed or gone since it was read."""
        path = f"{_path_of(names.KIND, job['metadata'])}/status"
        return await self._request_unless((404, 409), "PUT", path, job | {"status": status}) is not None

    async def ask_pod(self, pod: Object, route: str = "status") -> bytes | None:
        """Returns the answer of the pod's status port, or None if it gives none that can be used."""
        # The pod runs users' code, so it gets no say in where we go or how much we read.
        url = f"http://{names.url_host(pod['status']['podIP'])}:{names.STATUS_PORT}/{route}"
        try:
            async with self._pods.get(url, headers=status_headers(pod), allow_redirects=False) as reply:
                size = reply.content_length or 0
                if reply.status == 200 and 0 < size <= _MAX_POD_REPLY_BYTES:
                    return await reply.content.readexactly(size)
        except (aiohttp.ClientError, TimeoutError, EOFError):
            pass
        return None

    async def _request_unless(self, expected: tuple[int, ...], *request: Any) -> Object | None:
        """Makes a request, and returns None if it fails with one of the `expected` codes."""
        try:
            return await self._request(*request)
        except ApiError as error:
            if error.status not in expected:
                raise
            return None

    async def _request(self, method: str, path: str, body: Object | None = None, **query: str) -> Object:
        request = await self.client.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params={"Accept": "application/json", "Content-Type": "application/json"},
            auth_settings=["BearerToken"],
        )
        # The body is plain already, and the client would walk through all of it.
        response = await self.client.call_api(*request[:3], body, _request_timeout=_REQUEST_SECONDS)
        text = await response.read()
        if response.status >= 300:
            raise ApiError(response.status, _message(text))
        return dict(json.loads(text))


def _path(kind: str, namespace: str) -> str:
    scope = f"/namespaces/{namespace}" if namespace else ""
    plural = "networkpolicies" if kind == "NetworkPolicy" else f"{kind.lower()}s"
    return f"{_PREFIXES.get(kind, '/api/v1')}{scope}/{plural}"


def _path_of(kind: str, metadata: Object) -> str:
    return f"{_path(kind, metadata['namespace'])}/{metadata['name']}"


def _message(body: bytes) -> str:
    try:
        return str(json.loads(body)["message"])
    except (ValueError, KeyError):
        return body.decode(errors="replace")
