"""An env's attributes and what its methods return, as data; and the changes that a trainer has made."""

from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from gymfleet.wire.spaces import describe_space, restore_space
from gymfleet.wire.values import WireError, copied, encode

METHOD, ERROR = "method", "error"
# The most that is kept for one name. A schedule that is set at every step would otherwise fill memory.
MAX_CALL_BYTES = 2**20


def pack_attribute(value: Any) -> list[Any]:
    """Packs a value as its kind and its content. Spaces, generators and specs have their own forms."""
    if isinstance(value, gymnasium.Space):
        return ["space", describe_space(value)]
    if isinstance(value, np.random.Generator):
        return ["generator", value.bit_generator.state]
    if isinstance(value, EnvSpec):
        try:
            return ["spec", value.to_json()]
        except (TypeError, ValueError) as error:
            raise WireError(f"this env's spec is not plain data: {error}") from None
    if callable(value):
        return [METHOD, None]
    return ["data", copied(value)]


def unpack_attribute(packed: list[Any]) -> Any:
    """The reverse of `pack_attribute`."""
    kind, content = packed
    if kind == "space":
        return restore_space(content)
    if kind == "generator":
        return restore_generator(content)
    return EnvSpec.from_json(content) if kind == "spec" else content


def restore_generator(state: dict[str, Any]) -> np.random.Generator:
    """A generator that goes on from that state."""
    kinds = {kind.__name__: kind for kind in np.random.BitGenerator.__subclasses__()}
    bits = kinds[state["bit_generator"]]()
    bits.state = state
    return np.random.Generator(bits)


class Changes:
    """The `set` and `call` requests that have changed an env, in order, to be repeated on a new env."""

    def __init__(self) -> None:
        self._in_order: OrderedDict[int, bytes] = OrderedDict()
        self._by_name: defaultdict[tuple[str, str], deque[int]] = defaultdict(deque)
        self._bytes: Counter[tuple[str, str]] = Counter()
        self._next = self._last_call = 0
        self.shortened: set[str] = set()
        """The methods and attributes whose earliest changes have been dropped."""

    def __bool__(self) -> bool:
        return bool(self._in_order)

    def add(self, verb: str, argument: list[Any]) -> None:
        """Adds a change. `argument` begins with the attribute's name."""
        key = verb, argument[0]
        self._next += 1
        numbers = self._by_name[key]
        if verb == "call":
            self._last_call = self._next
        elif numbers and numbers[-1] > self._last_call:  # no call can have used the value that it replaces
            self._bytes[key] -= len(self._in_order.pop(numbers.pop()))
        numbers.append(self._next)
        self._in_order[self._next] = entry = encode([verb, argument])
        self._bytes[key] += len(entry)
        while len(numbers) > 1 and self._bytes[key] > MAX_CALL_BYTES:
            self._bytes[key] -= len(self._in_order.pop(numbers.popleft()))
            self.shortened.add(argument[0])

    def encoded(self) -> list[bytes]:
        return list(self._in_order.values())
