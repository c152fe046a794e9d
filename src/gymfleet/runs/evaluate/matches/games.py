"""Who has won a game, and which two games belong together."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from gymfleet.episodes.score import Score

Pair = tuple[str, str]


class Game(NamedTuple):
    """One episode of one seating. `players` and `returns` are in the order of the seats."""

    # The seating's name in the ledger.
    seating: str
    players: Pair
    score: Score
    returns: tuple[float, float]

    @classmethod
    def of(cls, seating: str, players: Pair, score: Score, teams: Iterable[Sequence[str]]) -> Self:
        """`teams` has each seat's agents. A seat gets their mean return, so that size is no advantage."""
        returns = ([score.returns[agent] for agent in team if agent in score.returns] for team in teams)
        first, second = (sum(own) / max(1, len(own)) for own in returns)
        return cls(seating, players, score, (first, second))

    @property
    def winner(self) -> str | None:
        first, second = self.returns
        if self.score.fault or math.isclose(first, second, rel_tol=1e-9, abs_tol=1e-12):
            return None
        return self.players[second > first]

    def points_of(self, policy: str) -> float:
        return 0.5 if self.winner is None else float(self.winner == policy)


class Leg(NamedTuple):
    """One seed in both seatings of a pair. The pair's first policy has the first seat in `home`."""

    home: Game
    away: Game

    @property
    def share(self) -> float:
        """The first policy's share of the two games' points."""
        return sum(game.points_of(self.home.players[0]) for game in self) / 2

    @property
    def has_faulted(self) -> bool:
        return any(game.score.fault for game in self)


def legs_by_pair(policies: Sequence[str], games: Mapping[Pair, Sequence[Game]]) -> dict[Pair, list[Leg]]:
    """The legs of each pair whose two seatings are both in `games`, which has only finished ones."""
    return {
        (a, b): list(map(Leg, games[a, b], games[b, a]))
        for a, b in itertools.combinations(policies, 2)
        if (a, b) in games and (b, a) in games
    }
