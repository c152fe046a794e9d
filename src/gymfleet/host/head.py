"""The main process of a head pod."""

import sys
from pathlib import Path

from gymfleet.host.assignment import Share
from gymfleet.host.ray_node import RayNode
from gymfleet.host.signals import stop_on_signals
from gymfleet.spec import names


def main() -> int:
    stopping = stop_on_signals()
    # The ray:// server forks for each client, and now and then gRPC's fork handlers abort the child.
    env = {"GRPC_ENABLE_FORK_SUPPORT": "0"}
    node = RayNode.head(Path(names.POD_SCRATCH), Share.from_environment(), names.RAY_PORT, env)
    while node.child.running and not stopping.wait(0.5):
        pass
    node.stop()
    return 0 if stopping.is_set() else 1


if __name__ == "__main__":
    sys.exit(main())
