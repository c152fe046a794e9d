"""A dataset as its driver keeps it: it gives finished episodes their indices, and commits them.

Workers write the steps, under names that no other try has. Such a file belongs to the dataset only once the
ledger names it, so one from a worker that was given up for lost is never read.
"""

import contextlib
import json
import math
import re
import time
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from typing import Any

import gymfleet
from gymfleet.errors import FleetError, UsageError
from gymfleet.runs.datasets.entries import DatasetLedger, Entry, WaitingFiles
from gymfleet.runs.datasets.episodes_csv import TABLE_FILE, Table, return_column
from gymfleet.runs.datasets.formats import CameraClip, Encoder, files_class, stored_class
from gymfleet.runs.datasets.selection import Selection
from gymfleet.runs.datasets.stored import FORMAT_VERSION, StoredDataset
from gymfleet.runs.datasets.tally import Tally
from gymfleet.runs.folder import Folder, video_name
from gymfleet.runs.provenance import Provenance
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import DATA_FOLDER, VIDEOS_FOLDER
from gymfleet.storage.store import DRAFT_SUFFIX, explained
from gymfleet.wire.messages import Description

# Commits come after a twentieth of the run so far, within these limits, so that a long run makes few files.
_SHORTEST_SECONDS, _LONGEST_SECONDS, SHARE_OF_RUN = 2.0, 60.0, 0.05
# Costly ones come after so many times their own CPU time, but at most after that share of the run.
_TIMES_A_COMMIT, _LARGEST_SHARE = 1000, 0.25
# Payloads and videos in memory are committed once they reach this size.
_BATCH_BYTES = 32 * 2**20
_BATCH_STEPS = 100_000
_DRAFT = re.compile(rf"(.*/)?\.[0-9a-f]{{8}}{DRAFT_SUFFIX}")


