"""A thousand pods: how soon they exist, and what the operator takes to hold them. None is scheduled."""

import asyncio
import contextlib
import functools
import json
import ssl
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any

import aiohttp
from kubernetes.aio import client, config
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.cluster import stand_ins
from benchmarks.cluster.site import installed, new_namespace, operator_memory
from benchmarks.figure import Figure
from benchmarks.pairs import interleaved, say
from gymfleet.spec import names
from gymfleet_operator.objects import Object
from tests.support.jobs import job_body

_PODS, _AT_ONCE = 1000, 16
_UNSCHEDULED = {"podTemplate": {"spec": {"schedulerName": "nobody"}}}
_JOBS = f"/apis/{names.API_VERSION}/namespaces/{{}}/{names.PLURAL}"
_CORE = "/api/v1/namespaces/{}/"
# Longer than the minute between two passes over a job at rest.
_REST_SECONDS = 70
_WRITABLE = ("pods", "services", "secrets", "configmaps", "events", "poddisruptionbudgets", names.PLURAL)


def crowd() -> Iterator[Figure]:
    with installed() as cluster, new_namespace(cluster) as namespace:
        crowd = _Crowd(cluster, namespace.name)

        def seconds(work: Any, *arguments: Any) -> float:
            return float(asyncio.run(crowd.alone(functools.partial(work, *arguments))))

        seconds(crowd.by_jobs, 1, 10)  # to learn what the pods look like
        many, one, direct = interleaved(
            lambda: seconds(crowd.by_jobs, 100, 10),
            lambda: seconds(crowd.by_jobs, 1, _PODS),
            lambda: seconds(crowd.directly),
        )
        against = "Creating them, 16 at a time"
        yield Figure("100 jobs of 10 pods, until all exist", against, "s", many, direct)
        yield Figure("One job of 1,000 pods, until all exist", against, "s", one, direct)
        writes = seconds(crowd.rest)
    yield Figure("Operator holding 100 jobs of 10 pods", "", "MiB", crowd.memory)
    yield Figure("Its peak through all of this", "", "MiB", [crowd.peak])
    yield Figure(f"Its writes in {_REST_SECONDS} s at rest, besides its Lease", "", "", [writes])


class _Crowd:
    def __init__(self, cluster: Any, namespace: str) -> None:
        self._cluster, self._jobs, self._core = cluster, _JOBS.format(namespace), _CORE.format(namespace)
        self._templates: list[Object] = []
        self.memory: list[float] = []
        self.peak = 0.0

    async def alone(self, work: Any) -> float:
        """Leaves the namespace empty again."""
        async with self._connected():
            result: float = await work()
            say(f"  {work.func.__name__}{work.args}: {result:.1f}")
            await self._send("DELETE", self._jobs)
            while await self._count():
                await self._send("DELETE", f"{self._core}pods")
            for kind in ("services", "secrets", "events"):
                await self._send("DELETE", self._core + kind)
            return result

    async def by_jobs(self, jobs: int, pods_each: int) -> float:
        spec = {"replicas": pods_each - 1, "ray": {"head": _UNSCHEDULED}, **_UNSCHEDULED}
        bodies = [job_body(f"job-{number}", **spec) for number in range(jobs)]
        started = time.perf_counter()
        await self._send_all(("POST", self._jobs, body) for body in bodies)
        while await self._count() < jobs * pods_each:
            await asyncio.sleep(0.1)
        seconds = time.perf_counter() - started
        self._templates = self._templates or [
            {"metadata": {"generateName": "direct-"}, "spec": pod["spec"]} for pod in await self._pods()
        ]
        return seconds

    async def directly(self) -> float:
        started, bodies = time.perf_counter(), self._templates * (_PODS // len(self._templates))
        await self._send_all(("POST", f"{self._core}pods", body) for body in bodies)
        return time.perf_counter() - started

    async def rest(self) -> float:
        """Returns how many writes the API server saw."""
        async with stand_ins.answering():
            await self.by_jobs(100, 10)
            await self._send_all(
                (
                    "PATCH",
                    f"{self._core}pods/{p['metadata']['name']}/status",
                    {"status": stand_ins.ready_status(p)},
                )
                for p in await self._pods()
            )
            while not all(map(_is_ready, json.loads(await self._send("GET", self._jobs))["items"])):
                await asyncio.sleep(1)
            await asyncio.sleep(10)  # for the budgets, which follow the status
            before = await self._writes()
            for _ in range(5):
                await asyncio.sleep(_REST_SECONDS / 5)
                self.memory.append(await asyncio.to_thread(operator_memory, self._cluster, "resident"))
            self.peak = await asyncio.to_thread(operator_memory, self._cluster, "peak")
            return await self._writes() - before

    @contextlib.asynccontextmanager
    async def _connected(self) -> AsyncIterator[None]:
        settings = client.Configuration()
        await config.load_kube_config(self._cluster.env["KUBECONFIG"], client_configuration=settings)
        tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
        tls.load_cert_chain(settings.cert_file, settings.key_file)
        connector = aiohttp.TCPConnector(ssl=tls)
        async with aiohttp.ClientSession(settings.host, connector=connector) as self._session:
            yield

    async def _send(self, method: str, path: str, body: Object | None = None) -> str:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        # A deleted collection comes back whole.
        accept = "application/vnd.kubernetes.protobuf, */*" if method == "DELETE" else "*/*"
        headers, data = {"Content-Type": kind, "Accept": accept}, body and json.dumps(body)
        async with self._session.request(method, path, data=data, headers=headers) as response:
            text = await response.text(errors="replace")
            assert response.ok, text
            return text

    async def _send_all(self, requests: Iterable[tuple[str, str, Object]]) -> None:
        waiting = iter(requests)

        async def send_some() -> None:
            for request in waiting:
                await self._send(*request)

        await asyncio.gather(*(send_some() for _ in range(_AT_ONCE)))

    async def _pods(self) -> list[Object]:
        return list(json.loads(await self._send("GET", f"{self._core}pods"))["items"])

    async def _count(self) -> int:
        page = json.loads(await self._send("GET", f"{self._core}pods?limit=1"))
        return int(len(page["items"]) + page["metadata"].get("remainingItemCount", 0))

    async def _writes(self) -> float:
        lines = (await self._send("GET", "/metrics")).splitlines()
        counters = "\n".join(line for line in lines if line.startswith("apiserver_request_total{"))
        return sum(
            sample.value
            for family in text_string_to_metric_families(counters)
            for sample in family.samples
            if sample.labels["verb"] in ("POST", "PUT", "PATCH", "APPLY", "DELETE")
            and sample.labels["resource"] in _WRITABLE
        )


def _is_ready(job: Object) -> bool:
    conditions = job.get("status", {}).get("conditions", ())
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
