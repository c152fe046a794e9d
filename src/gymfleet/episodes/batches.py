"""Between one value for each env or step, and batches: with a space, or without one as extras are."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from gymfleet.episodes.leaves import CONTAINER_SPACES, parts_of
from gymfleet.wire.limits import all_finite
from gymfleet.wire.snapshot import exact_array, snapshot
from gymfleet.wire.spaces import Space, bounds
from gymfleet.wire.tensors import as_array, without_gradients

_WHOLE_NUMBERS = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
ARRAY_SPACES = (spaces.Box, *_WHOLE_NUMBERS)
_MAPPINGS = (dict, Mapping)  # the first is much the quicker to check


class SpaceMismatch(ValueError):
    """A value does not have the layout of its space."""


def stack(space: Space, values: Sequence[Any], name: str, *, cast: bool = False) -> Any:
    """Batches as Gymnasium does, but keeps the values' own dtype unless `cast` is set."""
    if isinstance(space, ARRAY_SPACES):
        if not len(values):
            return np.empty((0, *(space.shape or ())), space.dtype)
        try:
            batch = as_array(list(values))
        except (ValueError, TypeError, RuntimeError) as error:
            raise SpaceMismatch(f"{name} does not fit {space}: {error}") from None
        if batch.shape[1:] != space.shape:
            raise SpaceMismatch(f"{name} has shape {batch.shape[1:]}, and its space has shape {space.shape}")
        if batch.dtype.kind not in "biuf":
            raise SpaceMismatch(f"{name} must hold numbers for {space}, not {batch.dtype}")
        return _cast(batch, space, name) if cast and batch.dtype != space.dtype else batch
    if isinstance(space, CONTAINER_SPACES):
        for value in values:
            _check_parts(space, value, name)
        parts = {
            key: stack(inner, [value[key] for value in values], f"{name}[{key!r}]", cast=cast)
            for key, inner in parts_of(space).items()
        }
        return parts if isinstance(space, spaces.Dict) else tuple(parts.values())
    return tuple(snapshot(value, copy.deepcopy) for value in values)


def unstack(space: Space, batch: Any, count: int, name: str) -> Sequence[Any]:
    """The `count` rows of a batch. They are copies, since a policy may reuse its output."""
    if isinstance(space, ARRAY_SPACES):
        return list(_checked_array(space, batch, count, name))
    if isinstance(space, CONTAINER_SPACES):
        _check_parts(space, batch, name)
        by_key = {
            key: unstack(s, batch[key], count, f"{name}[{key!r}]") for key, s in parts_of(space).items()
        }
        return _zipped(by_key, count, as_dicts=isinstance(space, spaces.Dict))
    if not isinstance(batch, list | tuple) or len(batch) != count:
        raise SpaceMismatch(f"{name} must be a sequence of {count}, one for each observation")
    if isinstance(space, spaces.Text) and not all(isinstance(row, str) for row in batch):
        raise SpaceMismatch(f"{name} must hold text for {space}")
    return [snapshot(row, copy.deepcopy) for row in batch]


def batch_of_one(space: Space, name: str) -> Callable[[Any], Any]:
    """Makes a quicker `stack(space, [value], name, cast=True)`."""
    if type(space) is spaces.Dict:
        parts = {key: batch_of_one(inner, f"{name}[{key!r}]") for key, inner in space.spaces.items()}
    dtype, shape = (space.dtype, space.shape) if isinstance(space, ARRAY_SPACES) else (None, None)

    def batch(value: Any) -> Any:
        if type(value) is np.ndarray and value.shape == shape and value.dtype == dtype:
            return value[None].copy()
        if type(space) is spaces.Dict and type(value) is dict and value.keys() == parts.keys():
            return {key: part(value[key]) for key, part in parts.items()}
        return stack(space, [value], name, cast=True)

    return batch


def only_row(space: Space) -> Callable[[Any], Any]:
    """Makes a quicker `unstack` for a batch of one. It returns None for any that needs a closer look."""
    if type(space) is spaces.Discrete:
        choices = range(int(space.start), int(space.start) + int(space.n))

        def choice(batch: Any) -> Any:
            fits = type(batch) is np.ndarray and batch.shape == (1,) and batch.dtype.kind in "iu"
            return batch[0] if fits and batch.item() in choices else None

        return choice
    shape = (1, *space.shape) if type(space) is spaces.Box and space.shape else None

    def numbers(batch: Any) -> Any:
        if type(batch) is np.ndarray and batch.shape == shape and batch.dtype.char in "fd":
            row = batch[0].copy()
            return row if all_finite(row) else None
        return None

    return numbers


