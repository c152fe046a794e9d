"""Turns a server's or an adapter's answer for one row into actions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from gymfleet.episodes.batches import SpaceMismatch, unstack
from gymfleet.wire.spaces import Space


def actions_in(answer: Any, space: Space, chunk: int | None) -> Sequence[Any]:
    """The first `chunk` actions of the answer, or just the first. It may be one action, or a chunk."""
    length = chunk or 1
    return unstack(space, _as_chunk(answer, space, length), length, "the answer")


def _as_chunk(answer: Any, space: Space, length: int) -> Any:
    if isinstance(space, spaces.Dict):
        if not isinstance(answer, Mapping) or answer.keys() != space.spaces.keys():
            return answer  # `unstack` says what is wrong
        return {key: _as_chunk(answer[key], inner, length) for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        if not isinstance(answer, list | tuple) or len(answer) != len(space.spaces):
            return answer
        return tuple(_as_chunk(part, inner, length) for part, inner in zip(answer, space, strict=True))
    if space.shape is None:
        return answer[:length] if isinstance(answer, list) else [answer]
    try:
        given = np.asarray(answer)
    except (ValueError, TypeError, RuntimeError) as error:
        raise SpaceMismatch(f"the answer is not an array: {error}") from None
    actions = given[None] if given.shape == space.shape else given
    if actions.shape[1:] != space.shape or not actions.ndim or len(actions) < length:
        wanted = ", ".join([f"at least {length}", *map(str, space.shape)])
        single = f"{space.shape} or " * (length == 1)
        got = "None" if answer is None else given.shape
        raise SpaceMismatch(f"the answer must have shape {single}({wanted}), not {got}")
    actions = actions[:length]
    # vla-eval's server turns every action into floats.
    is_whole = actions.dtype.kind == "f" and np.isfinite(actions).all() and (actions == actions.round()).all()
    return actions.astype(np.int64) if is_whole and np.dtype(space.dtype).kind in "iu" else actions
