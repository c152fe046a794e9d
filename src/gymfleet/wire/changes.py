"""What a trainer has changed in an env, kept so that the env that takes its place can be changed alike."""

from __future__ import annotations

from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

from gymfleet.wire.values import encode

# For one method or attribute. A schedule that is set at every step would otherwise fill memory.
MAX_CALL_BYTES = 2**20


class Changes:
    """Each is a verb of `AccessAttribute`, `set` or `call`, and its argument."""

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
        """The argument begins with the attribute's name."""
        key, self._next = (verb, argument[0]), self._next + 1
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
