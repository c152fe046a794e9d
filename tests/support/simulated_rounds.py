"""Evaluations whose rounds are the real ones, and whose scores are made up beforehand."""

import functools
import json

from gymfleet.runs.evaluate.analysis import analyse
from gymfleet.runs.evaluate.gate import judge
from gymfleet.runs.evaluate.ledger import Ledger, PolicyRecord
from gymfleet.runs.evaluate.rounds import Rounds
from tests.support.jobs import CARTPOLE, make_job


class Evaluated:
    """Stands for one output folder. `scores` has all that each policy could play."""

    def __init__(self, scores, records={}):  # noqa: B006
        self._scores = {name: {score.key: score for score in own} for name, own in scores.items()}
        self.tasks = list(dict.fromkeys(score.task for score in next(iter(scores.values()))))
        self.ledger, self.turns, self.failed = Ledger(None), [], set()
        self._records = dict(records)

    def begin(self, episodes, watch_seconds=None, **fields):
        """Starts or resumes a run, and returns its `Rounds`."""
        spec = _spec(json.dumps([list(self._scores), self.tasks, fields | {"episodes": episodes}]))
        ledger, self._settings = (
            self.ledger,
            spec.evaluate.model_copy(update={"watch_seconds": watch_seconds}),
        )
        if ledger.record.episodes:
            ledger.note_look(self.tasks)
        ledger.record.episodes, ledger.record.stops_when_sure = episodes, "stop" in fields
        records = ledger.record.policies
        for name in self._scores:
            if name not in records:
                own = self._records.get(name, {}) | {"looked_at": ledger.looks_to_inherit(self.tasks)}
                records[name] = PolicyRecord(label=name, definition={}, **own)
            ledger.end_at(name, records[name].stopped_at, self.tasks)
        return Rounds(ledger, spec.env, self._settings, lambda name: name not in self.failed)

    def add(self, name, scores, **fields):
        """Has a further policy join the next run."""
        self._scores[name] = {score.key: score for score in scores}
        self._records[name] = fields

    def play(self, rounds):
        for chosen in rounds:
            for name, numbers in chosen.items():
                keys = [(task, n) for task in self.tasks for n in numbers]
                if lacking := [key for key in keys if key not in self.ledger.scores[name]]:
                    self.turns.append((name, numbers.stop))
                    self.ledger.scores[name] |= {key: self._scores[name][key] for key in lacking}

    def run(self, episodes, **fields):
        """Returns the episodes of each task that each policy has ended with."""
        self.play(self.begin(episodes, **fields).of(list(self._scores)))
        return self.counts

    @property
    def counts(self):
        return {name: len(self.ledger.numbers_of(name)) for name in self._scores}

    def results(self, **arguments):
        scores = {name: self.ledger.wanted(name, self.tasks) for name in self._scores}
        results = analyse(scores, looks=self.ledger.looks, **arguments)
        if self._settings.require:
            results.requirement = judge(results, scores, self._settings.require)
        return results


@functools.cache
def _spec(as_json):
    names, tasks, fields = json.loads(as_json)
    env = CARTPOLE | ({"tasks": [{"name": task} for task in tasks]} if tasks[0] else {})
    return make_job(env=env, evaluate={"policies": [{"name": name} for name in names], **fields}).spec
