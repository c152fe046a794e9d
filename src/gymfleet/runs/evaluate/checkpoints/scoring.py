"""Brings each checkpoint into the evaluation once it is whole, and has the best play new episodes."""

import contextlib
import hashlib
import json
import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from gymfleet.errors import FleetError, UsageError
from gymfleet.leasing.workers import Workers
from gymfleet.policies.checkpoints.fetching import with_digests
from gymfleet.policies.checkpoints.pattern import Checkpoint
from gymfleet.policies.packing import PackedPolicy, with_checkpoint
from gymfleet.process.signals import checkpoint as heed_signals
from gymfleet.runs.evaluate.checkpoints.curves import new_episodes, note_failures, replay_of
from gymfleet.runs.evaluate.checkpoints.watch import QUIET_SECONDS, Watch
from gymfleet.runs.evaluate.ledger import WEIGHTS, CheckpointRecord
from gymfleet.runs.evaluate.results import Results
from gymfleet.runs.evaluate.rounds import Round, Rounds
from gymfleet.runs.evaluate.scorekeeper import Scorekeeper
from gymfleet.storage.store import Unreachable, explained

if TYPE_CHECKING:
    from gymfleet.runs.evaluate.work import Evaluation

log = logging.getLogger("gymfleet")
_PAUSE_SECONDS, _PROBLEMS_SHOWN = 0.1, 3
# Looking and writing the results each take at most about a twentieth of the time.
_LOOK_SECONDS, _LONGEST_LOOK_SECONDS, _TIMES_AS_LONG = 0.5, 30, 20
# Without a watch, a shorter run writes its results only at the end.
_FIRST_RESULTS_SECONDS = 60
_SECONDS_BETWEEN_TROUBLES = 30


