"""One policy for tasks whose spaces differ. Only rows of equal spaces can share a batch."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from gymfleet.episodes.recording import Recording
from gymfleet.leasing.tasks import TaskSpaces
from gymfleet.policies.interface import Effort, LoadedPolicy
from gymfleet.wire.spaces import Space


def for_all_spaces(make: Callable[[Space, Space], LoadedPolicy], spaces: TaskSpaces) -> LoadedPolicy:
    """Makes one policy for all tasks, calling `make` once for each distinct pair of spaces."""
    distinct = {id(pair): pair for pair in spaces.values()}
    made = {key: make(*pair) for key, pair in distinct.items()}
    if len(made) == 1:
        return next(iter(made.values()))
    return _BySpaces({task: made[id(pair)] for task, pair in spaces.items()})


class _BySpaces(LoadedPolicy):
    def __init__(self, by_task: dict[str | None, LoadedPolicy]) -> None:
        self._by_task = by_task
        self.copies = next(iter(by_task.values())).copies

    @property
    def warnings(self) -> Mapping[str, str]:
        return {topic: text for policy in self._by_task.values() for topic, text in policy.warnings.items()}

    def choose(self, episodes: Sequence[Recording]) -> Effort:
        efforts = [policy.choose(rows) for policy, rows in self._grouped(episodes).items()]
        return Effort(*map(sum, zip(*efforts, strict=True)))

    def finish(self, episodes: Sequence[Recording]) -> None:
        for policy, rows in self._grouped(episodes).items():
            policy.finish(rows)

    def _grouped(self, episodes: Sequence[Recording]) -> dict[LoadedPolicy, list[Recording]]:
        groups = defaultdict(list)
        for episode in episodes:
            groups[self._by_task[episode.task]].append(episode)
        return groups
