"""The running totals of a collect. They are stored with the episodes, so a resumed run goes on from them."""

from pydantic import BaseModel, Field

from gymfleet.client.episode import Episode
from gymfleet.spec.status import Summary

_MAX_WARNINGS = 20


class Tally(BaseModel):
    episodes: int = 0
    steps: int = 0
    failed_episodes: int = 0
    retries: int = 0
    total_reward: float = 0
    successes: int | None = None
    seconds: float = 0
    faults: dict[str, int] = Field(default_factory=dict)
    warnings: dict[str, str] = Field(default_factory=dict)

    def count(self, episode: Episode) -> None:
        self.episodes += 1
        self.steps += len(episode)
        self.retries += episode.retries
        if episode.fault:
            self.failed_episodes += 1
            return
        self.total_reward += episode.total_reward
        if episode.success is not None:
            self.successes = (self.successes or 0) + episode.success

    def count_fault(self, kind: str) -> None:
        self.faults[kind] = self.faults.get(kind, 0) + 1

    def warn(self, warning: str, topic: str | None = None) -> None:
        if len(self.warnings) < _MAX_WARNINGS:
            self.warnings.setdefault(topic or warning, warning)

    def summary(self, dataset: str | None) -> Summary:
        whole = self.episodes - self.failed_episodes
        mean = self.total_reward / whole if whole else None
        return Summary(
            episodes=self.episodes,
            steps=self.steps,
            # Finite rewards can still add up to an infinity, which JSON cannot hold.
            mean_return=mean if mean is not None and abs(mean) < float("inf") else None,
            success_rate=self.successes / whole if whole and self.successes is not None else None,
            steps_per_second=round(self.steps / self.seconds, 1) if self.seconds else 0.0,
            faults=dict(self.faults),
            retries=self.retries,
            failed_episodes=self.failed_episodes,
            warnings=list(self.warnings.values()),
            dataset=dataset,
        )
