"""Asks a Python what it is and has."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass

from gymfleet.errors import FleetError

_ASK_SECONDS = 60
# Old enough in its syntax for any Python 3 to say that it is too old.
_ASK = """
import importlib.util, json, site, sys
folders = site.getsitepackages() + ([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])
names = ("pip", "numpy", "gymnasium", "msgpack", "mlagents_envs")
print("\\n" + json.dumps([sys.version_info[:3], folders, [n for n in names if importlib.util.find_spec(n)]]))
"""


@dataclass(frozen=True)
class Interpreter:
    path: str
    version: tuple[int, ...]
    package_folders: list[str]
    # Those that it has, of the few that matter here.
    modules: list[str]


def inspect_python(name: str, field: str) -> Interpreter:
    """`name` is a path, or a name on the PATH. `field` is blamed if it is no Python."""
    if not (path := shutil.which(os.path.expanduser(name))):
        raise FleetError(f"there is no program {name}; on a cluster, it must be in the job's image", field)
    path = os.path.abspath(path)
    try:
        result = subprocess.run(
            [path, "-E", "-c", _ASK],
            capture_output=True,
            stdin=subprocess.DEVNULL,
            timeout=_ASK_SECONDS,
            cwd="/",
        )
        version, folders, modules = json.loads(result.stdout.splitlines()[-1])
        return Interpreter(path, tuple(version), folders, modules)
    except (OSError, subprocess.TimeoutExpired, ValueError, IndexError, TypeError):
        raise FleetError(f"{path} does not run as a Python 3", field) from None
