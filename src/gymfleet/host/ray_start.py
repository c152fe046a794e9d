"""Ray's command line, without the processes that only a dashboard needs, and for a local run on loopback."""

import contextlib
import os
import sys

import ray._private.utils
from ray._private import ray_constants, services
from ray.scripts import scripts

from gymfleet.host.loopback import ray_on_loopback
from gymfleet.host.processes import python_module
from gymfleet.spec import names
from gymfleet.spec.names import LOOPBACK


def _leave_out_the_dashboard() -> None:
    # Without its pages, the server does nothing but gather usage statistics.
    services.start_api_server = lambda *_, **__: ("", None)
    # A raylet must have an agent. This makes it that of an installation without Ray's extras.
    ray._private.utils.get_dashboard_dependency_error = lambda: ImportError("the job has no dashboard")
    usual = services._build_python_executable_command_memory_profileable

    def interpreter(component: str, *more: object) -> list[str]:
        if component == ray_constants.PROCESS_TYPE_DASHBOARD_AGENT:
            return python_module("gymfleet.host.ray_idle_agent")
        return list(usual(component, *more))

    services._build_python_executable_command_memory_profileable = interpreter


def main() -> None:
    local = f"--node-ip-address={LOOPBACK}" in sys.argv
    if local or names.DASHBOARD_VARIABLE not in os.environ:
        _leave_out_the_dashboard()
    if local:
        # The ray:// server wants a fixed port, which a second run on the machine would find taken.
        scripts.get_ray_client_dependency_error = lambda: ImportError("not used in a local run")
    with ray_on_loopback() if local else contextlib.nullcontext():
        scripts.main()


if __name__ == "__main__":
    main()
