"""Ray's command line, with fewer processes and shorter waits, and for a local run on loopback."""

import contextlib
import os
import sys
import time
from typing import Any

import ray._private.node
import ray._private.utils
from ray._private import ray_constants, services
from ray._private.node import Node
from ray._raylet import (
    DASHBOARD_AGENT_LISTEN_PORT_NAME,
    METRICS_AGENT_PORT_NAME,
    METRICS_EXPORT_PORT_NAME,
    persist_port,
)
from ray.core.generated.gcs_service_pb2 import GetAllNodeInfoRequest
from ray.exceptions import RpcError
from ray.scripts import scripts

from gymfleet.raycompat.loopback import ray_on_loopback
from gymfleet.spec import names

# A raylet must have an agent, and closes its input when it is to end.
_IDLE_AGENT = [sys.executable, "-I", "-S", "-c", "input()"]
_LOOKS, _LOOK_SECONDS = 250, 0.02


def _leave_out_the_dashboard() -> None:
    interpreter = services._build_python_executable_command_memory_profileable
    start_raylet = Node.start_raylet

    def idle_agent(component: str, *more: Any) -> list[str]:
        is_agent = component == ray_constants.PROCESS_TYPE_DASHBOARD_AGENT
        return list(_IDLE_AGENT if is_agent else interpreter(component, *more))

    def start_raylet_without_agent(node: Node, *args: Any, **kwargs: Any) -> None:
        for port in (METRICS_AGENT_PORT_NAME, METRICS_EXPORT_PORT_NAME, DASHBOARD_AGENT_LISTEN_PORT_NAME):
            persist_port(node.get_session_dir_path(), node.node_id, port, -1)  # not in use
        start_raylet(node, *args, **kwargs)

    # Without its pages, the server does nothing but gather usage statistics.
    services.start_api_server = lambda *_, **__: ("", None)
    # Finding that out for real imports a dozen packages.
    ray._private.utils.get_dashboard_dependency_error = lambda: ImportError("the job has no dashboard")
    services._build_python_executable_command_memory_profileable = idle_agent
    Node.start_raylet = start_raylet_without_agent


def _look_for_nodes_often() -> None:
    """Ray sleeps for seconds between looks for the head's node or its own, which are usually moments away."""
    find_head = ray._private.node.get_all_node_info_until_retrieved
    start_processes = Node.start_ray_processes

    def await_and_find_head(gcs: Any, **options: Any) -> Any:
        _await_node(gcs, is_head_node=True)
        return find_head(gcs, **options)

    def start_processes_and_await(node: Node) -> None:
        start_processes(node)
        _await_node(node.get_gcs_client(), node_id=bytes.fromhex(node.node_id))

    ray._private.node.get_all_node_info_until_retrieved = await_and_find_head
    Node.start_ray_processes = start_processes_and_await


def _await_node(gcs: Any, **selection: object) -> None:
    """Gives up quietly, since Ray's own wait follows and reports what is wrong."""
    selectors = [GetAllNodeInfoRequest.NodeSelector(**selection)]
    with contextlib.suppress(RpcError):
        for _ in range(_LOOKS):
            if gcs.get_all_node_info(timeout=1, node_selectors=selectors):
                return
            time.sleep(_LOOK_SECONDS)


def main() -> None:
    """Runs Ray's command line with this process's arguments."""
    _look_for_nodes_often()
    local = f"--node-ip-address={names.LOOPBACK}" in sys.argv
    if local or names.DASHBOARD_VARIABLE not in os.environ:
        _leave_out_the_dashboard()
    if local:
        # The ray:// server wants a fixed port, which a second run on the machine would find taken.
        scripts.get_ray_client_dependency_error = lambda: ImportError("not used in a local run")
    with ray_on_loopback() if local else contextlib.nullcontext():
        scripts.main()


if __name__ == "__main__":
    main()
