"""Makes the `env` of `gymfleet.launch` ready for simulators, which are new processes."""

import contextlib
import dataclasses
import json
import os
import pickle
import pkgutil
import re
import sys
import sysconfig
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec

from gymfleet.errors import UsageError
from gymfleet.process.pickling import ByValue, is_own_module
from gymfleet.spec import patterns
from gymfleet.spec.names import LAUNCHED_MODULE

_LIVE_ENVS = (gymnasium.Env, gymnasium.vector.VectorEnv)
_WHY_NOT_LIVE = (
    "A copy of a live env would share or lose its connection to the physics engine, so each simulator "
    "builds its own"
)


class PackedEnv(NamedTuple):
    """`fields` go into `spec.env`, and `content` into the file that simulators read."""

    fields: dict[str, Any]
    content: bytes
    # As JSON, for `Description.launched`.
    digest: str


class _Pickler(ByValue, cloudpickle.Pickler):  # type: ignore[misc]
    library = cloudpickle

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, _LIVE_ENVS):
            raise UsageError(
                f"env refers to an env that is already built, {value!s:.80}. {_WHY_NOT_LIVE}: "
                "build it inside the callable"
            )
        return super().reducer_override(value)


def pack_env(env: object) -> PackedEnv:
    """From an id or a callable. Raises UsageError for anything else."""
    if isinstance(env, _LIVE_ENVS):
        raise UsageError(
            f"env is already built. {_WHY_NOT_LIVE}: pass its id, its class, or a callable such as "
            "lambda: make_env()"
        )
    if isinstance(env, str):
        fields, pickled = {"id": env, "imports": [*_package_of(env), LAUNCHED_MODULE]}, b""
    elif callable(env):
        name = getattr(env, "__name__", "")
        name = name if re.fullmatch(patterns.MODULE, name) and not name.startswith("_") else "env"
        fields, pickled = {"factory": f"{LAUNCHED_MODULE}:{name}"}, _pickled(env)
    else:
        several = "; pass one callable, and their number as simulators" * isinstance(env, list | tuple)
        raise UsageError(
            f"env must be a Gymnasium id or a callable that builds one, not {env!r:.60}{several}"
        )
    # A callable may use any id, but only one that is named must be able to travel.
    specs = dict(gymnasium.registry)
    named = {name: spec for name, spec in specs.items() if name == env or name.encode() in pickled}
    travelling = {name: _with_own_code(spec) for name, spec in named.items()}
    registered = {name: _pickled(spec) for name, spec in travelling.items()}
    for name in specs.keys() - named.keys():
        with contextlib.suppress(Exception):
            registered[name] = cloudpickle.dumps(_without_main(specs[name]))
    paths = [os.path.abspath(path) for path in sys.path]
    first = (
        paths[: paths.index(sysconfig.get_path("stdlib"))] if sysconfig.get_path("stdlib") in paths else []
    )
    # Earlier results have only the first part, which leaves out the state of modules.
    as_names = {name: _without_main(spec) for name, spec in named.items()}
    by_name = _Pickler.fingerprint((env, as_names), by_value=False)
    whole = _Pickler.fingerprint((env, travelling))
    digest = json.dumps([f"{by_name.digest}:{whole.digest}", *whole.files])
    return PackedEnv(fields, pickle.dumps((first, paths, registered, pickled)), digest)


def _with_own_code(spec: EnvSpec) -> EnvSpec:
    """An entry point in one of the user's modules travels itself, and so has that module's state."""
    if isinstance(spec.entry_point, str) and is_own_module(spec.entry_point.partition(":")[0]):
        with contextlib.suppress(AttributeError):  # the simulator reports that
            return dataclasses.replace(spec, entry_point=pkgutil.resolve_name(spec.entry_point))
    return _without_main(spec)


def _without_main(spec: EnvSpec) -> EnvSpec:
    """A simulator has another `__main__`, so what is named there must travel itself."""
    module, _, name = str(spec.entry_point).partition(":")
    found = getattr(sys.modules["__main__"], name, None) if module == "__main__" else None
    return dataclasses.replace(spec, entry_point=found) if found else spec


def _package_of(name: str) -> list[str]:
    """The one that has probably registered this id. With it, a fault report replays without this process."""
    entry = gymnasium.registry[name].entry_point if name in gymnasium.registry else None
    package = re.split("[.:]", entry if isinstance(entry, str) else getattr(entry, "__module__", ""))[0]
    return [package] if package in sys.modules and package not in ("__main__", "gymnasium") else []


def _pickled(value: object) -> bytes:
    try:
        return _Pickler.dumps(value)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"env cannot be pickled, so it cannot reach the simulators: {error}") from error
