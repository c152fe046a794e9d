"""Gymnasium spaces as plain data, which `values` can then send."""

import contextlib
import copy
import string
from typing import Any

import numpy as np
from gymnasium import spaces

from gymfleet.wire.values import WireError

Space = spaces.Space[Any]
# An env may pin Gymnasium 0.29, which has no OneOf.
ONE_OF: Any = getattr(spaces, "OneOf", ())
# Stands for an env's own space of strings, such as MiniGrid's MissionSpace.
ANY_TEXT = spaces.Text(4096, min_length=0, charset=string.printable)


def describe_space(space: Space) -> list[Any]:
    """The space as a list that begins with its kind."""
    if isinstance(space, spaces.Box):
        return ["Box", space.low, space.high]
    if isinstance(space, spaces.Discrete):
        return ["Discrete", int(space.n), int(space.start), np.dtype(space.dtype).str]
    if isinstance(space, spaces.MultiDiscrete):
        return ["MultiDiscrete", space.nvec, space.start]
    if isinstance(space, spaces.MultiBinary):
        return ["MultiBinary", space.n]
    if isinstance(space, spaces.Text):
        return ["Text", space.min_length, space.max_length, "".join(space.character_list)]
    if isinstance(space, spaces.Dict):
        return ["Dict", [[key, describe_space(inner)] for key, inner in space.spaces.items()]]
    if isinstance(space, (spaces.Tuple, ONE_OF)):
        kind = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
        return [kind, [describe_space(inner) for inner in space.spaces]]
    if isinstance(space, spaces.Sequence):
        return ["Sequence", describe_space(space.feature_space), space.stack]
    if isinstance(space, spaces.Graph):
        edges = None if space.edge_space is None else describe_space(space.edge_space)
        return ["Graph", describe_space(space.node_space), edges]
    with contextlib.suppress(NotImplementedError, TypeError):
        # A copy is sampled, so that the env's own space draws nothing.
        if isinstance(copy.deepcopy(space).sample(), str):
            return describe_space(ANY_TEXT)
    raise WireError(f"{type(space).__module__}.{type(space).__qualname__} is not one of Gymnasium's spaces")


def restore_space(description: list[Any]) -> Any:
    """The reverse of `describe_space`."""
    match description:
        case ["Box", low, high]:
            return spaces.Box(low, high, low.shape, low.dtype)
        case ["Discrete", n, start, dtype]:
            return spaces.Discrete(n, start=start, dtype=dtype)
        case ["MultiDiscrete", nvec, start]:
            return spaces.MultiDiscrete(nvec, dtype=nvec.dtype, start=start)
        case ["MultiBinary", n]:
            return spaces.MultiBinary(n)
        case ["Text", min_length, max_length, characters]:
            return spaces.Text(max_length, min_length=min_length, charset=characters)
        case ["Dict", items]:
            # Given pairs, Dict keeps their order; given a dict, it sorts.
            return spaces.Dict([(key, restore_space(inner)) for key, inner in items])
        case ["Tuple", items]:
            return spaces.Tuple([restore_space(inner) for inner in items])
        case ["OneOf", items]:
            return spaces.OneOf([restore_space(inner) for inner in items])
        case ["Sequence", feature, stack]:
            return spaces.Sequence(restore_space(feature), stack=stack)
        case ["Graph", nodes, edges]:
            return spaces.Graph(restore_space(nodes), None if edges is None else restore_space(edges))
    raise WireError(f"not a space: {description!r:.80}")


def bounds(space: Space) -> tuple[Any, Any] | None:
    """The least and the greatest values, as arrays, of a space whose values are arrays."""
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.Discrete):
        return np.asarray(space.start), np.asarray(int(space.start) + int(space.n) - 1)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, np.int8), np.ones(space.shape, np.int8)
    return None