def batch_of_several(space: Space, name: str) -> Callable[[list[Any]], Any]:
    """Makes a quicker `stack(space, values, name, cast=True)` for observations of checked shapes."""
    dtype, shape = (space.dtype, space.shape) if type(space) is spaces.Box else (None, None)

    def batch(values: list[Any]) -> Any:
        if shape and type(values[0]) is np.ndarray:
            array = np.array(values)
            if array.dtype == dtype and array.shape[1:] == shape:
                return array
        return stack(space, values, name, cast=True)

    return batch


def every_row(space: Space) -> Callable[[Any, int], list[Any] | None]:
    """Makes what `only_row` does, for a batch of a given length."""
    if type(space) is spaces.Discrete:
        least, beyond = int(space.start), int(space.start) + int(space.n)

        def choices(batch: Any, count: int) -> list[Any] | None:
            if type(batch) is np.ndarray and batch.shape == (count,) and batch.dtype.kind in "iu":
                plain = batch.tolist()
                return [*batch.flat] if least <= min(plain) and max(plain) < beyond else None
            return None

        return choices
    shape = space.shape if type(space) is spaces.Box else None

    def numbers(batch: Any, count: int) -> list[Any] | None:
        fits = shape and type(batch) is np.ndarray and batch.shape == (count, *shape)
        return list(batch.copy()) if fits and batch.dtype.char in "fd" and all_finite(batch) else None

    return numbers


def unstack_chunks(space: Space, batch: Any, count: int, length: int, name: str) -> list[Sequence[Any]]:
    """Split a batch of chunks into `count` rows, each with the first `length` actions of its chunk."""
    if isinstance(space, CONTAINER_SPACES):
        _check_parts(space, batch, name)
        by_key = {
            key: unstack_chunks(inner, batch[key], count, length, f"{name}[{key!r}]")
            for key, inner in parts_of(space).items()
        }
        rows = _zipped(by_key, count, as_dicts=True)
        return [_zipped(chunks, length, as_dicts=isinstance(space, spaces.Dict)) for chunks in rows]
    if isinstance(space, ARRAY_SPACES):
        batch = _any_array(batch, name)
        each = space.shape or ()
        if batch.ndim < 2 or (len(batch), batch.shape[2:]) != (count, each) or batch.shape[1] < length:
            wanted = ", ".join([str(count), f"at least {length}", *map(str, each)])
            raise SpaceMismatch(f"with chunk {length}, {name} must have shape ({wanted}), not {batch.shape}")
    elif not (
        isinstance(batch, list | tuple)
        and len(batch) == count
        and all(isinstance(row, list | tuple) for row in batch)
    ):
        raise SpaceMismatch(f"with chunk {length}, {name} must be a sequence of {count} sequences of actions")
    return [unstack(space, row[:length], length, name) for row in batch]


