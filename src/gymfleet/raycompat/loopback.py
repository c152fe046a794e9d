"""Keeps Ray on 127.0.0.1.

Ray swaps a loopback address for the machine's outside one, and then listens on all interfaces. Its
switch against that also forbids a second node, so the one function that picks the address is replaced.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ray._private import services

from gymfleet.spec.names import LOOPBACK


@contextmanager
def ray_on_loopback() -> Iterator[None]:
    """Inside the block, Ray takes 127.0.0.1 for this node's address."""
    original = services.get_node_ip_address
    services.get_node_ip_address = lambda address=None: LOOPBACK
    try:
        yield
    finally:
        services.get_node_ip_address = original
