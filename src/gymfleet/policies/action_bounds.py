"""Notices actions that lie outside their space. Envs differ in whether they clip those."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from gymfleet.episodes.recording import Recording
from gymfleet.leasing.tasks import TaskSpaces
from gymfleet.spec.benchmarks import BENCHMARKS
from gymfleet.wire.spaces import Space


def has_tight_bounds(benchmark: str | None) -> bool:
    """Whether the job has a benchmark whose actions must not be clipped to their space."""
    return benchmark in BENCHMARKS and BENCHMARKS[benchmark].has_tight_bounds


class ActionBounds:
    """Warns once of actions out of bounds. Checks many steps at once, so that a step costs little."""

    def __init__(self, benchmark: str | None = None) -> None:
        self._is_off = has_tight_bounds(benchmark)
        self.warnings: dict[str, str] = {}

    def check(self, episodes: Iterable[Recording], task_spaces: TaskSpaces) -> None:
        """Checks the new steps. Must run before a sink takes the episodes, since a sink may drop steps."""
        if self.warnings or self._is_off:
            return
        for episode in (actor for whole in episodes for actor in whole.actors):
            actions = episode.actions[max(0, episode.steps_checked - episode.start) :]
            episode.steps_checked = episode.start + len(episode.actions)
            if actions and (finding := _outside(task_spaces[episode.role][1], actions, "action")):
                self.warnings["policy bounds"] = (
                    f"the policy's actions lie outside their space: {finding}. The env gets them unchanged; "
                    "if it does not clip them itself, clip or scale them in the policy"
                )
                return


def _outside(space: Space, actions: Sequence[Any], name: str) -> str | None:
    """Describes the first value outside a Box. Discrete actions outside their space were refused earlier."""
    if isinstance(space, spaces.Box):
        values = np.array(actions)
        if space.dtype.kind == "f":  # type: ignore[union-attr]
            with np.errstate(over="ignore"):
                values = values.astype(space.dtype)  # a float64 may pass a float32 bound by its rounding
        outside = (values < space.low) | (values > space.high)
        if not outside.any():
            return None
        step, *index = np.argwhere(outside)[0]
        at = tuple(index)
        place = "".join(f"[{number}]" for number in index)
        return f"{name}{place} was {values[step][at]!s}, beyond {space.low[at]!s} to {space.high[at]!s}"
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, inner in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            if finding := _outside(inner, [action[key] for action in actions], f"{name}[{key!r}]"):
                return finding
    return None
