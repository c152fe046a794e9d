"""Makes the `env` of `gymfleet.launch` ready for simulators, which are new processes."""

import contextlib
import hashlib
import io
import os
import pickle
import pickletools
import re
import sys
from typing import Any, NamedTuple

import cloudpickle
import gymnasium

from gymfleet.errors import UsageError
from gymfleet.spec import patterns

_MODULE = "gymfleet.local.launched_env"
_LIVE_ENVS = (gymnasium.Env, gymnasium.vector.VectorEnv)
_WHY_NOT_LIVE = (
    "A copy of a live env would share or lose its connection to the physics engine, so each simulator "
    "builds its own"
)
# What differs from one process to the next: cloudpickle's ids of classes, and the names of notebook cells.
_INCIDENTAL = re.compile(r"[0-9a-f]{32}|.*ipykernel_\d+.*|<ipython-input-.*>")


class PackedEnv(NamedTuple):
    """`fields` go into `spec.env`, and `content` into the file that simulators read."""

    fields: dict[str, Any]
    content: bytes
    digest: str


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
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
    specs = _registered()
    if isinstance(env, str):
        fields, pickled = {"id": env, "imports": [*_package_of(env), _MODULE]}, b""
        telling = _pickled(gymnasium.registry[env]) if env in gymnasium.registry else pickle.dumps(env)
    elif callable(env):
        name = getattr(env, "__name__", "")
        name = name if re.fullmatch(patterns.MODULE, name) and not name.startswith("_") else "env"
        fields, pickled = {"factory": f"{_MODULE}:{name}"}, _pickled(env)
        telling = pickle.dumps([_digest(it) for key, it in specs.items() if key.encode() in pickled])
    else:
        several = "; pass one callable, and their number as simulators" * isinstance(env, list | tuple)
        raise UsageError(
            f"env must be a Gymnasium id or a callable that builds one, not {env!r:.60}{several}"
        )
    content = pickle.dumps(([os.path.abspath(path) for path in sys.path], specs, pickled))
    return PackedEnv(fields, content, _digest(pickled, telling))


def _registered() -> dict[str, bytes]:
    """A callable may use any id that this process has registered."""
    specs = {}
    for name, spec in gymnasium.registry.items():
        with contextlib.suppress(UsageError):
            specs[name] = _pickled(spec)
    return specs


def _package_of(name: str) -> list[str]:
    """The one that has probably registered this id. With it, a fault report replays without this process."""
    entry = gymnasium.registry[name].entry_point if name in gymnasium.registry else None
    package = re.split("[.:]", entry if isinstance(entry, str) else getattr(entry, "__module__", ""))[0]
    return [package] if package in sys.modules and package not in ("__main__", "gymnasium") else []


def _pickled(value: object) -> bytes:
    file = io.BytesIO()
    try:
        _Pickler(file).dump(value)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"env cannot be pickled, so it cannot reach the simulators: {error}") from error
    return file.getvalue()


def _digest(*pickles: bytes) -> str:
    digest = hashlib.sha256()
    for operation, argument, _ in (step for each in pickles if each for step in pickletools.genops(each)):
        if operation.name != "FRAME" and not (isinstance(argument, str) and _INCIDENTAL.fullmatch(argument)):
            digest.update(
                argument
                if isinstance(argument, bytes | bytearray)
                else repr((operation.name, argument)).encode()
            )
    return digest.hexdigest()[:16]
