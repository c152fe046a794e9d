"""Keeps Ray on 127.0.0.1. As a program, it is Ray's command line with that applied.

Ray swaps a loopback address for the machine's outside one, and then listens on all interfaces. Its
switch against that also forbids a second node, so the one function that picks the address is replaced.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ray._private import services

from gymfleet.host.assignment import LOOPBACK


@contextmanager
def ray_on_loopback() -> Iterator[None]:
    original = services.get_node_ip_address
    services.get_node_ip_address = lambda address=None: LOOPBACK
    try:
        yield
    finally:
        services.get_node_ip_address = original


if __name__ == "__main__":
    from ray.scripts import scripts

    # The ray:// server wants a fixed port, which a second run on the machine would find taken.
    scripts.get_ray_client_dependency_error = lambda: ImportError("not used in a local run")
    with ray_on_loopback():
        scripts.main()
