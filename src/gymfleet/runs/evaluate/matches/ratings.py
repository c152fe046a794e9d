"""Bradley-Terry ratings on Elo's scale, with intervals that take all games of a seed as one observation."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from gymfleet.runs.evaluate.statistics import ALPHA, Values

# On Elo's scale, a lead of 400 is odds of ten to one.
_ELO = 400 / math.log(10)
# Each policy gets this many imagined wins and as many losses, spread over its opponents. They keep a rating
# finite when the policy has won every game, and its interval open when all seeds went alike.
_IMAGINED = 1.0


class Shares(NamedTuple):
    """For each pair and seed: the two policies' positions, the first one's share of points, and the unit."""

    first: NDArray[np.intp]
    second: NDArray[np.intp]
    share: Values
    unit: NDArray[np.intp]


def rate(policies: int, played: Shares, alpha: float = ALPHA) -> tuple[Values, Values]:
    """Return each policy's rating, and half the width of its interval. The ratings average 0."""
    from scipy import optimize  # late, since it is slow to import

    # Every ordered pair has one imagined win of its first policy.
    winners, losers = np.nonzero(~np.eye(policies, dtype=bool))
    first, second = np.append(played.first, winners), np.append(played.second, losers)
    share = np.append(played.share, np.ones(len(winners)))
    weight = np.append(np.ones(len(played.share)), np.full(len(winners), _IMAGINED / (policies - 1)))
    units = int(played.unit.max()) + 1
    unit = np.append(played.unit, units + np.arange(len(winners)))

    def loss_and_slope(strengths: Values) -> tuple[float, Values]:
        lead = strengths[first] - strengths[second]
        excess = weight * (special.expit(lead) - share)
        slope = np.bincount(first, excess, policies) - np.bincount(second, excess, policies)
        return float(weight @ (np.logaddexp(0, lead) - share * lead)), np.asarray(slope, np.float64)

    strengths = optimize.minimize(loss_and_slope, np.zeros(policies), jac=True).x
    expected = special.expit(strengths[first] - strengths[second])
    information = np.zeros((policies, policies))
    np.add.at(information, (first, second), weight * expected * (1 - expected))
    information += information.T
    inverse = np.linalg.pinv(np.diag(information.sum(axis=1)) - information, 1e-10, hermitian=True)
    # The sandwich estimator: how far each unit's surprises have moved each rating.
    surprise, pulls = np.sqrt(weight) * (share - expected), np.zeros((unit.max() + 1, policies))
    np.add.at(pulls, (unit, first), surprise)
    np.add.at(pulls, (unit, second), -surprise)
    errors = np.sqrt(np.sum((pulls @ inverse) ** 2, axis=0))
    return _ELO * (strengths - strengths.mean()), _ELO * special.stdtrit(units, 1 - alpha / 2) * errors
