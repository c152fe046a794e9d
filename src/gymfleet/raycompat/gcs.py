"""Asks a Ray head's GCS directly. Ray's own client waits long for a head that goes, and may then abort.

`python -m gymfleet.raycompat.gcs HEAD NODE_ID SECONDS` marks a node as draining, since an agent loads no Ray.
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import grpc
from ray.core.generated import autoscaler_pb2, autoscaler_pb2_grpc, gcs_service_pb2, gcs_service_pb2_grpc

from gymfleet.spec import names

_CALL_SECONDS = 5
_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.dns_min_time_between_resolutions_ms", 2000),
)


class Gcs:
    """A client of one head's GCS. A call that fails raises grpc.RpcError."""

    def __init__(self, address: str) -> None:
        channel = grpc.insecure_channel(address, _OPTIONS)
        self._store = gcs_service_pb2_grpc.InternalKVGcsServiceStub(channel)
        self._autoscaler = autoscaler_pb2_grpc.AutoscalerStateServiceStub(channel)

    @property
    def _options(self) -> dict[str, Any]:
        # The kubelet renews a service account's token, so it is read for each call.
        by_account = "RAY_ENABLE_K8S_TOKEN_AUTH" in os.environ
        token = Path(names.RAY_ACCOUNT_TOKEN).read_text() if by_account else os.environ.get("RAY_AUTH_TOKEN")
        # A token from a file ends with a newline, which Ray ignores too.
        metadata = [("authorization", f"Bearer {token.strip()}")] if token else []
        return {"timeout": _CALL_SECONDS, "metadata": metadata}

    def value(self, namespace: bytes, key: str) -> bytes:
        """The key's value in the head's store, or empty bytes if it has none."""
        request = gcs_service_pb2.InternalKVGetRequest(namespace=namespace, key=key.encode())
        return bytes(self._store.InternalKVGet(request, **self._options).value)

    def versions(self) -> tuple[str, str] | None:
        """The head's Ray and Python versions, or None while it is starting."""
        metadata = json.loads(self.value(b"cluster", "CLUSTER_METADATA") or b"{}")
        return (metadata["ray_version"], metadata["python_version"]) if metadata else None

    def resources(self) -> Any:
        request = autoscaler_pb2.GetClusterResourceStateRequest()
        return self._autoscaler.GetClusterResourceState(request, **self._options).cluster_resource_state

    def drain(self, node_id: str, seconds: float) -> None:
        """Marks a node as draining: it gets no more work, and ends by itself once it has none."""
        request = autoscaler_pb2.DrainNodeRequest(
            node_id=bytes.fromhex(node_id),
            # The only reason that a busy node accepts.
            reason=autoscaler_pb2.DRAIN_NODE_REASON_PREEMPTION,
            reason_message="its gymfleet worker was told to stop",
            deadline_timestamp_ms=int((time.time() + seconds) * 1000),
        )
        self._autoscaler.DrainNode(request, **self._options)


if __name__ == "__main__":
    Gcs(sys.argv[1]).drain(sys.argv[2], float(sys.argv[3]))