def part_of(space: Space, batch: Any, rows: slice | int) -> Any:
    """The given rows of a batch, in the same layout."""
    if isinstance(space, spaces.Dict):
        return {key: part_of(inner, batch[key], rows) for key, inner in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(part_of(inner, part, rows) for inner, part in zip(space.spaces, batch, strict=True))
    return batch[rows]


def _zipped(by_key: Mapping[Any, Sequence[Any]], count: int, as_dicts: bool) -> list[Any]:
    """Turn a sequence for each key into `count` dicts or tuples."""
    if as_dicts:
        return [{key: rows[row] for key, rows in by_key.items()} for row in range(count)]
    return [tuple(rows[row] for rows in by_key.values()) for row in range(count)]


def _cast(batch: Any, space: Space, name: str) -> Any:
    """Cast a batch to its space's dtype. Floats may round, and anything else must keep its value."""
    with np.errstate(invalid="ignore"):
        result = batch.astype(space.dtype)
    if result.dtype.kind != "f" and (changed := result != batch).any():
        raise SpaceMismatch(
            f"{name} holds {batch[changed][0]}, which its space's {space.dtype} cannot; correct the space"
        )
    return result


def _any_array(batch: Any, name: str) -> Any:
    try:
        return as_array(batch)
    except (ValueError, TypeError, RuntimeError) as error:
        raise SpaceMismatch(f"{name} is not an array: {error}") from None


def _checked_array(space: Space, batch: Any, count: int, name: str) -> Any:
    array = _any_array(batch, name).copy()
    expected = (count, *(space.shape or ()))
    if array.shape != expected:
        got = "None" if batch is None else f"shape {array.shape}"
        raise SpaceMismatch(f"{name} must have shape {expected}, one row for each observation, not {got}")
    whole = isinstance(space, _WHOLE_NUMBERS)
    if array.dtype.kind not in ("biu" if whole else "biuf"):
        raise SpaceMismatch(
            f"{name} must hold {'integers' if whole else 'numbers'} for {space}, not {array.dtype}"
        )
    if array.dtype.kind == "f" and not all_finite(array):
        _require_within(space, array, ~np.isfinite(array), name)
    elif whole and not (isinstance(space, spaces.Discrete) and _all_choices(space, array.tolist())):
        _require_within(space, array, True, name)
    return array.astype(space.dtype) if array.dtype.kind == "b" else array


def _all_choices(space: Any, actions: list[int]) -> bool:
    return not actions or bool(
        int(space.start) <= min(actions) and max(actions) < int(space.start) + int(space.n)
    )


def _require_within(space: Space, array: Any, where: Any, name: str) -> None:
    """Check the bounds of the numbers that `where` selects. A Box's finite ones pass, as envs clip them."""
    limits = bounds(space)
    assert limits
    if (outside := where & ~((array >= limits[0]) & (array <= limits[1]))).any():
        raise SpaceMismatch(f"{name} holds {array[outside][0]}, which is not an action of {space}")


def _check_parts(space: spaces.Dict | spaces.Tuple, value: Any, name: str) -> None:
    if isinstance(space, spaces.Dict):
        if not isinstance(value, _MAPPINGS) or value.keys() != space.spaces.keys():
            got = f"the keys {list(value)}" if isinstance(value, Mapping) else f"a {type(value).__name__}"
            raise SpaceMismatch(f"{name} must be a dict with the keys {list(space.spaces)}, not {got}")
    elif not isinstance(value, tuple | list | np.ndarray) or len(value) != len(space.spaces):
        raise SpaceMismatch(f"{name} must be a tuple of {len(space.spaces)}")


def split_rows(batch: Any, count: int, name: str) -> list[Any]:
    """Split a value that has no space into rows. Its dicts and tuples hold arrays or lists of `count` rows.

    A list's entries keep their types, since a state may be any object, and may have to stay the same one.
    """
    if isinstance(batch, Mapping | tuple):
        parts = batch.items() if isinstance(batch, Mapping) else enumerate(batch)
        by_key = {key: split_rows(inner, count, f"{name}[{key!r}]") for key, inner in parts}
        return _zipped(by_key, count, as_dicts=isinstance(batch, Mapping))
    try:
        # Rows are copies, since a policy may reuse its output.
        rows = without_gradients(batch) if isinstance(batch, list) else list(as_array(batch).copy())
    except (ValueError, TypeError, RuntimeError) as error:
        raise SpaceMismatch(
            f"{name} must be an array or a list with one entry for each row: {error}"
        ) from None
    if len(rows) != count:
        raise SpaceMismatch(f"{name} must have {count} entries, one for each observation, not {len(rows)}")
    return rows


def join_steps(steps: Sequence[Any], name: str) -> Any:
    """One array for each part, from the values that `split_rows` gave at each step."""
    first = steps[0]
    if isinstance(first, dict | tuple):
        if any(_layout(step) != _layout(first) for step in steps):
            raise SpaceMismatch(f"{name} must have the same parts at every step")
        keys = first if isinstance(first, dict) else range(len(first))
        parts = {key: join_steps([step[key] for step in steps], f"{name}[{key!r}]") for key in keys}
        return parts if isinstance(first, dict) else tuple(parts.values())
    try:
        return exact_array(steps)
    except (ValueError, TypeError, RuntimeError) as error:
        raise SpaceMismatch(f"{name} must have the same shape at every step: {error}") from None


def without_steps(joined: Any) -> Any:
    """The result of `join_steps` with the same parts, each with no row."""
    if isinstance(joined, dict):
        return {key: without_steps(part) for key, part in joined.items()}
    return tuple(map(without_steps, joined)) if isinstance(joined, tuple) else joined[:0]


def _layout(value: Any) -> object:
    if isinstance(value, dict):
        return value.keys()
    return len(value) if isinstance(value, tuple) else None
