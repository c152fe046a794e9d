"""Where the test cluster keeps things, and its addresses."""

import os
from dataclasses import dataclass
from pathlib import Path

KUBERNETES_VERSION = "1.34.3"

# Tools and image layers stay between runs. Delete the folder to start afresh.
CACHE = Path(os.environ.get("GYMFLEET_TEST_CACHE", "/var/tmp/gymfleet-test"))
TOOLS = CACHE / f"kubernetes-{KUBERNETES_VERSION}"
STATE = CACHE / "cluster"
LOGS = CACHE / "logs"

KUBECONFIG = STATE / "super-admin.conf"
SEARCH_PATH = f"{TOOLS / 'bin'}:{os.environ['PATH']}:/usr/sbin"

POD_NETWORK = "10.78.0.0/16"
SERVICE_NETWORK = "10.96.0.0/16"
PAUSE_IMAGE = "localhost/gymfleet-test-pause:1"


@dataclass(frozen=True)
class Node:
    name: str
    ip: str
    pods: str
    state: Path
    cgroup: str

    @property
    def containerd_socket(self):
        return self.state / "containerd.sock"


# The first also has the control plane and the name server.
FIRST = Node("test-node", "10.77.0.1", "10.78.0.0/24", STATE, "gymfleet-test-cluster")
SECOND = Node("second-node", "10.77.1.2", "10.78.1.0/24", STATE / "second", "gymfleet-test-second-node")
# The first node's end of the link between them.
LINK, LINK_IP = "second", "10.77.1.1"
