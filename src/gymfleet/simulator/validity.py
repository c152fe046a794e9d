"""Judges observations and rewards before they leave the simulator."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from gymfleet.wire.limits import all_finite, bounds_test
from gymfleet.wire.spaces import ANY_TEXT, ONE_OF, Space, bounds
from gymfleet.wire.tensors import as_array, from_tensor

# A check returns the value, clipped if that was asked for.
_Check = Callable[[Any], Any]
_SMALL_ARRAY = 1024
RESET_PARTS = ("observation", "info")
STEP_PARTS = ("observation", "reward", "terminated", "truncated", "info")


class Invalid(Exception):
    """The env returned something that nobody should learn from."""


def valid_parts(result: Any, parts: tuple[str, ...]) -> Any:
    """Returns the result of `reset` or `step`. Raises Invalid unless it has these parts."""
    if not isinstance(result, (tuple, list)) or len(result) != len(parts):
        got = f"{len(result)} values" if isinstance(result, (tuple, list)) else f"a {type(result).__name__}"
        raise Invalid(f"the result is {got}, and Gymnasium's API has ({', '.join(parts)})")
    if not hasattr(result[-1], "keys"):
        raise Invalid(f"the info must be a dict, not {result[-1]!r:.80}")
    return result


def valid_reward(reward: Any) -> float:
    """Returns the reward as a float, if it is one finite number."""
    if not isinstance(reward, float):
        array = as_array(reward)
        if array.size != 1 or array.dtype.kind not in "biuf":
            raise Invalid(f"the reward must be one number, and is {reward!r:.80}")
        reward = float(array.item())
    if not math.isfinite(reward):
        raise Invalid(f"the reward is {reward}")
    return float(reward)


class ObservationChecker:
    """Checks observations against their space. `warning` describes the first value that was outside."""

    def __init__(self, space: Space, out_of_space: str, quiet: bool = False) -> None:
        """`out_of_space` is warn, clip or fault. `quiet` silences warn, for bounds known to be wrong."""
        self._out_of_space = out_of_space
        self._lets_outside_pass = quiet and out_of_space == "warn"
        self.warning: str | None = None
        self.inspect = self._compile(space, "observation")
        self._space = space

    def all_pass(self, observations: Sequence[Any]) -> bool:
        """Checks a batch quickly. True means that `inspect` would change nothing and warn of nothing new."""
        return _all_pass(self._space, observations, self._lets_outside_pass)

    def _compile(self, space: Space, name: str, stacked: bool = False) -> _Check:
        """Makes the check of one value, or if `stacked`, of several along a first axis."""
        if isinstance(space, spaces.Dict):
            parts = {key: self._compile(part, f"{name}[{key!r}]", stacked) for key, part in space.items()}
            return _mapping(parts, name)
        if isinstance(space, spaces.Tuple):
            return _tuple([self._compile(s, f"{name}[{i}]", stacked) for i, s in enumerate(space)], name)
        if limits := bounds(space):
            return self._array(*limits, name, stacked)
        if stacked:
            return _each(self._compile(space, f"an item of {name}"), name)
        if isinstance(space, ONE_OF):
            return _one_of([self._compile(s, f"{name}[1]") for s in space.spaces], name)
        if isinstance(space, spaces.Sequence):
            if space.stack:
                return self._compile(space.feature_space, name, stacked=True)
            return _each(self._compile(space.feature_space, f"an item of {name}"), name)
        if isinstance(space, spaces.Graph):
            nodes = self._compile(space.node_space, f"{name}.nodes", stacked=True)
            if space.edge_space is None:
                return _graph(nodes, None, name)
            return _graph(nodes, self._compile(space.edge_space, f"{name}.edges", stacked=True), name)
        assert isinstance(space, spaces.Text)
        return self._text(space, name)

    def _text(self, space: spaces.Text, name: str) -> _Check:
        def check(value: Any) -> Any:
            _require(isinstance(value, str), name, "text", value)
            if value not in space and space != ANY_TEXT:
                self._outside(f"{name} is {value!r:.80}, which is not in {space}", clipped=False)
            return value

        return check

    def _array(self, low: Any, high: Any, name: str, stacked: bool) -> _Check:
        shape, dtype = low.shape, low.dtype
        whole_range = dtype.kind in "iu" and bool(
            (low == np.iinfo(dtype).min).all() and (high == np.iinfo(dtype).max).all()
        )

        is_within = bounds_test(low, high)

        def check(value: Any) -> Any:
            array = value
            if not (type(value) is np.ndarray and value.dtype.kind in "biuf"):
                array = _numbers(value, name)
                value = from_tensor(value)
            if array.shape[stacked:] != shape:
                raise Invalid(f"{name} has shape {array.shape}, and its space has shape {shape}")
            if whole_range and array.dtype == dtype:
                return value
            passes = all_finite(array) if self._lets_outside_pass else is_within(array)
            return value if passes else self._judge(value, array, low, high, name)

        return check

    def _judge(self, value: Any, array: Any, low: Any, high: Any, name: str) -> Any:
        outside = ~((array >= low) & (array <= high))
        if not outside.any():
            return value
        if (broken := outside & ~np.isfinite(array)).any():
            at = _first(broken)
            raise Invalid(f"{_place(name, at)} is {array[at]}")
        if self._lets_outside_pass:
            return value
        if array.dtype.kind == low.dtype.kind == "f":
            # A float64 on a float32 bound is outside only by the bound's rounding.
            with np.errstate(over="ignore"):
                rounded = array.astype(low.dtype)
            outside &= (rounded < low) | (rounded > high)
            if not outside.any():
                return value
        at = _first(outside)
        lowest, highest = (np.broadcast_to(limit, array.shape)[at] for limit in (low, high))
        side = f"below its bound {lowest!s}" if array[at] < lowest else f"above its bound {highest!s}"
        clip = self._out_of_space == "clip"
        self._outside(f"{_place(name, at)} is {array[at]!s}, {side}", clip)
        if not clip:
            return value
        clipped = np.asarray(np.clip(array, low, high)).astype(array.dtype)
        return clipped if isinstance(value, np.ndarray) else clipped[()]

    def _outside(self, finding: str, clipped: bool) -> None:
        if self._out_of_space == "fault":
            raise Invalid(f"{finding}, and health.outOfSpace is fault")
        outcome = "clipped" if clipped else "delivered unchanged"
        if not self.warning:
            self.warning = f"{finding}; values outside the space are {outcome} (health.outOfSpace)"
        self._lets_outside_pass = self._out_of_space == "warn"


def _numbers(value: Any, name: str) -> Any:
    try:
        array = as_array(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise Invalid(f"{name} is not an array of numbers: {error}") from None
    _require(array.dtype.kind in "biuf", name, "numbers", value)
    return array


def _all_pass(space: Space, values: Sequence[Any], may_be_outside: bool) -> bool:
    if type(space) is spaces.Dict:
        keys = space.spaces.keys()
        return all(type(value) is dict and value.keys() == keys for value in values) and all(
            _all_pass(inner, [value[key] for value in values], may_be_outside)
            for key, inner in space.spaces.items()
        )
    # Stacking large arrays would cost more than it saves.
    if type(space) is not spaces.Box or space.low.size > _SMALL_ARRAY:
        return False
    if set(map(type, values)) != {np.ndarray}:
        return False
    try:
        batch = np.array(values)
    except ValueError:
        return False
    if batch.shape[1:] != space.shape or batch.dtype.kind not in "biuf":
        return False
    valid = np.isfinite(batch) if may_be_outside else (batch >= space.low) & (batch <= space.high)
    return bool(valid.all())


def _mapping(parts: dict[str, _Check], name: str) -> _Check:
    def check(value: Any) -> Any:
        if not isinstance(value, Mapping) or value.keys() != parts.keys():
            got = f"the keys {list(value)}" if isinstance(value, Mapping) else f"{value!r:.80}"
            raise Invalid(f"{name} must be a dict with the keys {list(parts)}, not {got}")
        return {key: parts[key](item) for key, item in value.items()}

    return check


def _tuple(parts: list[_Check], name: str) -> _Check:
    def check(value: Any) -> Any:
        fits = isinstance(value, (tuple, list, np.ndarray)) and len(value) == len(parts)
        _require(fits, name, f"a tuple of {len(parts)}", value)
        return tuple(part(item) for part, item in zip(parts, value, strict=True))

    return check


def _one_of(parts: list[_Check], name: str) -> _Check:
    def check(value: Any) -> Any:
        fits = isinstance(value, tuple) and len(value) == 2 and value[0] in range(len(parts))
        _require(fits, name, "a pair of a subspace's index and a value", value)
        return value[0], parts[int(value[0])](value[1])

    return check


def _each(part: _Check, name: str) -> _Check:
    def check(value: Any) -> Any:
        _require(isinstance(value, (tuple, list, np.ndarray)), name, "a sequence", value)
        return tuple(map(part, value))

    return check


def _graph(nodes: _Check, edges: _Check | None, name: str) -> _Check:
    def check(value: Any) -> Any:
        _require(isinstance(value, spaces.GraphInstance), name, "a GraphInstance", value)
        checked_edges = edges(value.edges) if edges and value.edges is not None else value.edges
        return value._replace(nodes=nodes(value.nodes), edges=checked_edges)

    return check


def _require(holds: bool, name: str, expected: str, value: Any) -> None:
    if not holds:
        raise Invalid(f"{name} must be {expected}, not {value!r:.80}")


def _first(mask: Any) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(np.argmax(mask), np.shape(mask)))


def _place(name: str, index: tuple[int, ...]) -> str:
    return f"{name}{list(index)}" if index else name