class Checkpoints:
    """Chooses the rounds of an evaluation that has `checkpoints`."""

    def __init__(self, work: "Evaluation", keeper: Scorekeeper, rounds: Rounds) -> None:
        """Takes the first look. Raises UsageError for a pattern that cannot work."""
        assert work.job.spec.evaluate
        self._work, self._keeper, self._ledger, self._rounds = work, keeper, keeper.ledger, rounds
        self._settings, self._seconds = work.job.spec.evaluate, work.job.spec.evaluate.watch_seconds
        self._watches: dict[str, Watch] = {}
        # The policies that have joined and have yet to play.
        self._queue = list(work.progress)
        self._look_at = 0.0
        self._publish_at = 0.0 if self._seconds else time.monotonic() + _FIRST_RESULTS_SECONDS
        self._is_published = True
        self._troubles_told: set[str] = set()
        self._tell_at = 0.0
        for entry, policy in work.policies.items():
            if policy.checkpoints:
                self._begin_watch(entry)
        if self._seconds:
            self._queue = list(filter(work.has_episodes_left, self._queue))
            work.is_waiting = not self._queue
        self._began_at = self._looked_at = self._played_at = time.monotonic()

    def rounds(self) -> Iterator[Round]:
        """Yield the rounds of all policies. An empty one, with the work's `is_waiting`, is a wait."""
        if self._seconds:
            yield from self._rounds_of_a_watch()
        else:
            self._await_quiet()
            while self._join_newest(is_last_look=True):
                heed_signals()
            for watch in self._watches.values():
                watch.left_out |= {it.step: f"{it.label} is still being written" for it in watch.unsettled}
            yield from self._rounds.of(sorted(self._queue, key=self._step_of))
        yield from self._replay_best()

    def tend(self) -> None:
        """Looks while a policy plays, so that a checkpoint is known to be whole when its turn comes."""
        if self._seconds:
            self._look_if_due()

    def publish_if_due(self) -> None:
        """Follows a policy's turn. Writes the results unless that was done just now."""
        self._is_published = False
        if time.monotonic() >= self._publish_at:
            self._publish()

    def wait(self) -> None:
        """Waits a moment, and ends the work's waiting if there is something to do."""
        time.sleep(_PAUSE_SECONDS)
        if not self._look_if_due():
            return
        watches, is_over = list(self._watches.values()), self._is_over()
        has_any = (
            self._work.progress or any(self._ledger.scores.values()) or any(it.pending for it in watches)
        )
        if is_over and not has_any:  # no worker need start for that
            raise FleetError(f"no checkpoint has come: {watches[0].trouble}")
        self._work.is_waiting = not (is_over or any(it.newest_whole(is_last_look=False) for it in watches))

    def add_to(self, results: Results) -> None:
        """Say which matches have no score, and why."""
        for entry, watch in self._watches.items():
            note_failures(results, entry, watch.left_out)
            results.warnings += watch.problems[:_PROBLEMS_SHOWN]

    def why_broken(self, results: Results) -> str | None:
        """An entry fails the run only if none of its checkpoints has a score."""
        for entry, watch in self._watches.items():
            if not results.curves[entry].steps:
                causes = [*results.curves[entry].failed.values(), *watch.problems, watch.why_none]
                return f"no checkpoint of {entry} has a score: {causes[0]}"
        return None

    def _begin_watch(self, entry: str) -> None:
        policy, stored = self._work.policies[entry], self._stored(entry)
        assert policy.checkpoints
        for name in stored.values():
            weights = self._ledger.record.policies[name].definition.get(WEIGHTS)
            self._ledger.require_same_policy(name, policy.definition | {WEIGHTS: weights})
        records = {step: self._record_of(name) for step, name in stored.items()}
        watch = Watch(policy.checkpoints, {step: it.name for step, it in records.items() if it})
        self._watches[entry] = watch
        with explained(policy.checkpoints.store, UsageError, "read"):
            watch.look()
        if not stored and watch.problems:
            raise UsageError(f"the checkpoints of {entry}: {watch.problems[0]}")
        if not (stored or watch.present or self._seconds):
            raise UsageError(f"{entry} has no checkpoints: {watch.why_none}")
        for step, found in watch.present.items():
            if (record := records.get(step)) and record.stamp == _digest(found.stamps):
                watch.take(found)
                digests = {name: it for name, it in record.digests.items() if name in found.stamps}
                self._queue.append(self._join(entry, replace(found, digests=digests)))

    def _rounds_of_a_watch(self) -> Iterator[Round]:
        while True:
            self._look_if_due()
            is_over = self._is_over()
            while len(self._queue) < self._settings.parallel_policies and self._join_newest(is_over):
                self._queue = list(filter(self._work.has_episodes_left, self._queue))
            if self._queue:
                count = self._settings.parallel_policies
                self._queue.sort(key=self._step_of)
                names, self._queue = self._queue[-count:], self._queue[:-count]
                yield from self._rounds.of(names)
                for name in names:
                    if error := self._work.progress[name].error:
                        log.warning("%s has no score: %s", name, error.headline)
                # The best may be gone by the end of the watch.
                if any(watch.has_lost_any for watch in self._watches.values()):
                    yield from self._replay_best()
                self._look_at, self._played_at = 0, time.monotonic()
            elif is_over:
                return
            elif self._is_about_to_settle():  # the runners stay for it
                heed_signals()
                time.sleep(_PAUSE_SECONDS)
            else:
                self._publish()
                self._work.is_waiting = True
                yield {}

    def _is_about_to_settle(self) -> bool:
        is_soon = time.monotonic() < self._played_at + 2 * QUIET_SECONDS
        return is_soon and any(watch.unsettled for watch in self._watches.values())

    def _is_over(self) -> bool:
        """Whether the watch has ended. A checkpoint that has come just before still gets time to settle."""
        assert self._seconds
        if any(watch.unsettled for watch in self._watches.values()):
            return False
        changed_at = max(watch.changed_at for watch in self._watches.values())
        return self._looked_at >= changed_at + self._seconds

    def _await_quiet(self) -> None:
        """Without a watch, a second look shows which checkpoints a trainer is writing just now."""
        if not any(watch.pending for watch in self._watches.values()):
            return
        time.sleep(max(0, self._began_at + QUIET_SECONDS - time.monotonic()))
        for watch in self._watches.values():
            with explained(watch.pattern.store, FleetError, "read"):
                watch.look()

    def _look_if_due(self) -> bool:
        started = time.monotonic()
        if started < self._look_at:
            return False
        try:
            for watch in self._watches.values():
                with contextlib.suppress(FileNotFoundError):
                    watch.look()
            self._looked_at = started
        except Unreachable as error:  # an outage must not end the watch
            log.warning("gymfleet cannot look for checkpoints, and will try again: %s", error)
        except OSError as error:
            raise FleetError(f"cannot look for checkpoints: {error}") from None
        pause = min(_TIMES_AS_LONG * (time.monotonic() - started), _LONGEST_LOOK_SECONDS)
        self._look_at = time.monotonic() + max(_LOOK_SECONDS, pause)
        self._tell_troubles()
        return True

    def _tell_troubles(self) -> None:
        """A mistake in a pattern must show now, and not when the watch ends, hours later."""
        troubles = {f"{entry}: {it.trouble}" for entry, it in self._watches.items() if it.trouble}
        if troubles - self._troubles_told and time.monotonic() >= self._tell_at:
            for trouble in sorted(troubles - self._troubles_told):
                log.warning("the checkpoints of %s", trouble)
            self._troubles_told, self._tell_at = troubles, time.monotonic() + _SECONDS_BETWEEN_TROUBLES

    def _join_newest(self, is_last_look: bool) -> bool:
        """Queue the newest whole checkpoint of each entry, and return whether there was any."""
        has_found = False
        for entry, watch in self._watches.items():
            if found := watch.newest_whole(is_last_look):
                has_found = True
                if whole := with_digests(found):
                    watch.take(found)
                    self._queue.append(self._join(entry, whole))
                else:  # it has changed since the look
                    with explained(watch.pattern.store, FleetError, "read"):
                        watch.look()
        return has_found

    def _join(self, entry: str, checkpoint: Checkpoint) -> str:
        """Make a policy of the checkpoint, and return its name. Scores of other weights are dropped."""
        name = f"{entry}@{checkpoint.step}"
        digests, earlier = dict(checkpoint.digests), self._record_of(name)
        # A trainer may delete a part of an old checkpoint, such as the optimiser's state.
        if earlier and digests.items() <= earlier.digests.items():
            digests = earlier.digests
        elif earlier:
            self._keeper.forget(_digest(entry, earlier.digests), checkpoint.label)
        origin = self._work.policies[entry]

        def pack(workers: Workers) -> PackedPolicy:
            sends = not (workers.local or origin.options.in_manifest)
            return with_checkpoint(origin.pack(workers), checkpoint, sends)

        definition = origin.definition | {WEIGHTS: _digest(entry, digests)}
        policy = replace(origin, label=checkpoint.label, definition=definition, pack=pack, checkpoints=None)
        record = CheckpointRecord(
            of=entry,
            step=checkpoint.step,
            name=checkpoint.name,
            digests=digests,
            stamp=_digest(checkpoint.stamps),
        )
        self._work.add_policy(name, policy, entry)
        self._work.join(name, checkpoint=record, label=checkpoint.label)
        return name

    def _replay_best(self) -> Iterator[Round]:
        """The best of many is flattered by the episodes that chose it, so it plays others."""
        numbers, _ = new_episodes(self._work.job)
        curves, records, names = self._work.results().curves, self._ledger.record.policies, []
        for entry, watch in self._watches.items():
            curve = curves.get(entry)
            best = curve.best if curve and curve.best_step in watch.present else None
            if numbers and best and best in self._work.policies:
                name, record = replay_of(best), self._record_of(best)
                assert record
                # A replay that has failed is not tried again for each later checkpoint.
                if not (name in self._work.policies and records[name].definition == records[best].definition):
                    self._work.add_policy(name, self._work.policies[best], entry)
                    replay = record.model_copy(update={"is_replay": True, "digests": {}})
                    # It plays as many as the best has, unless a gate or variations may need more.
                    needs_all = self._settings.require or self._settings.vary
                    own = numbers if needs_all else numbers[: len(self._ledger.numbers_of(best))]
                    self._work.join(name, checkpoint=replay, numbers=(own.start, own.stop))
                    names.append(name)
        if names:
            yield from self._rounds.of(names)

    def _publish(self) -> None:
        started = time.monotonic()
        if not self._is_published:
            self._work.publish()
        self._is_published = True
        self._publish_at = time.monotonic() + _TIMES_AS_LONG * (time.monotonic() - started)

    def _stored(self, entry: str) -> dict[int, str]:
        """By step, the names of the entry's checkpoints that have scores."""
        records = self._ledger.record.policies
        return {
            it.step: name
            for name in records
            if (it := records[name].checkpoint) and it.of == entry and not it.is_replay
            if self._ledger.scores[name]
        }

    def _record_of(self, name: str) -> CheckpointRecord | None:
        record = self._ledger.record.policies.get(name)
        return record.checkpoint if record else None

    def _step_of(self, name: str) -> tuple[int, int]:
        """Sorts policies entry by entry, and then by step."""
        record = self._record_of(name)
        return self._settings.names.index(record.of if record else name), record.step if record else 0


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
