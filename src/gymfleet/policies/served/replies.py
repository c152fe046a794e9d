"""Turns a server's or an adapter's answer for one row into actions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from gymfleet.episodes.batches import SpaceMismatch, unstack
from gymfleet.errors import PolicyError
from gymfleet.wire.spaces import Space
from gymfleet.wire.tensors import as_array


def actions_in(answer: Any, space: Space, chunk: int | None, usual: int = 1) -> Sequence[Any]:
    """The first `chunk` actions of the answer, which is one action or a chunk. By default, up to `usual`."""
    if not chunk and usual > 1 and isinstance(space, spaces.Box):
        given = numbers_in(answer)
        chunk = min(usual, len(given)) if given.shape[1:] == space.shape else None
    return unstack(space, _as_chunk(answer, space, chunk), chunk or 1, "the answer")


def numbers_in(answer: Any) -> Any:
    """The answer as an array of at least one dimension. Raises SpaceMismatch if it holds anything else."""
    if (given := _array(answer)).dtype.kind not in "biuf":
        raise SpaceMismatch(f"the answer must hold numbers, not {answer!r:.100}")
    return np.atleast_1d(given)


def _array(answer: Any) -> Any:
    try:
        return as_array(answer)
    except (ValueError, TypeError, RuntimeError) as error:
        raise SpaceMismatch(f"the answer is not an array: {error}") from None


def _as_chunk(answer: Any, space: Space, chunk: int | None) -> Any:
    length = chunk or 1
    if isinstance(space, spaces.Dict):
        if not isinstance(answer, Mapping) or answer.keys() != space.spaces.keys():
            return answer  # `unstack` says what is wrong
        return {key: _as_chunk(answer[key], inner, chunk) for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        if not isinstance(answer, list | tuple) or len(answer) != len(space.spaces):
            return answer
        return tuple(_as_chunk(part, inner, chunk) for part, inner in zip(answer, space, strict=True))
    if space.shape is None:
        return answer[:length] if isinstance(answer, list) else [answer]
    given = _array(answer)
    if _is_one_hot(given, space) and not (length > 1 and given.shape[1:] == space.shape):
        raise PolicyError(
            f"the server's answer {given.tolist()!s:.100} looks one-hot, and {space} takes an index; "
            "take its argmax in server.adapter, or set chunk above 1 if it is a chunk of actions"
        )
    actions = given[None] if given.shape == space.shape else given
    if actions.shape[1:] != space.shape or not actions.ndim or len(actions) < length:
        wanted = ", ".join([f"at least {length}", *map(str, space.shape)])
        single = f"{space.shape} or " * (length == 1)
        got = "None" if answer is None else given.shape
        cure = "; a server that gives one action at a time needs no chunk" * (got == space.shape)
        raise SpaceMismatch(f"the answer must have shape {single}({wanted}), not {got}{cure}")
    # vla-eval's server turns every action into floats. Scores are not all whole, though the first may be.
    is_whole = actions.dtype.kind == "f" and np.isfinite(actions).all() and (actions == actions.round()).all()
    actions = actions[:length]
    return actions.astype(np.int64) if is_whole and np.dtype(space.dtype).kind in "iu" else actions


def _is_one_hot(given: Any, space: Space) -> bool:
    """Whether it has a probability for each choice of a discrete space."""
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete) or given.dtype.kind not in "biuf":
        return False
    choices = space.n if isinstance(space, spaces.Discrete) else space.nvec.max()
    has_one_each = given.shape == (*(space.shape or ()), choices)
    return bool(has_one_each and given.min() >= 0 and np.allclose(given.sum(-1), 1))
