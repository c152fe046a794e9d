"""Chooses which episodes each policy plays next."""

from collections.abc import Iterator, Mapping, Sequence

from gymfleet.runs.evaluate.ledger import Ledger

Round = Mapping[str, range]
"""By policy, the numbers of the episodes of each task that it is to have once the round is over."""


class Rounds:
    """The rounds of one evaluation."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def of(self, names: Sequence[str]) -> Iterator[Round]:
        """Yield the rounds that bring these policies to their end."""
        yield {name: self._ledger.numbers_of(name) for name in names}
