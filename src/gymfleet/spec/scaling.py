"""`spec.autoscaling` and `spec.update`"""

import math
from decimal import Decimal

from pydantic import Field

from gymfleet.spec.base import MAX_INT32, Model, Rule
from gymfleet.spec.health import CountOrPercentage

MAX_REPLICAS = 10_000
# The API server checks the rule against the default, `{}`, before it fills that in.
_IS_ZERO = "has(self.{0}) && string(self.{0}).matches('^[0.]+%?$')"


class Autoscaling(Model):
    """How the number of workers follows demand."""

    max_replicas: int = Field(ge=1, le=MAX_REPLICAS)
    """The most workers that demand can bring. `replicas` is then the least."""
    idle_seconds: int = Field(60, ge=5, le=MAX_INT32)
    """A worker goes once it has had no Ray work, and no request has had to wait, for this long."""


class Update(Model):
    """How workers are replaced after a change."""

    max_surge: CountOrPercentage = "25%"
    """Extra workers during an update: a count, or a percentage of those wanted, rounded up."""
    max_unavailable: CountOrPercentage = 0
    """Workers that may be missing during an update: a count, or a percentage, rounded down."""

    rules = (
        Rule(
            "maxSurge and maxUnavailable cannot both be 0, or no worker could ever be replaced",
            f"!({_IS_ZERO.format('maxSurge')} && {_IS_ZERO.format('maxUnavailable')})",
            lambda update: bool(_share(update.max_surge, 1) or _share(update.max_unavailable, 1)),
        ),
    )

    def pace(self, wanted: int) -> tuple[int, int]:
        """How many workers may be extra, and how many missing. At least one of them is above 0."""
        surge = math.ceil(_share(self.max_surge, wanted))
        return surge, max(int(_share(self.max_unavailable, wanted)), 0 if surge else 1)


def _share(limit: int | str, total: int) -> Decimal:
    return Decimal(limit) if isinstance(limit, int) else Decimal(limit.removesuffix("%")) * total / 100
