"""The folder that one run owns: whether it may be used, and the fault reports beside its dataset."""

import contextlib
import errno
import fcntl
import json
import os
from pathlib import Path
from typing import IO, Any, Literal

from gymfleet.datasets.disk import explained, replace_file, require_room
from gymfleet.errors import FleetError, UsageError
from gymfleet.spec.faults import Fault
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import DATA_FOLDER, FAULTS_FOLDER, JOB_FILE, SCORES_FOLDER, VIDEOS_FOLDER

# `own`: only the data of the job with this UID. `asked`: that of any job with the same episodes.
# `changed`: the same, even if other code made them.
Resume = Literal["never", "own", "asked", "changed"]

MAX_REPORTS = 1000
_IGNORED = ("lost+found",)
_WORK_OF = {DATA_FOLDER: "a collect", SCORES_FOLDER: "an evaluation"}


class Folder:
    """Nothing is written until there is an episode or a fault to keep."""

    def __init__(self, path: Path, job: RolloutJob, resume: Resume, contents: str = DATA_FOLDER) -> None:
        """`contents` names the folder inside that has the run's episodes or scores."""
        self._contents = contents
        self.path, self._job, self._resume = path, job, resume
        self._lock: IO[bytes] | None = None
        self._reports = 0
        with explained(path, UsageError):
            existing = next(place for place in (path, *path.absolute().parents) if place.exists())
            if not existing.is_dir():
                raise UsageError(f"cannot write a dataset to {path}: {existing} is a file")
            if os.statvfs(existing).f_flag & os.ST_RDONLY:
                raise OSError(errno.EROFS, "")
            if not os.access(existing, os.W_OK | os.X_OK):
                raise UsageError(
                    f"cannot write a dataset to {path}: user {os.getuid()} may not write to {existing}"
                )
            if existing == path and any(entry.name not in _IGNORED for entry in path.iterdir()):
                self._take_over()
            else:
                require_room(existing, 0)

    @property
    def has_dataset(self) -> bool:
        """One that this run may write to."""
        return self._is_ours() and (self.path / self._contents).exists()

    def claim(self) -> None:
        """Call it before anything is written. Raises if another run has the folder, or has had it since."""
        if self._is_ours():
            return
        if self._lock:
            raise FleetError(f"{self.path} is no longer this run's: its {JOB_FILE} was removed or replaced")
        with explained(self.path, FleetError):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                self._hold((self.path / JOB_FILE).open("xb"))
            except FileExistsError:
                raise FleetError(f"another run has taken {self.path}; choose a new folder") from None
            self._write_job()

    def keep(self, fault: Fault, always: bool = False) -> Path | None:
        """Saves the report, unless there are very many already."""
        self.claim()
        if self._reports >= MAX_REPORTS and not always:
            return None
        self._reports += 1
        with explained(self.path, FleetError):
            return fault.save(self.path / FAULTS_FOLDER)

    def write(self, name: str | Path, text: str) -> None:
        self.claim()
        with explained(self.path, FleetError):
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            replace_file(self.path / name, text.encode())

    def close(self) -> None:
        if self._lock:
            self._lock.close()

    def _is_ours(self) -> bool:
        with contextlib.suppress(OSError):
            if self._lock and not self._lock.closed:
                return os.path.samestat(os.fstat(self._lock.fileno()), (self.path / JOB_FILE).stat())
        return False

    def _take_over(self) -> None:
        has_data = (self.path / self._contents).exists()
        for other, work in _WORK_OF.items():
            if other != self._contents and (self.path / other).exists() and self._resume != "never":
                raise UsageError(
                    f"cannot resume {self.path}: it holds the results of {work}; choose a new folder"
                )
        taken = f"{self.path} is not empty, and gymfleet never overwrites data; choose a new folder"
        if not has_data and any((self.path / other).exists() for other in _WORK_OF):
            raise UsageError(taken)
        try:
            text = (self.path / JOB_FILE).read_text()
            # Empty: the run was killed between making this file and writing it.
            earlier = RolloutJob.model_validate_json(text) if text or has_data else self._job
        except (FileNotFoundError, ValueError):
            raise UsageError(taken) from None
        if has_data:
            if self._resume == "never":
                raise UsageError(f"{taken}, or pass --resume to continue its run")
            if self._resume == "own" and earlier.metadata.uid != self._job.metadata.uid:
                raise UsageError(taken)
            then, now = what_decides_episodes(earlier), what_decides_episodes(self._job)
            if changed := next((field for field in now if now[field] != then.get(field)), None):
                was, wanted = (f"{json.dumps(values.get(changed)):.200}" for values in (then, now))
                raise UsageError(
                    f"cannot resume {self.path}: its episodes were made with {changed} {was}, not {wanted}"
                )
        self._hold((self.path / JOB_FILE).open("r+b"))
        if not self.has_dataset:
            self._write_job()
        self._reports = sum(1 for _ in (self.path / FAULTS_FOLDER).glob("*.json"))

    def _hold(self, file: IO[bytes]) -> None:
        # Some network volumes have no locks.
        with contextlib.suppress(OSError):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                file.close()
                raise FolderBusy(f"another run is writing to {self.path}") from None
        self._lock = file

    def _write_job(self) -> None:
        assert self._lock
        self._lock.truncate(0)
        self._lock.write(self._job.for_driver().encode())
        self._lock.flush()
        os.fsync(self._lock.fileno())


class FolderBusy(UsageError):
    """Another process has the folder."""


def what_decides_episodes(job: RolloutJob) -> dict[str, Any]:
    """By field. An evaluation may gain tasks and policies, and checks each of those itself."""
    spec = job.spec
    policy = spec.collect.what_decides_actions() if spec.collect else {}
    return {
        "spec.env": {key: it for key, it in spec.env.plain().items() if spec.collect or key != "tasks"},
        "spec.rendering": spec.rendering.what_decides_frames(),
        "spec.seed": spec.seed,
        **{f"spec.collect.{field}": value for field, value in policy.items()},
        "clipping (spec.health.outOfSpace)": spec.health.out_of_space == "clip",
    }


def video_path(folder: Path, episode: int) -> Path:
    """Where that episode's video goes."""
    return folder / VIDEOS_FOLDER / f"episode-{episode:04}.mp4"
