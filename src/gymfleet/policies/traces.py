"""Clears a process of one policy, and says whether another may follow it there.

The libraries that are slow to import stay. All else that the policy has imported is dropped, so the next one
imports it anew. The process serves again only if the policy's code, networks and memory have really gone.
"""

import builtins
import ctypes
import gc
import math
import os
import random
import sys
import traceback
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import psutil

from gymfleet.process.pickling import is_own_module
from gymfleet.process.user_files import is_installed
from gymfleet.simulator.backends.backend import when_imported

# The libraries whose results depend on the environment variables at their import.
_RUNTIMES = ("torch", "onnxruntime")
# The libraries that stay, since they keep nothing of a model. So does whatever their own import brings in.
_LIBRARIES = {
    *(*_RUNTIMES, "torchvision", "safetensors", "stable_baselines3", "sb3_contrib"),
    *("gymfleet", "gymnasium", "scipy", "pandas", "matplotlib", "h5py", "PIL", "cv2"),
}
# The memory that may stay: some for the allocator, and about twice what torch takes for each of its modules.
_SPARE_BYTES, _BYTES_A_MODULE = 32 * 2**20, 192 * 2**10


class Traces:
    """What policies leave in this process. Make it before the first one loads."""

    def __init__(self) -> None:
        self._modules = set(sys.modules)
        self._packages = {_package(name) for name in self._modules} | _LIBRARIES
        self._path, self._variables = list(sys.path), dict(os.environ)
        self._settings = _settings()
        self._torch_settings: object = None
        self._memory = _private_bytes() - _BYTES_A_MODULE * len(sys.modules)
        self._has_tuned_a_library = False
        gc.freeze()  # hides what is here already from `_survivor`
        sys.meta_path.insert(0, self)
        when_imported("torch", self._note_torch)

    @property
    def has_other_variables(self) -> bool:
        """Whether the environment has changed, which a library that is already imported would miss."""
        return os.environ != self._variables

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        """Finds nothing, but notes the packages that libraries import."""
        # torch also asks whether TensorFlow and others exist, which must not make them stay.
        is_import = sys._getframe(2).f_code.co_name == "_find_and_load_unlocked"
        if path is None and _is_importing_a_library():
            if is_import:
                self._packages.add(name)
        elif name in _LIBRARIES and sys.modules.keys().isdisjoint(_RUNTIMES):
            self._has_tuned_a_library |= self.has_other_variables

    def clear(self) -> str | None:
        """Call this once nothing refers to the policy. Returns what is left of it, or None if nothing is."""
        dropped = [name for name in sys.modules.keys() - self._modules if not self._stays(name)]
        files = [getattr(sys.modules.pop(name), "__dict__", {}).get("__file__") for name in dropped]
        sys.path[:] = self._path
        for name in os.environ.keys() - self._variables.keys():
            del os.environ[name]
        os.environ.update(self._variables)
        if torch := sys.modules.get("torch"):
            torch.set_grad_enabled(True)
        gc.collect()
        is_as_found = _settings() == self._settings and _torch_settings() == self._torch_settings
        if self._has_tuned_a_library or not is_as_found:
            return "a library's settings"
        if any(file and not file.endswith(".py") for file in files) or _has_own_native_code():
            return "native code"
        if _has_children():
            return "a process"
        if survivor := self._survivor():
            return survivor
        ctypes.CDLL(None).malloc_trim(0)
        if _private_bytes() > self._memory + _SPARE_BYTES + _BYTES_A_MODULE * len(sys.modules):
            return "memory"
        self._modules = set(sys.modules)
        # Collecting and searching take a tenth of a second with torch's objects, which are now known to stay.
        gc.freeze()
        return None

    def _stays(self, module: str) -> bool:
        package = _package(module)
        is_standard = package in sys.stdlib_module_names and not is_own_module(module)
        return package in self._packages or is_standard

    def _survivor(self) -> str | None:
        """Names a function or a network of the policy that something still holds, as a patch does."""
        objects, torch = gc.get_objects(), sys.modules.get("torch")
        # By type, since isinstance runs the code of proxies and lazy modules.
        kinds = set(map(type, objects))
        if torch and any(issubclass(kind, torch.nn.Module | torch.nn.Parameter) for kind in kinds):
            return "a network"
        scopes = {id(it.__globals__): it.__globals__ for it in objects if type(it) is FunctionType}
        for scope in scopes.values():
            name = str(scope.get("__name__"))
            if name == "__main__" or ("__file__" in scope and not self._stays(name)):
                return f"code of {name}"
        return None

    def _note_torch(self, _: object) -> None:
        self._torch_settings = _torch_settings()


def _package(module: str) -> str:
    return module.partition(".")[0]


def _is_importing_a_library() -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "<module>")
    return any(_package(frame.f_globals.get("__name__", "")) in _LIBRARIES for frame in frames)


def _settings() -> object:
    flushes_denormals = sys.float_info.min / 2 == 0
    return os.getcwd(), np.geterr(), flushes_denormals, _contents(builtins, math, random, np, np.random)


def _torch_settings() -> object:
    """What decides torch's results. Only the end of a process frees a GPU, so its use counts too."""
    if not (torch := sys.modules.get("torch")):
        return None
    return (
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.get_num_threads(),
        torch.get_deterministic_debug_mode(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.backends.mkldnn.enabled,
        torch.backends.mkldnn.matmul.fp32_precision,
        torch.backends.fp32_precision,
        torch.cuda.is_initialized(),
        _contents(torch, torch.nn, torch.nn.functional),
    )


def _contents(*modules: ModuleType) -> list[dict[str, object]]:
    """What the modules' names stand for. A function counts by its name, since torch wraps some of its own."""
    return [
        {
            name: getattr(it, "__name__", id(it))
            for name, it in vars(module).items()
            if not (isinstance(it, ModuleType) or name.startswith("__"))
        }
        for module in modules
    ]


def _has_own_native_code() -> bool:
    with open("/proc/self/maps", errors="replace") as maps:
        paths = {line.split(maxsplit=5)[-1] for line in maps if ".so" in line}
    return not all(is_installed(path) or path.startswith(sys.base_prefix) for path in paths)


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _private_bytes() -> int:
    memory = psutil.Process().memory_info()
    return int(memory.rss - memory.shared)
