"""One `collect`, from a ready fleet to its summary. The same for a manifest and for `Fleet.collect`."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Self

from gymfleet.episodes.episode import Episode
from gymfleet.episodes.seeds import EPISODE_LIMIT, episode_seed
from gymfleet.errors import EnvError, FleetError, UsageError
from gymfleet.leasing.fault_history import OnFault
from gymfleet.leasing.tasks import spaces_of
from gymfleet.policies.input_watch import WatchedPaths
from gymfleet.runs.code_versions import CodeChanged
from gymfleet.runs.collect.plan import Attempts, FilePlan, Made
from gymfleet.runs.collect.report import report_page
from gymfleet.runs.datasets.arrivals import Arrivals
from gymfleet.runs.datasets.dataset import Dataset
from gymfleet.runs.datasets.file_sink import FileSink
from gymfleet.runs.datasets.selection import Selection
from gymfleet.runs.datasets.tally import Tally, Totals
from gymfleet.runs.evaluate.turns import player_of
from gymfleet.runs.folder import AS_FLAGS, Destination, Folder
from gymfleet.sampling.episode_plan import EpisodePlan, too_many_failed
from gymfleet.sampling.player import Player
from gymfleet.sampling.pool import REPORT_SECONDS
from gymfleet.sampling.sampler import Sampler
from gymfleet.spec.faults import Fault
from gymfleet.spec.figures import listed
from gymfleet.spec.health import failures_allowed
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import REPORT_FILE, SUMMARY_FILE
from gymfleet.spec.status import Summary
from gymfleet.wire.messages import Description
from gymfleet.wire.placeholder import texts_in

_TIME_SECONDS = 1


class Collection:
    """Runs a job's `collect` into `output`, or without one only counts its episodes. Use it in `with`.

    Raises UsageError at once if the output cannot be used.
    """

    def __init__(self, job: RolloutJob, output: Destination | None) -> None:
        assert job.spec.collect
        self._job, self._collect, self._output = job, job.spec.collect, output
        self._folder = Folder(output, job) if output else None
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._close)
            self._read()
            if not (self.remaining or self._selection.count):
                raise UsageError(
                    f"cannot resume {self._folder}: the simulator faulted on every try in every episode; "
                    "mend the env, and choose a new folder"
                )
            on_failure.pop_all()
        self._new_reports: list[str] = []
        # By attempt, of those that were cut short.
        self._last_faults: dict[int, Fault] = {}
        self._was_refused, self._look_at = False, 0.0
        self._player: Player | None = None
        self._plan: FilePlan | None = None
        self.has_report = False

    @property
    def policy_obstacle(self) -> str:
        """Why the run waits for its policy, if it does."""
        return self._player.policy_obstacle if self._player else ""

    @property
    def remaining(self) -> int:
        """How many episodes it lacks."""
        return self._selection.lacking

    @property
    def made(self) -> int:
        """The episodes so far, with those that were cut short or wait for an earlier one."""
        lanes, lost = self._selection.lanes, self._selection.lost
        return sum(max(it.filled, min(it.quota, it.filled + it.promised)) for it in lanes) - len(lost)

    def run(
        self,
        description: Description,
        open_sampler: Callable[[OnFault], Sampler],
        on_episode: Callable[[], object] = lambda: None,
        on_fault: OnFault = lambda _: None,
    ) -> None:
        """`description` is that of all tasks together."""

        def note_fault(fault: Fault) -> None:
            self._tally.count_fault(fault)
            self.keep(fault)
            on_fault(fault)

        for name in description.tasks:  # so that results list them in the job's order
            self._tally.tasks.setdefault(name, Totals())
        self._description, self._earlier_seconds = description, self._tally.seconds
        self._was_refused = True  # unless the dataset takes these episodes
        encoder = self._dataset.begin(description) if self._dataset else None
        self._was_refused = False
        sink = FileSink(encoder, self._selection.only_successes)
        try:
            with open_sampler(note_fault) as sampler:
                store_file = self._dataset.store_file if self._dataset else None
                self._player = player_of(sampler, description, self._watched(), store_file)
                source = self._from_gateways if self._job.spec.env.can.calls_in else self._from_runners
                for made in source(self._player, sink):
                    if made:
                        self._enter(made)
                        on_episode()
                    self._note_progress(sampler)
                self._look_at = 0
                self._note_progress(sampler)
        except CodeChanged:
            self._take_back()
            raise
        if self._dataset:
            self._dataset.commit()
        if self._selection.one_too_many is not None:
            raise too_many_failed(self._last_faults[self._selection.one_too_many], self._faults_allowed)
        if self._selection.not_remade:
            attempt = min(self._selection.not_remade)
            raise EnvError.of(
                self._last_faults[attempt],
                f"episode {self._selection.lost[attempt]:,} has lost its file, and the simulator faulted on "
                "every try to make it again; restore the file or mend the env, and resume: ",
            )
        if self.remaining:
            raise FleetError(self._why_too_few())
        if not self._selection.count and self._last_faults:
            last = self._last_faults[max(self._last_faults)]
            raise EnvError.of(last, "the simulator faulted on every try in every episode, so none is kept: ")

    def keep(self, fault: Fault, always: bool = False) -> str | None:
        """Saves a report beside the dataset, and says where it is."""
        name = self._folder.keep(fault, always) if self._folder else None
        self._new_reports += [name] if name else []
        return name and f"{self._folder}/{name}"

    def summary(self) -> Summary:
        """Of the episodes so far. Another thread may ask while `run` is going."""
        place = str(self._folder) if self._folder and self._tally.episodes else None
        return self._tally.summary(place, self._job.spec.env.success_keys)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # The dataset has all that the other files say, so a full disk is no new failure.
        with contextlib.ExitStack() as stack, contextlib.suppress(FleetError, OSError):
            stack.callback(self._close)
            if self._folder and self._dataset and not self._was_refused:
                self._finish(self._folder)

    def _read(self) -> None:
        collect, tasks = self._collect, len(self._job.spec.env.tasks) or 1
        limit = collect.attempts_allowed(tasks)
        self._faults_allowed = failures_allowed(self._job.spec.health.max_failed_episodes, collect.episodes)
        selection = Selection(
            collect.episodes, tasks, collect.keep == "successes", limit, self._faults_allowed
        )
        dataset = None
        if self._folder and self._output:
            dataset = Dataset(self._folder, self._job, selection, collect.policy_label, self._output.manifest)
            # Nobody is there to ask when a job's own driver starts again.
            dataset.code.may_change, dataset.code.spelling = (
                self._output.resume != "asked",
                self._output.spelling,
            )
        self._selection, self._dataset, self._tally = (
            selection,
            dataset,
            dataset.tally if dataset else Tally(),
        )

    def _finish(self, folder: Folder) -> None:
        assert self._dataset
        # After a commit that was broken off, only what the folder has counts. That may still need showing.
        for _ in range(2):
            with contextlib.suppress(FleetError):
                self._dataset.finish()
            if not self._dataset.is_broken:
                break
            self._tally = Tally(faults=self._tally.faults)
            folder.claim()
            self._read()
        if folder.has_dataset:
            folder.write(SUMMARY_FILE, json.dumps(self.summary().model_dump(exclude={"dataset"})))
            folder.write(
                REPORT_FILE, report_page(self._job, self._tally, self._dataset.episodes(), folder.store)
            )
            self.has_report = True

    def _close(self) -> None:
        if self._folder:
            self._folder.close()

    def _from_runners(self, player: Player, sink: FileSink) -> Iterator[Made | None]:
        self._plan = plan = FilePlan(
            self._selection,
            self._description,
            replace(sink, output=self._folder.for_workers if self._folder else None),
            self._collect.videos if self._folder else 0,
        )
        try:
            yield from player.play(plan, 2 * REPORT_SECONDS)
        except (FleetError, KeyboardInterrupt):
            while plan.ready:  # their files are written, so they need not run again
                yield plan.take()
            raise

    def _from_gateways(self, player: Player, sink: FileSink) -> Iterator[Made | None]:
        """A gateway has each episode whole, and it gets its index only here."""
        arrivals = Arrivals(sink, spaces_of(self._description), self._dataset)
        attempts = Attempts(self._selection, 1, by_task=False)
        episodes = player.play(EpisodePlan(range(EPISODE_LIMIT), range(0), 0), 2 * REPORT_SECONDS)
        index = attempts.assign(1, set())
        try:
            while index and not self._selection.finished:
                episode: Episode | None = next(episodes)
                if episode is not None:
                    arrivals.add(
                        replace(episode, index=index[0], seed=episode_seed(self._job.spec.seed, index[0]))
                    )
                yield from (
                    (Made(entry, None, None) for entry in arrivals.take()) if arrivals.is_due else [None]
                )
                index = index if episode is None else attempts.assign(1, set())
        except (FleetError, KeyboardInterrupt):
            yield from (Made(entry, None, None) for entry in arrivals.take())
            raise
        yield from (Made(entry, None, None) for entry in arrivals.take())

    def _watched(self) -> WatchedPaths | None:
        if not self._dataset:
            return None
        collect = self._collect
        of_policy = list(
            texts_in([collect.policy, collect.policy_kwargs, collect.server and collect.server.command])
        )
        return WatchedPaths(list(texts_in(self._job.spec.env.plain())), of_policy, self._dataset.code.files)

    def _enter(self, made: Made) -> None:
        entry, dataset = made.entry, self._dataset
        self._note_time()
        if made.fault:
            self._last_faults[entry.attempt] = made.fault
            self.keep(made.fault, always=True)
        if not dataset:
            for decided in self._selection.arrive(entry):
                self._tally.count(decided, self._selection.only_successes)
            return
        if number := dataset.code.number_for(made.inputs, self._description):
            entry = entry._replace(score=entry.score._replace(code=number))
        dataset.add(entry)

    def _note_time(self) -> None:
        if self._player and self._player.working_since:
            self._tally.seconds = self._earlier_seconds + time.monotonic() - self._player.working_since

    def _note_progress(self, sampler: Sampler) -> None:
        if time.monotonic() > self._look_at:
            self._tally.time, self._look_at = (
                sampler.time_spent or self._tally.time,
                time.monotonic() + _TIME_SECONDS,
            )
            for topic, warning in sampler._history.warnings_by_topic.items():
                self._tally.warn(warning, topic)
            if self._dataset and self._dataset.code.warning:
                self._tally.warn(self._dataset.code.warning, "code")
        if self._dataset:
            self._dataset.commit_if_due(self._plan.order_seconds if self._plan else 0)

    def _take_back(self) -> None:
        """A refused resume leaves the folder as it was."""
        assert self._folder
        assert self._dataset
        self._was_refused = True
        self._dataset.take_back()
        with contextlib.suppress(OSError):
            self._folder.store.delete(self._new_reports)

    def _why_too_few(self) -> str:
        selection, names = self._selection, [task.name for task in self._job.spec.env.tasks]
        short = [
            f"{name} has {lane.filled:,} of {lane.quota:,}"
            for name, lane in zip(names, selection.lanes, strict=False)
            if lane.filled < lane.quota
        ]
        spelling = self._output.spelling if self._output else AS_FLAGS
        cure = f"raise {spelling.max_attempts}, and pass {spelling.resume}"
        if not selection.count:
            cure = "check the policy, and that the env reports success under a key that env.success names"
        tasks = f" ({listed(short)})" if short else ""
        return (
            f"only {selection.count:,} of {self._collect.episodes:,} episodes succeeded in "
            f"{self._tally.attempts or 0:,} attempts{tasks}; {cure}"
        )
