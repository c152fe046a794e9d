"""The ledger of `fragments`. In a window, every env of one simulator takes the same number of steps."""

import math
from collections import deque
from dataclasses import dataclass

from gymfleet.episodes.seeds import EPISODE_LIMIT
from gymfleet.spec.faults import Fault


@dataclass(frozen=True)
class Piece:
    fragment: bytes
    steps: int
    fault: Fault | None
    episode: int
    ends: bool


class Windows:
    def __init__(self, steps: int, first_index: int) -> None:
        self.steps = steps
        self.next_out = first_index
        self.pieces: deque[Piece] = deque()
        # Steps that the present call asked for, and still owes. None is no end.
        self._total: int | None = 0
        self.owed: int | None = 0
        self.faults_in_a_row = 0
        """Faults since the last step."""

    @property
    def settled(self) -> bool:
        """Whether every step that was asked for has been delivered."""
        return self.owed == 0 and not self.pieces

    def begin_call(self, total: int | None) -> None:
        self._total = self.owed = total

    def next_window(self, envs: int, runners: int, steps_under_way: int) -> int:
        """The steps to ask of each env: no step while fragments wait, which is what holds a runner back."""
        if self.pieces:
            return 0
        if self.owed is None or self._total is None:
            return self.steps
        fair_share = math.ceil(self._total / (envs * runners))
        # Windows of one size, the same number for each runner, so that none is left working alone at the end.
        even = math.ceil(fair_share / math.ceil(fair_share / self.steps)) if fair_share else 0
        return max(0, min(even, math.ceil((self.owed - steps_under_way) / envs)))

    def indices(self, count: int) -> list[int]:
        indices = [index % EPISODE_LIMIT for index in range(self.next_out, self.next_out + count)]
        self.next_out = (self.next_out + len(indices)) % EPISODE_LIMIT
        return indices

    def deliver(self) -> Piece:
        piece = self.pieces.popleft()
        if self.owed is not None:
            self.owed = max(0, self.owed - piece.steps)
        return piece
