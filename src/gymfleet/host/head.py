"""The main process of a head pod."""

import os
import sys
import threading

from gymfleet.host.pod import SCRATCH, exit_status_of, install_requirements
from gymfleet.host.watcher import Watcher
from gymfleet.process.assignment import NodeResources
from gymfleet.process.signals import stop_on_signals
from gymfleet.raycompat.node import RayNode
from gymfleet.spec import names


def main() -> int:
    """Runs the Ray head and the watcher until told to stop. Returns the exit status."""
    stopping = stop_on_signals()
    resources = NodeResources.from_environment()
    python = install_requirements(stopping)
    dashboard = {
        "include-dashboard": "true",
        "dashboard-host": "::" if ":" in resources.ip else "0.0.0.0",
        "dashboard-port": names.RAY_DASHBOARD_PORT,
    }
    more = dashboard if names.DASHBOARD_VARIABLE in os.environ else {}
    fleet = os.environ[names.FLEET_VARIABLE]
    node = RayNode.head(SCRATCH, resources, names.RAY_PORT, fleet, python, more)
    watcher = Watcher(f"{names.url_host(resources.ip)}:{names.RAY_PORT}", fleet)
    watcher.serve(resources.ip)
    threading.Thread(target=watcher.run, args=(stopping,), daemon=True).start()
    while node.child.running and not stopping.wait(0.5):
        pass
    node.stop()
    return 0 if stopping.is_set() else 1


if __name__ == "__main__":
    sys.exit(exit_status_of(main))
