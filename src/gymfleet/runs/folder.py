"""The folder that one run owns: whether it may be used, and the fault reports beside its dataset."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from gymfleet.errors import FleetError, FolderBusy, UsageError
from gymfleet.spec.faults import Fault
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import (
    DATA_FOLDER,
    FAULTS_FOLDER,
    JOB_FILE,
    OWNER_FILE,
    VIDEOS_FOLDER,
    WORK_OF_FOLDER,
)
from gymfleet.spec.policy import PolicyFields
from gymfleet.storage.disk import Disk
from gymfleet.storage.ownership import Ownership
from gymfleet.storage.store import Store, explained

# `own`: only the data of the job with this UID. `asked`: that of any job with the same episodes.
# `changed`: the same, even if other code made them.
Resume = Literal["never", "own", "asked", "changed"]

MAX_REPORTS = 1000
_IGNORED = {"lost+found"}


class Spelling(NamedTuple):
    """How the user asks for a resume and for more attempts, for messages."""

    resume: str
    changed: str
    max_attempts: str


AS_FLAGS = Spelling("--resume", "--resume-changed", "collect.maxAttempts")
AS_ARGUMENTS = Spelling("resume=True", 'resume="changed"', "max_attempts")


class Destination(NamedTuple):
    """Where a run is to be kept. `manifest` is that of a local run."""

    store: Store
    resume: Resume
    manifest: Path | None = None
    spelling: Spelling = AS_FLAGS

    @property
    def relative_manifest(self) -> str | None:
        """The manifest's path from a folder on a disk, which stays right when both are moved together."""
        if self.manifest and isinstance(self.store, Disk):
            return os.path.relpath(self.manifest, self.store.path)
        return None


class Folder:
    """A run's output, untouched until there is something to keep. Raises UsageError if it is taken."""

    def __init__(
        self, output: Destination, job: RolloutJob, contents: str = DATA_FOLDER, within: Self | None = None
    ) -> None:
        """`contents` names the folder inside that has the episodes or scores. `within` has the same owner."""
        self.output, self._job, self._contents = output, job, contents
        self._within = within
        self._earlier_reports, self._new_reports = 0, list[str]()
        self._owner: Ownership = within._owner if within else Ownership(output.store)
        # Another run may have taken the folder while this one could not reach it.
        self.store = output.store.checking(self._owner.require)
        self._has_job = False
        self.has_dataset = False
        """Whether an earlier run has left episodes or scores."""
        with explained(self, UsageError):
            if not within:
                self.store.impatient().require_writable()
            if entries := self.store.entries() - _IGNORED:
                self._take_over(entries)
            else:
                self.store.require_room(0)

    def __str__(self) -> str:
        return str(self.store)

    @property
    def for_workers(self) -> tuple[Store, str]:
        """The folder's place, and the token by which a worker knows that it sees this very folder."""
        return self.store.absolute().impatient(), self._owner.token

    def claim(self) -> None:
        """Precedes every write. Raises if another run has the folder, or has had it since."""
        with explained(self, FleetError):
            if self._within:
                self._within.claim()
                if not self._has_job:
                    self.store.write(JOB_FILE, self._job.for_driver().encode())
            elif self._owner.was_taken:
                self._owner.require()
            else:
                self._owner.take_new(self._job.for_driver().encode())
        self._has_job = True

    def open_to_workers(self) -> None:
        if not self._within:
            self._owner.open_to_workers()

    def keep(self, fault: Fault, always: bool = False) -> str | None:
        """Saves the report and returns its name, unless there are very many already."""
        if self._earlier_reports + len(self._new_reports) >= MAX_REPORTS and not always:
            return None
        name = f"{FAULTS_FOLDER}/{fault.id}.json"
        self.write(name, fault.model_dump_json(indent=1))
        self._new_reports.append(name)
        return name

    def take_reports_back(self) -> None:
        """Deletes the reports that this run has saved."""
        self.store.delete(self._new_reports)

    def write(self, name: str, content: str | bytes) -> None:
        self.claim()
        with explained(self, FleetError):
            self.store.write(name, content.encode() if isinstance(content, str) else content)

    def close(self) -> None:
        if not self._within:
            self._owner.close()

    def _take_over(self, entries: set[str]) -> None:
        taken = f"{self} is not empty, and gymfleet never overwrites data; choose a new folder"
        held = self._held()
        for other in held:
            if other != self._contents:
                results = f"cannot resume {self}: it holds the results of {WORK_OF_FOLDER[other]}"
                raise UsageError(
                    taken if self.output.resume == "never" else f"{results}; choose a new folder"
                )
        try:
            # With only that file, a run was killed just as it took the folder.
            if entries != {OWNER_FILE}:
                earlier = RolloutJob.model_validate_json(self.store.read(JOB_FILE))
        except (FileNotFoundError, ValueError):
            raise UsageError(taken) from None
        if held:
            self._require_resumable(earlier, taken)
        if not self._within:
            self._owner.take_over(self._job.for_driver().encode(), keep_job=lambda: bool(self._held()))
            if self._held() != held:
                self.close()
                raise FolderBusy(f"another run has just written to {self}")
        self._has_job = self.has_dataset = bool(held)
        self._earlier_reports = len(self.store.entries(FAULTS_FOLDER))

    def _held(self) -> list[str]:
        return [name for name in WORK_OF_FOLDER if self.store.entries(name)]

    def _require_resumable(self, earlier: RolloutJob, taken: str) -> None:
        if self.output.resume == "never":
            raise UsageError(f"{taken}, or pass {self.output.spelling.resume} to continue its run")
        if self.output.resume == "own" and earlier.metadata.uid != self._job.metadata.uid:
            raise UsageError(taken)
        then, now = what_decides_episodes(earlier), what_decides_episodes(self._job)
        if self._contents == DATA_FOLDER:
            then, now = (it | _what_decides_dataset(job) for it, job in ((then, earlier), (now, self._job)))
        require_unchanged(then, now, f"cannot resume {self}: its episodes were made")


