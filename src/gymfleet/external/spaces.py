"""Spaces as a manifest declares them, and their values as JSON."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from gymfleet.wire.spaces import Space, bounds

_KINDS = ("box", "discrete", "multiDiscrete", "multiBinary", "dict", "tuple")
_MAX_ELEMENTS = 2**24


def declared_space(declaration: Any, name: str) -> Space:
    """Builds the space that a manifest declares. Raises ValueError if the declaration is wrong."""
    if not (isinstance(declaration, dict) and len(declaration) == 1 and set(declaration) <= set(_KINDS)):
        raise ValueError(
            f"{name} must have exactly one of the keys {', '.join(_KINDS)}, such as {{discrete: 2}}"
        )
    [(kind, given)] = declaration.items()
    name = f"{name}.{kind}"
    match kind, given:
        case "box", dict():
            return _box(given, name)
        case "discrete", {"size": int(size), "start": int(start)} if 0 < size < 2**31 and abs(start) < 2**31:
            return spaces.Discrete(size, start=start)
        case "discrete", _ if _are_sizes([given]):
            return spaces.Discrete(given)
        case "multiBinary", _ if _are_sizes([given]):
            return spaces.MultiBinary(given)
        case "multiDiscrete", [_, *_] if _are_sizes(given):
            return spaces.MultiDiscrete(given)
        case "dict", dict() if given:
            return spaces.Dict({key: declared_space(inner, f"{name}.{key}") for key, inner in given.items()})
        case "tuple", [_, *_]:
            return spaces.Tuple([declared_space(inner, f"{name}[{at}]") for at, inner in enumerate(given)])
    forms = {"box": "a map with shape", "dict": "a map of spaces", "tuple": "a list of spaces"}
    usual = "a list of whole numbers from 1" if kind == "multiDiscrete" else "a whole number from 1"
    raise ValueError(f"{name} must be {forms.get(kind, usual)}, not {given!r:.60}")


def declaration_of(space: Space) -> dict[str, Any]:
    """Declares a space as a manifest would. Raises ValueError if JSON has no form for it."""
    if isinstance(space, spaces.Box):
        limits = {"low": _limit(space.low), "high": _limit(space.high)}
        given = {key: value for key, value in limits.items() if value is not None}
        return {"box": {"shape": list(space.shape), "dtype": str(space.dtype), **given}}
    if isinstance(space, spaces.Discrete):
        return {
            "discrete": {"size": int(space.n), "start": int(space.start)} if space.start else int(space.n)
        }
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim == 1 and not space.start.any():
        return {"multiDiscrete": space.nvec.tolist()}
    if isinstance(space, spaces.MultiBinary) and len(space.shape) == 1:
        return {"multiBinary": space.shape[0]}
    if isinstance(space, spaces.Dict):
        return {"dict": {key: declaration_of(inner) for key, inner in space.items()}}
    if isinstance(space, spaces.Tuple):
        return {"tuple": [declaration_of(inner) for inner in space]}
    raise ValueError(f"the space {space!s:.100} is not supported for simulators that call in")


def from_json(space: Space, value: Any, name: str) -> Any:
    """Converts JSON to a value of the space, or raises ValueError. Only a Box's limits may be exceeded."""
    if isinstance(space, spaces.Dict):
        if not isinstance(value, dict) or value.keys() != space.spaces.keys():
            raise ValueError(
                f"{name} must be an object with the keys {list(space.spaces)}, not {value!r:.60}"
            )
        return {key: from_json(inner, value[key], f"{name}[{key!r}]") for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        if not isinstance(value, list) or len(value) != len(space):
            raise ValueError(f"{name} must be a list of {len(space)}, not {value!r:.60}")
        return tuple(from_json(inner, value[at], f"{name}[{at}]") for at, inner in enumerate(space))
    return _array(space, value, name)


def to_json(value: Any) -> Any:
    """The same value with lists and numbers in place of arrays."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: to_json(inner) for key, inner in value.items()}
    return [to_json(inner) for inner in value] if isinstance(value, list | tuple) else value


def _array(space: Space, value: Any, name: str) -> Any:
    # As objects first: one long text among the numbers would make every element that large.
    items = np.array(value, object)
    if list in (kinds := set(map(type, items.ravel()))):
        raise ValueError(f"{name} must have shape {space.shape}, and its rows differ in length")
    if not kinds <= {bool, int, float} or (given := np.array(value)).dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers, not {value!r:.60}")
    if given.shape != space.shape:
        raise ValueError(f"{name} has shape {given.shape}, and its space has shape {space.shape}")
    with np.errstate(all="ignore"):
        array = given.astype(space.dtype)
    if (lost := ~np.isfinite(array) if array.dtype.kind == "f" else array != given).any():
        raise ValueError(f"{name} holds {given[lost][0]}, which is not a finite {space.dtype}")
    limits = None if isinstance(space, spaces.Box) else bounds(space)
    if limits and (outside := (array < limits[0]) | (array > limits[1])).any():
        raise ValueError(f"{name} holds {array[outside][0]}, which is not in {space}")
    return array[()] if isinstance(space, spaces.Discrete) else array


def _are_sizes(values: Any) -> bool:
    return isinstance(values, list) and all(
        type(value) is int and 0 < value <= _MAX_ELEMENTS for value in values
    )


def _box(given: dict[str, Any], name: str) -> Space:
    if unknown := given.keys() - {"shape", "low", "high", "dtype"}:
        raise ValueError(f"{name} has shape, low, high and dtype, and no {min(unknown)}")
    shape: Any = given.get("shape")
    if not _are_sizes(shape) or math.prod(shape) > _MAX_ELEMENTS:
        raise ValueError(
            f"{name}.shape must be a list of sizes with at most {_MAX_ELEMENTS:,} elements in all"
        )
    try:
        dtype = np.dtype(given.get("dtype", "float32"))
        low, high = (
            np.broadcast_to(np.array(_filled(given.get(key), default), dtype), shape)
            for key, default in zip(("low", "high"), _range_of(dtype), strict=True)
        )
        return spaces.Box(low.copy(), high.copy(), dtype=dtype.type)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} is not a Box: {error!s:.200}") from None


def _range_of(dtype: Any) -> tuple[float, float]:
    if dtype.kind == "f":
        return -np.inf, np.inf
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _filled(limit: Any, default: float) -> Any:
    """JSON has no infinity, so no limit is null."""
    if isinstance(limit, list):
        return [_filled(inner, default) for inner in limit]
    return default if limit is None else limit


def _limit(array: Any) -> Any:
    array = np.asarray(array.flat[0]) if array.size and (array == array.flat[0]).all() else array
    return np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()
