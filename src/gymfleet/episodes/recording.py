"""An episode while it runs."""

import copy
import functools
import pickle
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from gymfleet.episodes.batches import SpaceMismatch, join_steps, part_of, split_rows, stack, without_steps
from gymfleet.episodes.episode import Episode, Fragment
from gymfleet.episodes.success import USUAL_RULE, SuccessRule
from gymfleet.episodes.video import Video
from gymfleet.errors import PolicyError
from gymfleet.wire.spaces import Space
from gymfleet.wire.values import Buffer

Choice = tuple[Any, dict[str, Any], Any]
"""An action, the extras to keep with it, and the policy's state after it."""


def unpickled(data: Buffer, what: str) -> Any:
    """Load what a shared policy's replica has pickled, perhaps in another image."""
    try:
        return pickle.loads(data)
    except Exception as error:
        raise PolicyError(f"a shared policy's {what} must be plain data: {error}") from None


@dataclass(frozen=True)
class PickledState:
    """A shared policy's state and the episode's generator. A runner may lack the classes in the state."""

    data: bytes

    def load(self) -> tuple[Any, np.random.Generator]:
        state, rng = unpickled(self.data, "state in fragments")
        return state, rng


@dataclass
class Recording:
    """The steps of a running episode, in lists that grow. `slot` is its env's position."""

    index: int
    seed: int
    slot: int
    observations: list[Any] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    infos: list[dict[Any, Any]] = field(default_factory=list)
    extras: list[dict[str, Any]] = field(default_factory=list)
    terminated: bool = False
    truncated: bool = False
    policy_version: int = 0
    task: str | None = None
    # The name of its agent in an env of several, or of its behaviour in a scene.
    agent: str | None = None
    # The episode's number within its task.
    number: int = 0
    instruction: str | None = None
    success_rule: SuccessRule = USUAL_RULE
    video: Video | None = None
    # What the policy has chosen, and the simulator has not carried out yet.
    planned: list[Choice] = field(default_factory=list)
    state: Any = None
    # The steps that have left as fragments, and the policy's state after them.
    start: int = 0
    state_at_start: Any = None
    # The bytes of memory that this many of its steps hold.
    size: int = 0
    steps_weighed: int = 0
    # How many of its actions have been compared with their space's bounds.
    steps_checked: int = 0
    # Whether the policy has drawn from Python's or numpy's global generator for it.
    has_drawn: bool = False
    # For an agent of a match, what seeds those generators: the match's seed, and the call's number.
    turn: tuple[int, int] | None = None
    # Whether its steps leave as a trainer's fragments, for which torch modules keep the mode they came in.
    for_training: bool = False
    # What a sink remembers of the steps that it has dropped.
    kept: Any = None
    # The streams that take large leaves out of `observations`, by each leaf's keys.
    streams: dict[Any, Any] = field(default_factory=dict)
    # The steps that have gone into the streams, and their bytes.
    streamed: int = 0
    streamed_bytes: int = 0

    @classmethod
    def of(cls, episode: Episode, observation_space: Space, action_space: Space) -> Self:
        """The reverse of `as_episode`, without the video."""
        return cls(
            episode.index,
            episode.seed,
            0,
            [part_of(observation_space, episode.observations, row) for row in range(len(episode.infos))],
            [part_of(action_space, episode.actions, row) for row in range(len(episode))],
            episode.rewards.tolist(),
            episode.infos,
            split_rows(episode.extras, len(episode), "extras"),
            episode.terminated,
            episode.truncated,
            task=episode.task,
            agent=episode.agent,
            number=episode.index,
            instruction=episode.instruction,
            success_rule=episode.success_rule,
        )

    @property
    def role(self) -> Any:
        """The key of its spaces."""
        return self.task if self.agent is None else (self.task, self.agent)

    @property
    def actors(self) -> Iterable["Recording"]:
        """The recordings for which a policy chooses actions."""
        return (self,)

    @property
    def is_new(self) -> bool:
        return not (self.start or self.actions)

    @property
    def has_ended(self) -> bool:
        return self.terminated or self.truncated

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        # The env's own generator is seeded with `seed` alone; the second word sets this one apart.
        return np.random.default_rng([self.seed, 1])

    @property
    def has_used_rng(self) -> bool:
        return "rng" in vars(self)

    def add_step(self, row: Sequence[Any]) -> bool:
        """Record the first planned action and its row from `step`. Return whether the episode has ended."""
        action, extra, self.state = self.planned.pop(0)
        observation, reward, self.terminated, self.truncated, info = row
        self.actions.append(action)
        self.extras.append(extra)
        self.observations.append(observation)
        self.rewards.append(reward)
        self.infos.append(info)
        return bool(self.terminated or self.truncated)

    def as_episode(self, observation_space: Space, action_space: Space) -> Episode:
        video = self.video.finish() if self.video else None
        return Episode(
            **self._steps(observation_space, action_space), video=video, success_rule=self.success_rule
        )

    def take_fragment(self, observation_space: Space, action_space: Space) -> Fragment:
        """Take out the steps since the last fragment."""
        steps = self._steps(observation_space, action_space)
        state = self.state.load()[0] if isinstance(self.state, PickledState) else copy.deepcopy(self.state)
        fragment = Fragment(**steps, start=self.start, state=self.state_at_start, next_state=state)
        self.state_at_start = state
        self.drop_steps()
        return fragment

    def drop_steps(self) -> None:
        """Drop all but what the next step needs."""
        self.start += len(self.rewards)
        self.observations, self.infos = self.observations[-1:], self.infos[-1:]
        self.actions, self.rewards, self.extras = [], [], []

    def joined_extras(self) -> Any:
        try:
            return join_steps(self.extras, "the policy's extras") if any(self.extras) else {}
        except SpaceMismatch as error:
            raise PolicyError(str(error)) from None

    def _steps(self, observation_space: Space, action_space: Space) -> dict[str, Any]:
        return {
            "index": self.index,
            "seed": self.seed,
            "observations": stack(observation_space, self.observations, "the observation"),
            "actions": stack(action_space, self.actions, "the action"),
            "rewards": np.array(self.rewards, np.float64),
            "terminated": self.terminated,
            "truncated": self.truncated,
            "infos": self.infos,
            "extras": self.joined_extras(),
            "policy_version": self.policy_version,
            "task": self.task,
            "instruction": self.instruction,
            "agent": self.agent,
        }


def closing_fragment(last: Fragment, observation_space: Space, action_space: Space) -> Fragment:
    """A fragment of no steps, which says that the episode was cut off after `last`."""
    return replace(
        last,
        observations=part_of(observation_space, last.observations, slice(-1, None)),
        actions=part_of(action_space, last.actions, slice(0)),
        rewards=last.rewards[:0],
        truncated=True,
        infos=last.infos[-1:],
        extras=without_steps(last.extras),
        start=last.start + len(last),
        state=last.next_state,
    )


def add_steps(episodes: Sequence[Recording], rows: Sequence[Sequence[Any]]) -> list[Recording]:
    """Record a step of each episode. Return the episodes that ended."""
    return [episode for episode, row in zip(episodes, rows, strict=True) if episode.add_step(row)]
