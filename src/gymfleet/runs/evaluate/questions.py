"""For `stop: whenSure`: which of an evaluation's questions more episodes could still answer otherwise."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from gymfleet.runs.evaluate.analysis import analyse, grouped, judged_tasks, with_failures
from gymfleet.runs.evaluate.checkpoints.best import best_of
from gymfleet.runs.evaluate.comparing import compare
from gymfleet.runs.evaluate.gate import is_settled
from gymfleet.runs.evaluate.ledger import Ledger
from gymfleet.runs.evaluate.looks import RESERVE, Looks, shows_enough
from gymfleet.runs.evaluate.statistics import ALPHA
from gymfleet.runs.evaluate.variations.comparing import without_starts
from gymfleet.spec.env import Env
from gymfleet.spec.evaluate import Evaluate

Question = tuple[tuple[str, ...], bool]
"""The policies that a question is about, and whether its answer is sure."""


class Standings:
    """The policies as they stand after `counts` episodes of each task. Later scores are passed over."""

    def __init__(
        self, ledger: Ledger, env: Env, settings: Evaluate, counts: Mapping[str, int], looks: Looks
    ) -> None:
        self._records, self._settings = ledger.record.policies, settings
        self._counts, self._looks = counts, looks
        scores = {name: ledger.wanted(name, env.task_keys, count) for name, count in counts.items()}
        self._scores, _ = with_failures(scores, env.success_keys)
        self._judged = judged_tasks(self._scores)
        self._by_task = {name: grouped(own) for name, own in self._scores.items()}
        # By entry of `policies`: its checkpoints or else itself, the best of those, and that one's replay.
        self._entries: defaultdict[str, list[str]] = defaultdict(list)
        self._replays: dict[str, str] = {}
        for name in counts:
            checkpoint = self._records[name].checkpoint
            if checkpoint and checkpoint.is_replay:
                self._replays[checkpoint.of] = name
            elif not self._records[name].variation:
                self._entries[checkpoint.of if checkpoint else name].append(name)
        self._best = {entry: self._best_of(own) for entry, own in self._entries.items()}

    def must_play_on(self, playing: Collection[str]) -> set[str]:
        """Those of `playing` that an open question waits for, and those that no question could stop."""
        with np.errstate(all="ignore"):  # finite rewards can add up to an infinity
            questions = list(self._of_rivals())
            # A later question cannot stop the rival that it is held against, which has played before it.
            later = [*self._of_variations(), *self._of_gate(self._replays)]
        asked_about = {name for names, _ in questions for name in names} | {names[0] for names, _ in later}
        waited_for = set(playing) - asked_about
        for names, is_sure in questions + later:
            own = [] if is_sure else [name for name in names if name in playing]
            fewest = min((self._counts[name] for name in own), default=0)
            waited_for.update(name for name in own if self._counts[name] == fewest)
        return waited_for

    def _of_rivals(self) -> Iterator[Question]:
        """Each checkpoint against its entry's best, the gate, and each pair of the rest."""
        pairs = math.comb(sum(map(len, self._entries.values())), 2)
        is_watching = bool(self._settings.watch_seconds)
        for entry, best in self._best.items():
            for name in (name for name in self._entries[entry] if name != best):
                yield (name,) if is_watching else (name, best), self._better(name, best, pairs) == best
        if is_watching:  # checkpoints that are yet to come need a rival that has every episode
            return
        gates = list(self._of_gate(self._best))
        yield from gates
        for a, b in itertools.combinations(self._best.values(), 2):
            if not any({a, b} == set(names) for names, _ in gates):
                yield (a, b), self._better(a, b, pairs) is not None

    def _of_gate(self, judged_by: Mapping[str, str]) -> Iterator[Question]:
        """The gate, if its policies are here. `judged_by` has the policy that stands for an entry."""
        if not (require := self._settings.require):
            return
        name = judged_by.get(require.policy or self._settings.names[0])
        other = self._best.get(require.not_worse_than or "")
        if name and bool(other) == bool(require.not_worse_than):
            scores = {it: self._scores[it] for it in (name, other) if it}
            require = require.model_copy(update={"policy": name, "not_worse_than": other})
            yield tuple(scores), is_settled(analyse(scores, looks=self._looks), scores, require)

    def _of_variations(self) -> Iterator[Question]:
        family = sum(bool(record.variation) for record in self._records.values())
        for name in self._counts:
            if (variation := self._records[name].variation) and variation.against in self._counts:
                pair = name, variation.against
                yield pair, self._better(*pair, family) is not None

    def _best_of(self, names: list[str]) -> str:
        steps = {name: it.step for name in names if (it := self._records[name].checkpoint)}
        in_order = sorted(names, key=lambda name: steps.get(name, 0))
        return best_of({name: self._scores[name] for name in in_order}, self._judged)

    def _better(self, a: str, b: str, family: int) -> str | None:
        """The one that is surely better. Holm's correction will agree, whatever the other pairs come to."""
        pair = {name: self._by_task[name] for name in (a, b)}
        if self._records[a].variation:
            pair = {name: grouped(without_starts(self._scores[name])) for name in pair}
        if not (tested := compare(a, b, pair, self._judged, self._looks)):
            return None
        it = tested.comparison
        if it.p_value * family < ALPHA - RESERVE and shows_enough(
            it.episodes, it.success_difference is not None
        ):
            return a if it.difference > 0 else b
        return None
