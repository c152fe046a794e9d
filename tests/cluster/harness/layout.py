"""Where the test cluster keeps things, and its addresses."""

import os
from pathlib import Path

KUBERNETES_VERSION = "1.34.3"

# Tools and image layers stay between runs. Delete the folder to start afresh.
CACHE = Path(os.environ.get("GYMFLEET_TEST_CACHE", "/var/tmp/gymfleet-test"))
TOOLS = CACHE / f"kubernetes-{KUBERNETES_VERSION}"
STATE = CACHE / "cluster"
LOGS = CACHE / "logs"

KUBECONFIG = STATE / "super-admin.conf"
CONTAINERD_SOCKET = STATE / "containerd.sock"
SEARCH_PATH = f"{TOOLS / 'bin'}:{os.environ['PATH']}:/usr/sbin"

NODE_NAME = "test-node"
NODE_IP = "10.77.0.1"
POD_NETWORK = "10.78.0.0/24"
SERVICE_NETWORK = "10.96.0.0/16"
PAUSE_IMAGE = "localhost/gymfleet-test-pause:1"
