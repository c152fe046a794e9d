"""A policy's extras and state, which have no space: split by row, and joined again by step."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gymfleet.episodes.batches import SpaceMismatch
from gymfleet.wire.numbers import exact_array
from gymfleet.wire.snapshot import snapshot


def split_rows(batch: Any, count: int, name: str) -> list[Any]:
    """Dicts and tuples are structure. Inside them, an array or a list has one entry for each row."""
    if isinstance(batch, Mapping):
        by_key = {key: split_rows(inner, count, f"{name}[{key!r}]") for key, inner in batch.items()}
        return [{key: rows[row] for key, rows in by_key.items()} for row in range(count)]
    if isinstance(batch, tuple):
        columns = [split_rows(inner, count, f"{name}[{i}]") for i, inner in enumerate(batch)]
        return [tuple(rows[row] for rows in columns) for row in range(count)]
    try:
        # Copied, since a policy may reuse its output.
        rows = snapshot(batch, _as_it_is) if isinstance(batch, list) else list(np.asarray(batch).copy())
    except (ValueError, TypeError, RuntimeError) as error:
        raise SpaceMismatch(
            f"{name} must be an array or a list with one entry for each row: {error}"
        ) from None
    if len(rows) != count:
        raise SpaceMismatch(f"{name} must have {count} entries, one for each observation, not {len(rows)}")
    return rows


def join_steps(steps: Sequence[Any], name: str) -> Any:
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
    """The same parts, each with no row."""
    if isinstance(joined, dict):
        return {key: without_steps(part) for key, part in joined.items()}
    return tuple(map(without_steps, joined)) if isinstance(joined, tuple) else joined[:0]


def _as_it_is(value: Any) -> Any:
    """A state may be any object, and may be meant to stay the same one."""
    return value


def _layout(value: Any) -> object:
    return value.keys() if isinstance(value, dict) else len(value) if isinstance(value, tuple) else None