def require_unchanged(then: Mapping[str, Any], now: Mapping[str, Any], context: str, cure: str = "") -> None:
    """Raise UsageError, with both values, for the first field that differs."""
    for field in {**now, **then}:
        if then.get(field) != now.get(field):
            was, wanted = (f"{json.dumps(values.get(field)):.200}" for values in (then, now))
            raise UsageError(f"{context} with {field} {was}, not {wanted}" + (cure and f"; {cure}"))


def without_files(definition: Mapping[str, Any]) -> dict[str, Any]:
    """A policy's definition from Python. Older results also list which of its arguments were files then."""
    return {field: value for field, value in definition.items() if field != "files"}


def without_group(task: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a task that decide its episodes."""
    return {field: value for field, value in task.items() if field != "group"}


def what_decides_episodes(job: RolloutJob) -> dict[str, Any]:
    """The fields that a resumed run must leave alone. Work with named policies checks those and its tasks."""
    spec = job.spec
    policy: dict[str, Any] = spec.work.what_decides_actions() if isinstance(spec.work, PolicyFields) else {}
    if policy.get("policy", "").startswith("python:"):
        policy["policyKwargs"] = without_files(policy["policyKwargs"] or {})
    env = spec.env.plain()
    tasks = env.pop("tasks", None)
    if policy and tasks:
        env["tasks"] = list(map(without_group, tasks))
    # Such a benchmark draws only for videos, and gets a rendering mode when a resume adds those.
    is_blind = spec.env.benchmark and spec.rendering.observe == "state"
    return {
        "spec.env": env,
        "spec.rendering": {} if is_blind else spec.rendering.what_decides_frames(),
        "spec.seed": spec.seed,
        "spec.evaluate.seats": spec.evaluate and spec.evaluate.seats,
        **{f"spec.{spec.work_field}.{field}": value for field, value in policy.items()},
        "clipping (spec.health.outOfSpace)": spec.health.out_of_space == "clip",
    }


def _what_decides_dataset(job: RolloutJob) -> dict[str, Any]:
    output, collect = job.spec.results, job.spec.collect
    return {
        "spec.output.format": output.format,
        "spec.output.lerobot": (output.lerobot and output.lerobot.plain()) or None,
        "spec.collect.keep": collect.keep if collect else "all",
    }


def video_name(episode: int) -> str:
    """Where that episode's video goes."""
    return f"{VIDEOS_FOLDER}/episode-{episode:04}.mp4"
