"""Writes a policy's episodes as a dataset for each task, since tasks may differ in their spaces."""

from gymfleet.episodes.episode import Episode
from gymfleet.leasing.tasks import for_task, spaces_of
from gymfleet.runs.datasets.arrivals import Arrivals
from gymfleet.runs.datasets.dataset import Dataset
from gymfleet.runs.datasets.file_sink import FileSink
from gymfleet.runs.datasets.selection import Selection
from gymfleet.runs.evaluate.paths import trajectories_of
from gymfleet.runs.folder import Destination, Folder
from gymfleet.spec.model import RolloutJob
from gymfleet.wire.messages import Description


class TaskTrajectories:
    """One policy's dataset of one task. An episode's attempt there is its number in the task."""

    def __init__(
        self,
        within: Folder,
        job: RolloutJob,
        description: Description,
        policy: str,
        task: str | None,
        episodes: int,
    ) -> None:
        job = job.with_spec(env=job.spec.env.of_task(task), evaluate=None)
        folder = Folder(
            Destination(within.store.inside(trajectories_of(policy, task)), "changed"), job, within=within
        )
        self._dataset = Dataset(folder, job, Selection(episodes, 1, False, episodes), policy)
        self.missing = set(filter(self._dataset.selection.needs, range(episodes)))
        own = for_task(description, task)
        self._arrivals = Arrivals(FileSink(self._dataset.begin(own)), spaces_of(own), self._dataset)

    @property
    def is_due(self) -> bool:
        return self._arrivals.is_due

    def add(self, episode: Episode) -> None:
        if episode.index in self.missing:
            self.missing.remove(episode.index)
            self._arrivals.add(episode)

    def commit(self) -> None:
        """Call it once the episodes' scores are stored, so that none in a dataset is ever scored anew."""
        for entry in self._arrivals.take():
            self._dataset.add(entry)
        self._dataset.commit_if_due()

    def close(self) -> dict[str, str]:
        """Finish the dataset, and return its warnings by topic, such as that its fps is a guess."""
        self.commit()
        self._dataset.finish()
        return self._dataset.tally.warnings
