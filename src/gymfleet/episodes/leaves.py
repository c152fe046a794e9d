"""The parts of a space that are neither a Dict nor a Tuple, each with the keys that lead to it."""

from collections.abc import Collection, Iterator
from typing import Any

from gymnasium import spaces

from gymfleet.wire.spaces import Space

Keys = tuple[Any, ...]
CONTAINER_SPACES = (spaces.Dict, spaces.Tuple)


def parts_of(space: Space) -> dict[Any, Space]:
    """A Dict's parts by key, or a Tuple's by position. A leaf has none."""
    if isinstance(space, spaces.Dict):
        return space.spaces
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else {}


def leaves(space: Space, keys: Keys = ()) -> Iterator[tuple[Keys, Space]]:
    """Yield each leaf with its keys, in the space's order."""
    if not isinstance(space, CONTAINER_SPACES):
        yield keys, space
    for key, inner in parts_of(space).items():
        yield from leaves(inner, (*keys, key))


def leaf_at(value: Any, keys: Keys) -> Any:
    """The part of one observation or action that the keys lead to."""
    for key in keys:
        value = value[key]
    return value


def without_leaves(value: Any, dropped: Collection[Keys]) -> Any:
    """A copy with None for the dropped leaves. Tuples become dicts, which `leaf_at` reads alike."""
    if () in dropped:
        return None
    if not dropped:
        return value
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: without_leaves(it, [keys[1:] for keys in dropped if keys[0] == key]) for key, it in items}


def name_of(role: str, keys: Keys) -> str:
    """A leaf's name in a message, such as "the observation['arm']"."""
    return f"the {role}" + "".join(f"[{key!r}]" for key in keys)
