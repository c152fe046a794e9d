"""A private Xvfb for a local run. In a pod, the display is a sidecar."""

import os
import secrets
import shutil
import struct
from pathlib import Path

from gymfleet.errors import FleetError
from gymfleet.process.children import Child
from gymfleet.spec.names import XVFB_OPTIONS

_ANY_HOST = 0xFFFF


def require_xvfb() -> None:
    """Raises an error that says how to install Xvfb, if it is missing."""
    if not shutil.which("Xvfb"):
        raise FleetError(
            "this mode needs the Xvfb program; install it with `apt-get install xvfb libgl1 libgl1-mesa-dri` "
            "or `dnf install xorg-x11-server-Xvfb mesa-dri-drivers`, or use mode egl",
            "spec.rendering.mode",
        )


def start_display(scratch: Path, name: str | None = None, echo: bool = True) -> tuple[Child, dict[str, str]]:
    """Starts Xvfb, as the DISPLAY `name` if given. Returns it, ready, with its clients' variables."""
    authority = scratch / "Xauthority"
    fields = (b"", b"", b"MIT-MAGIC-COOKIE-1", secrets.token_bytes(16))
    if not authority.exists():
        authority.write_bytes(
            struct.pack("!H", _ANY_HOST) + b"".join(struct.pack("!H", len(f)) + f for f in fields)
        )
    reader, writer = os.pipe()
    # Xvfb picks a free number. With only an abstract socket it leaves no file, however it ends.
    command = ["Xvfb", *XVFB_OPTIONS, "-displayfd", str(writer), "-nolisten", "unix", "-auth", str(authority)]
    child = Child("display", [*command, name] if name else command, echo, pass_fds=[writer])
    os.close(writer)
    with open(reader) as announcement:
        number = announcement.readline().strip()
    if not number:
        child.stop()
        raise FleetError("Xvfb did not start", details=child.tail)
    return child, {"DISPLAY": f":{number}", "XAUTHORITY": str(authority)}
