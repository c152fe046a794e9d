"""Moves the tests, and all that they start, into a network namespace with no route out."""

import contextlib
import ctypes
import os
import subprocess
from pathlib import Path

from tests.support.machine import IS_ROOT, require_packages

_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)
# An address and a default route, as a laptop has, so that a program that would use them does.
_LINKS = """
    link set lo up
    link add uplink type veth peer name nowhere
    link set uplink addrgenmode none
    link set nowhere addrgenmode none
    link set nowhere up
    link set uplink up
    address add 10.77.0.1/24 dev uplink
    route add default dev uplink
"""


class Network:
    """It seals only where it may, which takes root. Call it from the main thread."""

    def __init__(self):
        self.sealed = False
        self._outside = _current_namespace()
        if IS_ROOT:
            require_packages({"iproute2": "ip"})
            self.sealed = _libc.unshare(_CLONE_NEWNET) == 0
        if self.sealed:
            subprocess.run(["ip", "-batch", "-"], input=_LINKS, text=True, check=True)

    @contextlib.contextmanager
    def opened(self):
        """For installing packages."""
        inside = _current_namespace()
        self._enter(self._outside)
        try:
            yield
        finally:
            self._enter(inside)
            os.close(inside)

    def packets_sent_out(self):
        [counters] = [
            line for line in Path("/proc/thread-self/net/dev").read_text().splitlines() if "uplink" in line
        ]
        return int(counters.partition(":")[2].split()[9])

    def leave(self):
        self._enter(self._outside)

    def _enter(self, namespace):
        if self.sealed:
            assert _libc.setns(namespace, _CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())


def _current_namespace():
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)
