"""Watches a job's Ray cluster for the operator, which loads no Ray and has no token.

The watcher is a thread of the head's pod or, where the job has no head, has a pod of its own.
"""

import os
import platform
import threading
import time

import grpc
import ray

from gymfleet.process.assignment import NodeResources, assigned_head
from gymfleet.process.signals import stop_on_signals
from gymfleet.raycompat.demand import STALE_SECONDS, DemandHistory, sample_demand
from gymfleet.raycompat.error_text import version_mismatch
from gymfleet.raycompat.gcs import Gcs
from gymfleet.spec import names
from gymfleet.spec.reports import RayReport
from gymfleet.worker.status_server import Route, serve_status

_PERIOD_SECONDS = 1
_TOKEN_TROUBLE = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)


class Watcher:
    """Asks the Ray head every second, and serves the latest report."""

    def __init__(self, head: str, fleet: str) -> None:
        self._head = head
        self._resource = names.ray_resource(*fleet.split("/"))
        self._gcs = Gcs(head)
        self._history = DemandHistory()
        self._trouble: RayReport | None = RayReport(reason="Starting", message=f"asking Ray at {head}")
        self._answered_at = -float("inf")

    def report(self) -> RayReport:
        return self._trouble or self._history.report(time.monotonic())

    def serve(self, ip: str) -> None:
        routes: dict[str, Route] = {
            "status": lambda _: (200, self.report().model_dump_json()),
            "ready": lambda _: (503 if self._trouble else 200, "{}"),
        }
        serve_status(ip, routes)

    def run(self, stopping: threading.Event) -> None:
        while not stopping.wait(_PERIOD_SECONDS):
            self.sample()

    def sample(self) -> None:
        try:
            self._trouble = self._ask()
            self._answered_at = time.monotonic()
        except grpc.RpcError as error:
            if error.code() in _TOKEN_TROUBLE:
                fix = f"the key {names.TOKEN_KEY} of the job's Secret must hold that cluster's token"
                if "RAY_AUTH_TOKEN" not in os.environ:
                    fix = "check spec.ray.auth, and that the pods' service account has the right ray:write"
                message = f"the Ray head at {self._head} refused the token; {fix}"
                self._trouble = RayReport(reason="RayTokenRefused", message=message)
            # One slow answer is no outage.
            elif time.monotonic() - self._answered_at > STALE_SECONDS:
                fix = "check spec.ray, that the head runs, and that no NetworkPolicy shuts the job's pods out"
                if self._head.endswith(f":{names.RAY_CLIENT_PORT}"):
                    fix = f"that is usually the ray:// port; give that of the GCS, {names.RAY_PORT}"
                message = f"no Ray head answers at {self._head}; {fix}"
                self._trouble = RayReport(reason="RayUnreachable", message=message)

    def _ask(self) -> RayReport | None:
        theirs, ours = self._gcs.versions(), (ray.__version__, platform.python_version())
        if theirs is None:
            return RayReport(reason="Starting", message=f"the Ray head at {self._head} is starting")
        if (theirs[0], theirs[1].split(".")[:2]) != (ours[0], ours[1].split(".")[:2]):
            message = version_mismatch("the head", theirs, "the job's image", ours)
            return RayReport(reason="RayVersionMismatch", message=message)
        wish = self._gcs.value(names.WISH_NAMESPACE, self._resource)
        self._history.add(sample_demand(self._gcs.resources(), self._resource, wish, time.monotonic()))
        return None


def main() -> None:
    """Runs a watcher until it is told to stop."""
    watcher = Watcher(assigned_head(), os.environ[names.FLEET_VARIABLE])
    watcher.serve(NodeResources.from_environment().ip)
    watcher.run(stop_on_signals())


if __name__ == "__main__":
    main()
