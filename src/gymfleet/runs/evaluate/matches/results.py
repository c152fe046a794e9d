"""What the results of an evaluation with `seats` have besides the usual."""

from pydantic import BaseModel, Field

from gymfleet.runs.evaluate.results import Results
from gymfleet.spec.status import Interval


class Games(BaseModel):
    """How one policy's games have ended."""

    wins: int = 0
    draws: int = 0
    losses: int = 0

    @property
    def games(self) -> int:
        return self.wins + self.draws + self.losses


class Match(Games):
    """The games of `a` against `b`, as `a` sees them. Only seeds that ended in both seatings count."""

    a: str
    b: str
    # By the seat that `a` had.
    by_seat: dict[str, Games]
    # The share of points, with half a point for a draw. Its interval has the level of Holm's correction.
    score: float
    score_ci95: Interval | None = None
    p_value: float
    p_adjusted: float = 1
    test: str
    # The seeds that are left out, because a game faulted on every try.
    faulted: int = 0
    better: str | None = None
    verdict: str = ""


class Rating(Games):
    """One policy's strength on Elo's scale, on which the rated policies average 0."""

    rating: float
    ci95: Interval


class MatchResults(Results):
    """`ratings` has the highest first. In `policies`, a return is that of the policy's own seat."""

    matches: list[Match] = Field(default_factory=list)
    ratings: dict[str, Rating] = Field(default_factory=dict)

    def match_of(self, one: str, other: str) -> Match | None:
        return next((it for it in self.matches if {it.a, it.b} == {one, other}), None)
