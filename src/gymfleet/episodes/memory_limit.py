"""Stops episodes that never end before they fill a worker's memory."""

import sys
import time
from collections.abc import Collection
from typing import Any

import numpy as np

from gymfleet.episodes.recording import Recording
from gymfleet.errors import EnvError
from gymfleet.process.memory import find_budget
from gymfleet.wire.messages import Description

DEFAULT_BYTES = 2**30
# Frames that go to the disk take no memory, but an endless episode would fill that instead.
_STREAMED_BYTES = 8 * 2**30
_LOOK_SECONDS = 0.1
_SUSPICIOUS_STEPS = 100_000


class EpisodeMemory:
    """Weighs a runner's episodes against `health.maxEpisodeMemory` or its default."""

    def __init__(self, description: Description) -> None:
        self._each = description.max_episode_bytes or DEFAULT_BYTES
        share = find_budget().limit // (2 * description.simulators_per_replica)
        self._together = float("inf") if description.max_episode_bytes else share
        self._look_at = 0.0
        limits = [description.max_episode_steps]
        limits += (task.get("max_episode_steps", limits[0]) for task in description.tasks.values())
        self._streamed = float("inf") if all(limits) else description.max_episode_bytes or _STREAMED_BYTES

    def check(self, episodes: Collection[Recording]) -> None:
        """Raise EnvError if episodes are too large. Steps since the last look count as the latest's size."""
        if time.monotonic() < self._look_at or not episodes:
            return
        self._look_at = time.monotonic() + _LOOK_SECONDS
        for episode in episodes:
            if new := len(episode.rewards) - episode.steps_weighed:
                episode.size += new * sum(_size(part[-1]) for part in _parts(episode))
                episode.steps_weighed += new
            if episode.streamed_bytes > self._streamed:
                raise _too_large(episode, episode.streamed_bytes)
        if not self._is_exceeded(episodes):
            return
        for episode in episodes:  # the estimate is too high if the latest step was an unusually large one
            episode.size = sum(map(_size, _parts(episode)))
        if self._is_exceeded(episodes):
            largest = max(episodes, key=lambda episode: episode.size)
            raise _too_large(largest, largest.size)

    def warn_if_endless(self, episodes: Collection[Recording], warnings: dict[str, str]) -> None:
        if any(len(episode.rewards) > _SUSPICIOUS_STEPS for episode in episodes):
            warnings["long episode"] = (
                f"an episode has passed {_SUSPICIOUS_STEPS:,} steps, and is held in memory until it ends; "
                "if this env never ends one, set env.maxEpisodeSteps"
            )

    def _is_exceeded(self, episodes: Collection[Recording]) -> bool:
        sizes = [episode.size for episode in episodes]
        return max(sizes) > self._each or sum(sizes) > self._together


def _too_large(episode: Recording, size: int) -> EnvError:
    return EnvError(
        f"episode {episode.index} has not ended after {len(episode.rewards):,} steps, and holds "
        f"{size / 2**20:,.0f} MiB. If this env never ends one, set env.maxEpisodeSteps; "
        "if its episodes are that large, raise health.maxEpisodeMemory"
    )


def _parts(episode: Recording) -> tuple[list[Any], ...]:
    return episode.observations, episode.actions, episode.infos, episode.extras, episode.rewards


def _size(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return sys.getsizeof(value) + (0 if value.flags.owndata else value.nbytes)
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return sys.getsizeof(value) + sum(map(_size, inner))
