"""Makes this Python lack what macOS lacks. It cannot show what macOS does differently.

Its text is put in front of a script.
"""

import ctypes
import os
import signal
import socket

for module, names in {
    os: "sched_getaffinity memfd_create eventfd pidfd_open posix_fallocate fdatasync O_TMPFILE",
    signal: "sigtimedwait sigwaitinfo",
    socket: "SO_PEERCRED TCP_USER_TIMEOUT TCP_KEEPIDLE",
}.items():
    for name in names.split():
        vars(module).pop(name, None)


def _function(library, name, find=ctypes.CDLL.__getattr__):
    if name in ("prctl", "memfd_create"):
        raise AttributeError(f"dlsym(RTLD_DEFAULT, {name}): symbol not found")
    return find(library, name)


ctypes.CDLL.__getattr__ = _function
