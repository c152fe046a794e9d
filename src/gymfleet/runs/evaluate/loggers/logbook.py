"""Turns an evaluation's results into points, and hands those to the loggers that `log` asks for."""

import contextlib
import importlib.util
import logging
import time
from collections.abc import Callable, Iterator

from gymfleet.episodes.score import Score
from gymfleet.process.scratch import scratch_folder
from gymfleet.runs.evaluate.ledger import Ledger
from gymfleet.runs.evaluate.loggers.background import Background
from gymfleet.runs.evaluate.loggers.points import Point, scalars_of
from gymfleet.runs.evaluate.loggers.wandb import WeightsAndBiases
from gymfleet.runs.evaluate.paths import video_of
from gymfleet.runs.evaluate.results import Results
from gymfleet.runs.evaluate.videos import EXAMPLE, Pick
from gymfleet.runs.folder import Folder
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import VIDEOS_FOLDER
from gymfleet.storage.disk import Disk

log = logging.getLogger("gymfleet")
# How long the loggers get at the end of a run, and of one that is cut short, whose pod must stop soon.
LAST_SECONDS, HURRIED_SECONDS = 60, 5
_MOST_VIDEOS = 12
# Working the results out takes at most about a twentieth of the time.
_TIMES_AS_LONG = 20


class Logbook:
    """Does nothing for a job without `log`. Loggers start with the first point."""

    def __init__(
        self, job: RolloutJob, folder: Folder | None, ledger: Ledger, results: Callable[[], Results]
    ) -> None:
        """`results` stores the scores so far, and gives their results."""
        assert job.spec.evaluate
        self._job, self._folder, self._ledger, self._results = job, folder, ledger, results
        self._settings, self._videos = job.spec.evaluate.log, job.spec.evaluate.videos
        self._loggers: list[Background] | None = None
        self._cleanup = contextlib.ExitStack()
        self._has_news, self._due_at = False, 0.0
        self._asked_to_film: set[str] = set()
        self._warnings: list[str] = []
        self._wandb = self._settings.wandb if self._settings else None
        if self._wandb and not importlib.util.find_spec("wandb"):
            self._wandb = None
            self._warnings.append(
                "nothing is logged to W&B, since the package wandb is missing; install gymfleet[wandb], "
                "or on a cluster add wandb to the image's EXTRAS"
            )
            log.warning(self._warnings[0])

    def note_turn(self) -> None:
        """Follows each policy's turn."""
        self._has_news = bool(self._settings)
        self.tend()

    def tend(self) -> None:
        started = time.monotonic()
        if self._has_news and started >= self._due_at:
            self.show(self._results())
            self._due_at = time.monotonic() + _TIMES_AS_LONG * (time.monotonic() - started)

    def show(self, results: Results) -> None:
        """Hand the loggers each complete policy of these results."""
        self._has_news = False
        if not (self._settings and (places := self._places(results))):
            return
        filmed: dict[str, int] = {}
        if self._folder and self._videos:
            with contextlib.suppress(OSError):
                filmed = self._folder.store.sizes(VIDEOS_FOLDER)
        points = []
        for (curve, step), name in sorted(places.items()):
            videos = {_tag(score): video_of(name, score) for score in self._to_film(name)}
            videos = {tag: video for tag, video in videos.items() if video in filmed}
            points.append(Point(curve, step, scalars_of(results.policies[name]), videos))
        if self._loggers is None:
            self._loggers = []
            try:
                self._loggers.extend(self._start())
            except Exception as error:
                self._warnings.append(f"logging could not start: {error!s:.300}")
        for logger in self._loggers:
            logger.show(points)

    def picks(self) -> list[Pick]:
        """The episodes to film for the loggers, which no earlier call has returned."""
        if not (self._settings and self._videos and self._folder):
            return []
        plays = []
        for name in self._places(self._results()).values():
            # A checkpoint that the trainer has overwritten is filmed again.
            version = f"{name} {self._ledger.record.policies[name].definition}"
            if version not in self._asked_to_film:
                self._asked_to_film.add(version)
                plays += [(name, score) for score in self._to_film(name)]
        return [Pick(EXAMPLE, tuple(plays))] if plays else []

    def close(self, seconds: float) -> list[str]:
        """Give the loggers that long to finish, and return the warnings about them."""
        loggers, deadline = self._loggers or [], time.monotonic() + seconds
        self._loggers = []
        with self._cleanup:
            for logger in loggers:
                logger.end()
            for logger in loggers:
                if warning := logger.wait(deadline - time.monotonic()):
                    self._warnings.append(warning)
        return self._warnings

    def _places(self, results: Results) -> dict[tuple[str, int], str]:
        """The complete policies, by their curve and step."""
        places = {}
        for name, policy in results.policies.items():
            checkpoint = self._ledger.record.policies[name].checkpoint
            if policy.complete:
                places[(checkpoint.of, checkpoint.step) if checkpoint else (name, 0)] = name
        return places

    def _to_film(self, name: str) -> list[Score]:
        """Each task's first episodes, so that every step of a curve shows the same ones."""
        own, tasks = self._ledger.scores[name], self._job.spec.env.task_keys
        keys = [(task, number) for number in range(self._videos) for task in tasks][:_MOST_VIDEOS]
        return [own[key] for key in keys if key in own and not own[key].fault]

    def _start(self) -> Iterator[Background]:
        assert self._settings
        scratch = self._cleanup.enter_context(scratch_folder())
        output = self._folder.store if self._folder else Disk(scratch / "output")
        if self._settings.tensorboard:
            from gymfleet.runs.evaluate.loggers.tensorboard import TensorBoard  # late, since it is slow

            yield self._cleanup.enter_context(Background("TensorBoard", TensorBoard(output, scratch)))
        if self._wandb:
            logger = WeightsAndBiases(self._wandb, self._job.metadata.name, output, scratch)
            yield self._cleanup.enter_context(Background("W&B", logger))


def _tag(score: Score) -> str:
    return f"videos/{'episode' if score.task is None else score.task}-{score.number}"
