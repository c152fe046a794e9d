"""The parts of a space that are neither a Dict nor a Tuple, each with the keys that lead to it."""

from collections.abc import Collection, Iterator
from typing import Any

from gymnasium import spaces

from gymfleet.wire.spaces import Space

Keys = tuple[Any, ...]


def parts_of(space: Space) -> dict[Any, Space] | None:
    """By key or position. None for a leaf."""
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else None


def leaves(space: Space, keys: Keys = ()) -> Iterator[tuple[Keys, Space]]:
    """In the space's order."""
    parts = parts_of(space)
    if parts is None:
        yield keys, space
    for key, inner in (parts or {}).items():
        yield from leaves(inner, (*keys, key))


def leaf_at(value: Any, keys: Keys) -> Any:
    """That part of one observation or action."""
    for key in keys:
        value = value[key]
    return value


def without_leaves(value: Any, dropped: Collection[Keys]) -> Any:
    """A copy that has None in their place. Tuples become dicts by position, which `leaf_at` reads alike."""
    if () in dropped:
        return None
    if not dropped:
        return value
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: without_leaves(it, [keys[1:] for keys in dropped if keys[0] == key]) for key, it in items}


def name_of(role: str, keys: Keys) -> str:
    """For a message, such as "the observation['arm']"."""
    return f"the {role}" + "".join(f"[{key!r}]" for key in keys)
