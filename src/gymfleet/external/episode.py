"""One open episode. Nothing in it is shared with another."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any

from gymfleet.wire.values import encode

# What a step takes besides its data.
_OVERHEAD_BYTES = 100


@dataclass
class _Step:
    observation: Any
    action: Any
    # None for an action that the client chose.
    policy_version: int | None
    extras: dict[str, Any]
    reward: float
    info: dict[str, Any]


@dataclass(eq=False)
class OpenEpisode:
    number: int
    training: bool
    # Its calls take turns.
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    used_at: float = field(default_factory=time.monotonic)
    steps: int = 0
    size: int = 0
    state: Any = None
    # By idempotency key: a digest of the call, and its answer.
    answers: dict[str, tuple[bytes, dict[str, Any]]] = field(default_factory=dict)
    # Before the first action, it gathers what is logged for that one.
    latest: _Step = field(default_factory=lambda: _Step(None, None, None, {}, 0.0, {}))
    _earlier: list[bytes] = field(default_factory=list)

    def add_step(self, observation: Any, action: Any, version: int | None, extras: dict[str, Any]) -> None:
        reward, info = (0.0, {}) if self.steps else (self.latest.reward, self.latest.info)
        self._put_away()
        self.latest = _Step(observation, action, version, extras, reward, info)
        self.steps += 1

    def finish(self) -> list[bytes]:
        """Each step's fields, encoded as a list."""
        self._put_away()
        return self._earlier

    def _put_away(self) -> None:
        if self.training and self.steps:
            self._earlier.append(encode(list(vars(self.latest).values())))
            self.size += len(self._earlier[-1]) + _OVERHEAD_BYTES