class Dataset:
    """The dataset in a run's folder, with what earlier runs have left there. Its tally is stored with it.

    After an error it writes nothing more; make a new one to see what the folder has.
    """

    def __init__(
        self,
        folder: Folder,
        job: RolloutJob,
        selection: Selection,
        policy: str,
        provenance: Provenance | None = None,
    ) -> None:
        """`policy` names what plays the episodes. Each commit also saves `provenance`."""
        self._folder, self._job, self._policy, self._provenance = folder, job, policy, provenance
        self._data, self.selection, self.tally = folder.store.inside(DATA_FOLDER), selection, Tally()
        self._files = files_class(job.spec.results.format)(folder.store, job)
        self._about: dict[str, Any] = {}
        self._stored: StoredDataset | None = None
        self._description: Description | None = None
        self._table: Table | None = None
        self._table_rows = 0
        # Since the last commit: those that were decided, those that must wait, and the bytes that they hold.
        self._decided: list[Entry] = []
        self._unsaved: dict[int, Entry] = {}
        self._held_bytes = 0
        self._received: list[str] = []
        self._began, self._committed_at, self._is_open = time.monotonic(), -math.inf, False
        self._commit_cost, self.is_broken = 0.0, False
        with explained(folder, UsageError, "resume"):
            self._ledger, self._waiting = DatasetLedger(self._data), WaitingFiles(self._data)
            if folder.has_dataset:
                if job.spec.results.format == "minari":
                    self._files = stored_class(folder.store)(folder.store, job)
                self._resume(StoredDataset(self._files))
        if provenance and self._about:
            provenance.assume_if_unknown(self._about)

    def begin(self, description: Description) -> Encoder:
        """Raises UsageError if episodes of this env cannot go into it."""
        self._description = description
        if not self._about:  # only the workers know whether the env has several agents
            self._files = files_class(self._job.spec.results.format, description)(
                self._folder.store, self._job
            )
        return self._files.encoder(description, self.tally.warn)

    def store_file(self, name: str, size: int, pieces: Iterable[bytes]) -> None:
        """Store a file that a worker has made, and could not store itself."""
        if not self._about:
            with self._changing():
                self._open()
        self._folder.claim()
        with explained(self._folder, FleetError):
            self._data.require_room(size)
            with self._data.writing(name) as file:
                file.writelines(pieces)
        if not self._is_open:
            self._received.append(name)

    def add(self, entry: Entry) -> None:
        """Add an entry whose files have been stored. The next commit makes it safe."""
        if not self.selection.needs(entry.attempt):
            return
        was_broken, self.is_broken = self.is_broken, True  # Ctrl-C may come at any line
        self._unsaved[entry.attempt] = entry
        self._held_bytes += len(entry.payload) + len(entry.video)
        self._arrive(entry.light())
        self.is_broken = was_broken

    def commit_if_due(self, pause: float = 0) -> None:
        """`pause` is the least time between two commits, besides the dataset's own."""
        if not self._unsaved:
            return
        now = time.monotonic()
        run = now - self._began
        pause = max(pause, run * SHARE_OF_RUN, min(self._commit_cost * _TIMES_A_COMMIT, run * _LARGEST_SHARE))
        pause = min(max(pause, _SHORTEST_SECONDS), _LONGEST_SECONDS)
        if now >= self._committed_at + pause or self._held_bytes >= _BATCH_BYTES:
            self.commit()

    def commit(self) -> None:
        """Readers go by the counts, so those come last."""
        cpu = time.thread_time()
        with self._changing():
            self._open()
            if self._provenance:
                self._provenance.save()
            for batch in self._batches():
                self._write(batch)
            # One that was cut short runs again after a restart, since what broke it may have been mended.
            self._waiting.save([entry for entry in self._unsaved.values() if not entry.score.fault])
            self._about["tally"] = self.tally.model_dump()
            self._folder.claim()
            self._files.show(self._about, self.selection.count, self.tally.steps)
            self._write_table()
            self._waiting.delete_spent()
            self._unsaved = {attempt: it for attempt, it in self._unsaved.items() if it.score.fault}
            self._decided, self._held_bytes = [], 0
        self._committed_at, self._commit_cost = time.monotonic(), time.thread_time() - cpu

    def finish(self) -> None:
        """Once workers have stopped: commits, and deletes the files that did not enter the dataset."""
        if not (self._about or self._unsaved):
            return
        self.commit()
        with self._changing():
            if self.selection.finished and not self.selection.lacking:
                self._waiting.forget(list(self.selection.waiting))
                self._waiting.delete_spent()
                self.selection.waiting.clear()
            used = {name for it in self.selection.waiting.values() if not it.score.fault for name in it.files}
            used.update(name for entry in self._ledger.entries() for name in entry.files)
            ours = filter(self._files.WORKERS_FILES.fullmatch, self._data.sizes(self._files.WORKERS_FOLDER))
            self._folder.claim()
            self._data.delete([name for name in ours if name not in used])
            self._folder.store.delete(list(filter(_DRAFT.fullmatch, self._folder.store.sizes())))
            self._files.finish()

    def take_back(self) -> None:
        """Delete the files that a refused resume has stored, to leave the folder as it was."""
        with contextlib.suppress(OSError):
            self._data.delete(self._received)

    def episodes(self) -> Iterator[Entry]:
        """The committed episodes, in order."""
        return (entry for entry in self._attempts() if entry.position is not None)

    def cameras_of(self, episodes: int) -> Iterable[list[CameraClip]]:
        return self._files.cameras_of(episodes)

    def _attempts(self) -> Iterator[Entry]:
        """The committed attempts, without lost episodes."""
        return (entry for entry in self._ledger.entries() if entry.attempt not in self.selection.lost)

    def _resume(self, stored: StoredDataset) -> None:
        selection, self._stored, self._about = self.selection, stored, stored.about
        self.tally = stored.tally.without_episodes()
        self._files.require_unchanged(entry for entry in stored.entries() if entry.position is not None)
        for entry in stored.entries():
            selection.replay(entry)
            lost = None if entry.position is None else stored.lost_file(entry)
            if not lost:
                self.tally.add_entry(entry, selection.only_successes)
            elif self._files.can_replace and not selection.only_successes:
                assert entry.position is not None
                selection.lost[entry.attempt] = entry.position
            else:
                raise UsageError(
                    f"cannot resume {self._folder}: {DATA_FOLDER}/{lost} is missing or damaged, and the "
                    "episodes after it would move; restore it, or choose a new folder"
                )
        for entry in list(self._waiting.read()):
            if selection.needs(entry.attempt) and not stored.lost_file(entry):
                self._arrive(entry)
            else:
                self._waiting.forget([entry.attempt])
        self.tally.videos = len(self._folder.store.entries(VIDEOS_FOLDER))

    def _arrive(self, entry: Entry) -> None:
        for decided in self.selection.arrive(entry):
            self.tally.count(decided, self.selection.only_successes)
            self._decided.append(decided)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        """Whatever interrupts it leaves `is_broken` set, so that nothing unwritten is counted."""
        if self.is_broken:
            raise FleetError(f"writing to {self._folder} was broken off")
        self.is_broken = True
        self._folder.claim()
        with explained(self._folder, FleetError):
            yield
        self.is_broken = False

    def _open(self) -> None:
        if self._is_open:
            return
        description = self._description
        if self._stored:
            if not self._stored.has_ledger:
                self._ledger.start_anew(self._stored.entries())
            self._about["format"] = FORMAT_VERSION
            self._files.reopen(entry for entry in self._ledger.entries() if entry.position is not None)
            if self._files.flaw:
                self.tally.warn(self._files.flaw)
            if description and self._unsaved:
                first = min((e.position for e in self._decided if e.position is not None), default=None)
                then = {"versions": _versions(), "source_hash": description.source_hash}
                self._about["resumed"].append(
                    {"episode": self.selection.count if first is None else first, **then}
                )
        else:
            assert description
            self._about = self._new_about(description)
            self._files.create(self._about, description, self._policy)
            self._folder.has_dataset = True
        self._is_open, self._stored = True, None
        self._folder.open_to_workers()

    def _batches(self) -> Iterator[list[Entry]]:
        """The decided entries with their payloads, so few at a time that they fit in memory."""
        batch, steps = list[Entry](), 0
        for entry in self._decided:
            fresh = self._unsaved.pop(entry.attempt, None)
            batch.append(fresh._replace(position=entry.position) if fresh else entry)
            steps += entry.score.length
            if steps >= _BATCH_STEPS or entry is self._decided[-1]:
                yield self._waiting.whole(batch)
                batch, steps = [], 0

    def _write(self, batch: list[Entry]) -> None:
        kept = [entry for entry in batch if entry.position is not None]
        for entry in kept:
            assert entry.position is not None
            if entry.video and entry.position < self._job.spec.videos:
                self.tally.videos += not self._folder.store.exists(video_name(entry.position))
                self._folder.store.write(video_name(entry.position), entry.video)
        added = {entry.attempt: entry for entry in (self._files.add(kept) if kept else ())}
        self._folder.claim()
        self._ledger.add(added.get(entry.attempt, entry) for entry in batch)
        self._waiting.forget(entry.attempt for entry in batch)

    def _write_table(self) -> None:
        has = {
            "task": self._job.spec.env.tasks,
            "attempt": self.selection.only_successes or self.selection.left_out,
            "code": self._provenance and self._provenance.is_mixed,
        }
        extra = tuple(name for name, present in has.items() if present)
        extra += tuple(map(return_column, self.tally.mean_returns))
        kept = [entry for entry in self._decided if entry.position is not None]
        count = self.selection.count
        follows = [entry.position for entry in kept] == list(range(self._table_rows, count))
        self._table_rows = count
        if self._table and self._table.extra == extra and follows and not self.selection.lost:
            self._table.add(self._decided)
        else:
            self._table = Table(extra)
            self._table.add(self._attempts())
        self._folder.store.write(TABLE_FILE, self._table.to_bytes())

    def _new_about(self, description: Description) -> dict[str, Any]:
        return {
            "format": FORMAT_VERSION,
            "job": json.loads(self._job.for_driver()),
            "manifest": self._folder.output.relative_manifest,
            "versions": _versions(),
            "simulator_versions": description.versions,
            "renderer": description.renderer,
            "source_hash": description.source_hash,
            "resumed": [],
            "tally": Tally().model_dump(),
        }


def _versions() -> dict[str, str]:
    return {"gymfleet": gymfleet.__version__} | {
        name: version(name) for name in ("gymnasium", "numpy", "ray")
    }
