"""Installs requirements into a layer over a Python, which itself stays as it is."""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from gymfleet.errors import FleetError
from gymfleet.process.children import Child
from gymfleet.process.signals import checkpoint
from gymfleet.process.waiting import announced
from gymfleet.spec.names import REQUIREMENTS_FOLDER

_ASK_SECONDS = 60
# This script's syntax suits any Python 3, so that one which is too old can still say so.
_ASK = """
import importlib.util, json, site, sys
folders = site.getsitepackages() + ([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])
names = ("pip", "numpy", "gymnasium", "msgpack", "mlagents_envs")
print("\\n" + json.dumps([sys.version_info[:3], folders, [n for n in names if importlib.util.find_spec(n)]]))
"""
_INCLUDE = re.compile(r"\s*(-[rc]|--requirement|--constraint)[\s=]*(.+?)(\s+#.*)?\s*")
# What pip and setuptools leave in a folder that they build.
_BUILT = re.compile(r"\..*|build|__pycache__|.*\.egg-info")


@dataclass(frozen=True)
class Interpreter:
    """What a Python has said about itself."""

    path: str
    version: tuple[int, ...]
    package_folders: list[str]
    # The modules that it has, of the few that matter here.
    modules: list[str]


def inspect_python(name: str, field: str) -> Interpreter:
    """Asks a Python, named by a path or on the PATH, about itself. `field` is blamed if it is none."""
    if not (path := shutil.which(os.path.expanduser(name))):
        raise FleetError(f"there is no program {name}; on a cluster, it must be in the job's image", field)
    path = os.path.abspath(path)
    try:
        ask = [path, "-E", "-c", _ASK]
        said = subprocess.run(ask, capture_output=True, input=b"", timeout=_ASK_SECONDS, cwd="/").stdout
        version, folders, modules = json.loads(said.splitlines()[-1])
        return Interpreter(path, tuple(version), folders, modules)
    except (OSError, subprocess.TimeoutExpired, ValueError, IndexError, TypeError):
        raise FleetError(f"{path} does not run as a Python 3", field) from None


def user_cache() -> Path:
    """Where local runs keep what they have installed."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gymfleet", REQUIREMENTS_FOLDER)


def installing(field: str, requirements: Sequence[str]) -> str:
    """Describes an install. URLs are left out, since they may hold a password."""
    listed = ", ".join(re.sub(r"[\w+]+://\S+", "URL", line) for line in requirements)
    return f"installing {field}: {textwrap.shorten(listed, 120) or 'what simulators need'}"


def python_with(
    requirements: Sequence[str], cache: Path, source: Path, stopping: threading.Event | None = None
) -> str:
    """An interpreter for Ray nodes that has the requirements. Relative paths among them are in `source`."""
    if not requirements:
        return sys.executable
    # Every node of a Ray cluster must have the same Ray.
    pins = [f"ray=={metadata.version('ray')}"]
    field = "spec.requirements"
    base = inspect_python(sys.executable, field)
    return layer_over(base, requirements, pins, field, cache, source, stopping)


def layer_over(
    base: Interpreter,
    requirements: Sequence[str],
    pins: Sequence[str],
    field: str,
    cache: Path,
    source: Path,
    stopping: threading.Event | None,
) -> str:
    """Returns the layer's interpreter. pip runs only once for the same lines and the same local files."""
    try:
        named = [_digest(path) for path in _named_files(requirements, source, set())]
        # An editable install points at its source, which may be a temporary folder.
        places = [str(source) for line in requirements if line.startswith(("-e", "--editable"))]
        key = json.dumps([requirements, pins, named, places, base.path, base.version, base.package_folders])
        layer = cache / hashlib.sha256(key.encode()).hexdigest()[:16]
        layer.mkdir(parents=True, exist_ok=True)
        with announced(lambda: installing(field, requirements)), (layer / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (layer / "complete").exists():
                _create(layer, base, field)
                (layer / "pins.txt").write_text("".join(f"{pin}\n" for pin in pins))
                lines = "".join(f"{_anchored(line, source)}\n" for line in requirements)
                (layer / "requirements.txt").write_text(lines)
                _install(layer, source, field, stopping or threading.Event())
                (layer / "complete").touch()
    except OSError as error:
        raise FleetError(f"could not be installed in {cache}: {error.strerror}", field) from None
    return str(layer / "bin/python")


def _anchored(line: str, source: Path) -> str:
    """Makes an included file's path absolute, or pip would look for it in the layer."""
    if not (match := _INCLUDE.fullmatch(line)) or "://" in match[2]:
        return line
    path = source.absolute() / match[2].strip("'\"")
    return f"{match[1]} {shlex.quote(str(path))}"


def _named_files(lines: Sequence[str], source: Path, seen: set[Path]) -> Iterator[Path]:
    for line in lines:
        for word in re.findall(r"[^\s=\[;'\"]+", re.sub(r"^-[a-z]|file://|\s#.*", " ", line)):
            path = source / word
            if not ("/" in word or "." in word) or path in seen or not os.path.exists(path):
                continue
            seen.add(path)
            yield from _files_below(path) if path.is_dir() else [path]
            if _INCLUDE.fullmatch(line) and path.is_file():
                yield from _named_files(path.read_text(errors="replace").splitlines(), source, seen)


def _files_below(folder: Path) -> Iterator[Path]:
    for place, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not _BUILT.fullmatch(name))
        yield from (path for name in sorted(files) if (path := Path(place, name)).is_file())


def _digest(path: Path) -> str:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def _create(layer: Path, base: Interpreter, field: str) -> None:
    """Makes a venv that sees the base's packages, so pip adds only what is missing, and removes nothing."""
    options = ["--without-pip"] if "pip" in base.modules else []
    made = subprocess.run([base.path, "-I", "-m", "venv", *options, layer], capture_output=True, text=True)
    if made.returncode:
        said = made.stdout + made.stderr
        raise FleetError(f"{base.path} needs pip and venv to install anything", field, said)
    link = layer / f"lib/python{base.version[0]}.{base.version[1]}/site-packages/gymfleet-base.pth"
    link.write_text("".join(f"import site; site.addsitedir({folder!a})\n" for folder in base.package_folders))


def _install(layer: Path, source: Path, field: str, stopping: threading.Event) -> None:
    options = ["--disable-pip-version-check", "--no-input", "--progress-bar=off", "--no-warn-conflicts"]
    files = ["-c", str(layer / "pins.txt"), "-r", str(layer / "requirements.txt")]
    command = [str(layer / "bin/python"), "-I", "-m", "pip", "install", *options, *files]
    pip = Child("pip", command, echo=False, cwd=source)
    try:
        while pip.running and not stopping.wait(0.05):
            checkpoint()
    finally:
        pip.stop()
    if pip.process.returncode:
        cause = _cause(pip.tail) or f"pip {pip.ending}"
        raise FleetError(f"could not be installed: {cause}", field, pip.tail)


def _cause(output: str) -> str:
    """pip's errors in short. An unreachable index shows only in its warnings, so those are read too."""
    errors = re.findall(r"^\s*(?:ERROR|error|fatal|\w+Error): (.*)", output, re.MULTILINE)
    unreachable = re.findall(r"Retrying .* after connection broken by '(\w+)", output)
    causes = [f"{error:.250}" for error in list(dict.fromkeys(errors))[-3:]]
    return "; ".join(causes + [f"the index could not be reached ({name})" for name in unreachable[-1:]])
