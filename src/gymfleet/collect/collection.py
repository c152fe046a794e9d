"""One `collect`, from a ready fleet to its summary. The same on a cluster and on a laptop."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from gymfleet.client.episode import Episode
from gymfleet.client.fleet import Fleet
from gymfleet.client.sampler import Sampler
from gymfleet.collect.dataset import DatasetWriter, require_storable
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.status import Summary

_MAX_WARNINGS = 20


class Collection:
    def __init__(self, job: RolloutJob, folder: Path | None) -> None:
        self._job, self._folder = job, folder
        self._sampler: Sampler | None = None
        self._warnings: list[str] = []
        self._episodes = self._steps = self._successes = 0
        self._total_reward = self._seconds = 0.0
        self._reports_success = False

    def run(self, fleet: Fleet, on_episode: Callable[[], object] = lambda: None) -> None:
        collect = self._job.spec.collect
        assert collect
        with ExitStack() as stack:
            self._sampler = sampler = stack.enter_context(fleet.sampler(collect.policy))
            if self._folder:
                require_storable(fleet.description)
            writer = None
            for episode in sampler.episodes(collect.episodes):
                if self._folder:
                    # Made with the first episode, so that a run which never starts leaves the folder free.
                    writer = writer or stack.enter_context(
                        DatasetWriter(self._folder, self._job, fleet.description, self._warn)
                    )
                    writer.add(episode)
                self._count(episode, sampler)
                on_episode()

    def summary(self) -> Summary:
        """Of the episodes so far. Another thread may ask while `run` is going."""
        count, sampler = self._episodes, self._sampler
        mean = self._total_reward / count if count else math.nan
        notes = [] if math.isfinite(self._total_reward) else ["some rewards are NaN or infinite"]
        return Summary(
            episodes=count,
            steps=self._steps,
            mean_return=mean if math.isfinite(mean) else None,
            success_rate=self._successes / count if count and self._reports_success else None,
            steps_per_second=round(self._steps / self._seconds, 1) if self._seconds else 0.0,
            faults=dict(sampler.fault_counts) if sampler else {},
            warnings=[*notes, *(sampler.warnings if sampler else ()), *self._warnings][:_MAX_WARNINGS],
            dataset=str(self._folder) if self._folder and count else None,
        )

    def _count(self, episode: Episode, sampler: Sampler) -> None:
        assert sampler.working_since
        self._seconds = time.monotonic() - sampler.working_since
        self._steps += len(episode)
        self._total_reward += episode.total_reward
        self._reports_success |= episode.success is not None
        self._successes += bool(episode.success)
        self._episodes += 1

    def _warn(self, warning: str) -> None:
        if warning not in self._warnings and len(self._warnings) < _MAX_WARNINGS:
            self._warnings.append(warning)
