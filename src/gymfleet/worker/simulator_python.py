"""Which Python a job's simulators run in, and how one is started there."""

import os
import sys
import threading
from collections.abc import Mapping
from pathlib import Path

from gymfleet.errors import FleetError
from gymfleet.process.children import python_module, search_path
from gymfleet.spec import names
from gymfleet.spec.env import Env
from gymfleet.worker.requirements import Interpreter, inspect_python, layer_over, user_cache

_FIELD, _REQUIREMENTS_FIELD = "spec.env.python", "spec.env.requirements"
_NEEDED = {"numpy": "numpy", "gymnasium": "gymnasium>=1.2.2,<2", "msgpack": "msgpack"}
_PACKAGE = str(Path(__file__).parents[1] / "__init__.py")
_MLAGENTS = {"mlagents_envs": "mlagents-envs==1.1.0"}
_UNITY_ADVICE = (
    "mlagents-envs needs Python 3.10.1 to 3.10.12. On a cluster, set spec.image to one built with "
    "`make unity-image`. Here, get one with `micromamba create -p ~/unity-python -c conda-forge "
    f"python=3.10.12 pip`, and name its bin/python in {names.UNITY_PYTHON_VARIABLE} or env.python"
)
# Loads our package alone. Its folder's neighbours were installed for another Python.
_BOOT = """
import sys
sys.path[:] = filter(None, sys.path)
import importlib.util, runpy
spec = importlib.util.spec_from_file_location("gymfleet", sys.argv.pop(1))
sys.modules["gymfleet"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["gymfleet"])
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


def prepare_python(env: Env, cache: Path, source: Path, stopping: threading.Event | None = None) -> str:
    """Installs what is missing, and returns the interpreter."""
    if not (env.python or env.unity or env.requirements):
        return sys.executable
    base = _unity_python(env, source) if env.unity else _inspected(env.python or sys.executable, source)
    if base.version < (3, 10):
        raise FleetError(f"{base.path} is Python {_dotted(base)}, and simulators need 3.10 or later", _FIELD)
    needed = _NEEDED | (_MLAGENTS if env.unity else {})
    # Our own needs get no version if the user has requirements, since those may name an older one.
    missing = [
        module if env.requirements and module in _NEEDED else line
        for module, line in needed.items()
        if module not in base.modules
    ]
    if not (missing or env.requirements):
        return base.path
    field = _REQUIREMENTS_FIELD if env.requirements else _FIELD
    return layer_over(base, [*env.requirements, *missing], [], field, cache, source, stopping)


def local_variables(env: Env, source: Path) -> dict[str, str]:
    """Prepares the Python of simulators on this machine, and returns the variables that describe it."""
    variables = {names.SIMULATOR_PYTHON_VARIABLE: prepare_python(env, user_cache(), source)}
    if folders := os.environ.get("PYTHONPATH"):  # simulators have another working directory
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, folders.split(os.pathsep)))
    return variables


def simulator_command(
    module: str, *args: str, variables: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """The command and the environment that run a module in the simulators' Python."""
    python = variables.get(names.SIMULATOR_PYTHON_VARIABLE, sys.executable)
    if python == sys.executable:
        return python_module(module, *args), dict(variables)
    command = [python, "-u", "-c", _BOOT, _PACKAGE, module, *args]
    return command, {**variables, "PATH": search_path(python)}


def _inspected(name: str, source: Path) -> Interpreter:
    return inspect_python(os.path.join(source, os.path.expanduser(name)) if "/" in name else name, _FIELD)


def _unity_python(env: Env, source: Path) -> Interpreter:
    name = env.python or os.environ.get(names.UNITY_PYTHON_VARIABLE)
    try:
        base = _inspected(name or "python3.10", source)
    except FleetError as error:
        raise FleetError(f"{error.message if name else 'is not set'}. {_UNITY_ADVICE}", _FIELD) from None
    if not (3, 10, 1) <= base.version <= (3, 10, 12):
        raise FleetError(f"{base.path} is Python {_dotted(base)}. {_UNITY_ADVICE}", _FIELD)
    return base


def _dotted(python: Interpreter) -> str:
    return ".".join(map(str, python.version))
