"""Chooses which episodes each policy plays next."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from gymfleet.runs.evaluate.ledger import Ledger
from gymfleet.runs.evaluate.looks import Look
from gymfleet.runs.evaluate.questions import Standings
from gymfleet.spec.env import Env
from gymfleet.spec.evaluate import Evaluate

Round = Mapping[str, range]
"""By policy, the numbers of the episodes of each task that it is to have once the round is over."""


@dataclass(frozen=True)
class Rounds:
    """The rounds of one evaluation."""

    ledger: Ledger
    env: Env
    settings: Evaluate
    # Whether the run has a policy, and it has not failed.
    can_play: Callable[[str], bool]

    def of(self, names: Sequence[str]) -> Iterator[Round]:
        """Yield the rounds that bring these policies to their end. Earlier ones may have to play on."""
        if self.settings.stop:
            yield from self._until_sure(names)
        else:
            yield {name: self.ledger.numbers_of(name) for name in names}

    def _until_sure(self, names: Sequence[str]) -> Iterator[Round]:
        """Go through the looks from the first, whatever is stored, so that all runs stop at the same one."""
        ledger, tasks = self.ledger, self.env.task_keys
        earlier = self._earlier_rivals(names)
        playing = [*filter(self._may_play_on, earlier), *names]
        alphas = {name: ledger.alphas_of(name, tasks) for name in playing}
        counts = {name: len(ledger.numbers_of(name)) for name in earlier}
        looks, wanting, is_reversed = ledger.looks, playing, False
        counts |= dict.fromkeys(playing, 0)
        while wanting:
            for name in wanting:
                counts[name] = min(count for count in alphas[name] if count > counts[name])
                looks[name] = Look(alphas[name][counts[name]])
            scored = {name: len(ledger.wanted(name, tasks, counts[name])) for name in wanting}
            if lacking := [name for name in wanting if scored[name] < counts[name] * len(tasks)]:
                for name in playing:
                    ledger.end_at(name, None if name in wanting else counts[name], tasks)
                # The policy that has ended one round begins the next, so its pods are still there.
                in_order = lacking[::-1] if is_reversed else lacking
                yield {name: ledger.numbers_of(name, counts[name]) for name in in_order}
                is_reversed = not is_reversed
            for name in [name for name in playing if not self.can_play(name)]:
                playing.remove(name)
                del counts[name]
            unsure = Standings(ledger, self.env, self.settings, counts, looks).must_play_on(playing)
            wanting = [name for name in playing if name in unsure and counts[name] < max(alphas[name])]
        for name in playing:
            ledger.end_at(name, counts[name], tasks)
        yield {name: ledger.numbers_of(name) for name in playing}

    def _earlier_rivals(self, names: Sequence[str]) -> list[str]:
        """The complete policies that the results will hold these against."""
        return [
            name
            for name, record in self.ledger.record.policies.items()
            if name not in names and not (record.numbers or record.variation)
            if self.ledger.is_complete(name, self.env.task_keys)
        ]

    def _may_play_on(self, name: str) -> bool:
        """A watch never goes back to a checkpoint, which the trainer may have deleted."""
        return self.can_play(name) and not self.settings.watch_seconds
