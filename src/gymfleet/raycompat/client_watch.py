"""Notices that a `ray://` connection has lost its head. Ray's client may take ten minutes."""

import threading
import time
from typing import Any

import grpc
import ray
from ray._private import auto_init_hook
from ray.core.generated import ray_client_pb2

_SILENT_SECONDS, _PING_SECONDS, _PAUSE_SECONDS = 20, 5, 1


class ClientWatch:
    """Pings the head, and makes Ray's calls raise once it is lost. Create it right after `ray.init`."""

    def __init__(self) -> None:
        self._client: Any = ray.util.client.ray.get_context().client_worker
        self._gave_up = False
        self._stopping = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    @property
    def is_lost(self) -> bool:
        """Whether the head is lost. The user's own `ray.shutdown()` is no loss."""
        return self._gave_up or self._client.data_client._last_exception is not None

    def turns_out_lost(self) -> bool:
        """Whether a lost head explains a failed call. Waits until the head answers or is given up."""
        while not (self.is_lost or self._client.closed or self._answers()):
            time.sleep(_PAUSE_SECONDS / 4)
        return self.is_lost

    def stop(self) -> None:
        self._stopping.set()

    def _watch(self) -> None:
        heard = time.monotonic()
        while not self._stopping.wait(_PAUSE_SECONDS) and not self._client.closed:
            if self._answers():
                heard = time.monotonic()
            elif self.is_lost or time.monotonic() - heard > _SILENT_SECONDS:
                self._gave_up = self._client._in_shutdown = True
                if channel := self._client.channel:
                    channel.close()
                return

    def _answers(self) -> bool:
        ping = ray_client_pb2.ClusterInfoRequest(type=ray_client_pb2.ClusterInfoType.PING)
        try:
            server = self._client.server
            return bool(
                server and server.ClusterInfo(ping, timeout=_PING_SECONDS, metadata=self._client.metadata)
            )
        except (grpc.RpcError, ValueError):  # the second is for a channel that is being replaced
            return False


def allow_automatic_start(allowed: bool) -> bool:
    """Sets whether a call to Ray without a connection starts a cluster here. Returns the old setting."""
    earlier = auto_init_hook.enable_auto_connect
    auto_init_hook.enable_auto_connect = allowed
    return bool(earlier)
