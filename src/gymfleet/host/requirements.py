"""Installs `spec.requirements` into a layer over this Python, which itself stays as it is."""

import fcntl
import hashlib
import json
import os
import re
import shlex
import site
import sys
import sysconfig
import threading
import venv
from collections.abc import Sequence
from importlib import metadata, util
from pathlib import Path

from gymfleet.errors import FleetError
from gymfleet.host.processes import Child
from gymfleet.host.signals import checkpoint

FIELD = "spec.requirements"
_INCLUDE = re.compile(r"\s*(-[rc]|--requirement|--constraint)[\s=]*(.+?)(\s+#.*)?\s*")


def python_with(
    requirements: Sequence[str], cache: Path, source: Path, stopping: threading.Event | None = None
) -> str:
    """The interpreter that has them. Relative paths among them are in `source`."""
    if not requirements:
        return sys.executable
    requirements = [_anchored(line, source) for line in requirements]
    key = hashlib.sha256(json.dumps([requirements, sys.prefix, sys.version]).encode()).hexdigest()[:16]
    layer = cache / key
    try:
        layer.mkdir(parents=True, exist_ok=True)
        with (layer / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            _create(layer)
            _install(requirements, layer, source, stopping or threading.Event())
    except OSError as error:
        raise FleetError(f"could not be installed in {layer}: {error.strerror}", FIELD) from None
    return str(layer / "bin/python")


def search_path(python: str) -> str:
    """A PATH on which `python` is that interpreter, and which has the programs of this one too."""
    folders = [os.path.dirname(python), sysconfig.get_path("scripts"), *os.get_exec_path()]
    return os.pathsep.join(dict.fromkeys(folders))


def _anchored(line: str, source: Path) -> str:
    """pip looks for an included file beside the file that names it, which here is in the layer."""
    if not (match := _INCLUDE.fullmatch(line)) or "://" in match[2]:
        return line
    path = source.absolute() / match[2].strip("'\"")
    return f"{match[1]} {shlex.quote(str(path))}"


def _create(layer: Path) -> None:
    """With this Python's packages in view, pip installs only what is missing, and removes nothing."""
    link = Path(sysconfig.get_path("purelib", "venv", {"base": str(layer)}), "gymfleet-base.pth")
    if not link.exists():
        venv.create(layer, symlinks=True, with_pip=not util.find_spec("pip"))
        folders = site.getsitepackages() + ([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])
        link.write_text("".join(f"import site; site.addsitedir({folder!a})\n" for folder in folders))


def _install(requirements: Sequence[str], layer: Path, source: Path, stopping: threading.Event) -> None:
    wanted, pins = layer / "requirements.txt", layer / "pins.txt"
    wanted.write_text("".join(f"{line}\n" for line in requirements))
    # Every node of a Ray cluster must have the same Ray.
    pins.write_text(f"ray=={metadata.version('ray')}\n")
    options = ["--disable-pip-version-check", "--no-input", "--progress-bar=off", "--quiet"]
    command = [
        str(layer / "bin/python"),
        "-P",
        "-m",
        "pip",
        "install",
        *options,
        "-c",
        str(pins),
        "-r",
        str(wanted),
    ]
    pip = Child("pip", command, echo=False, cwd=source)
    try:
        while pip.running and not stopping.wait(0.05):
            checkpoint()
    finally:
        pip.stop()
    if pip.process.returncode:
        errors = [
            line.removeprefix("ERROR: ") for line in pip.tail.splitlines() if line.startswith("ERROR: ")
        ]
        cause = "; ".join(f"{error:.250}" for error in errors[-3:]) or f"pip {pip.ending}"
        raise FleetError(f"could not be installed: {cause}", FIELD, pip.tail)
