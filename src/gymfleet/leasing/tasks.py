"""Which of a job's tasks a sampler or an env gets."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gymnasium.vector import AutoresetMode

from gymfleet.errors import UsageError
from gymfleet.leasing.agents import plays_matches
from gymfleet.simulator.lookup import suggestion
from gymfleet.spec.capabilities import capabilities_of
from gymfleet.wire.messages import Built, Description
from gymfleet.wire.spaces import Space, restore_space
from gymfleet.wire.values import encode

_SPACES = ("observation_space", "action_space")
_NAMES_SHOWN = 8
_USUAL_VIDEO_RATE, _FASTEST_VIDEO_RATE = 30, 240
TaskSpaces = Mapping[Any, tuple[Space, Space]]
"""Spaces by `Recording.role`: a task's name or None, or that with an agent's. Equal ones share one tuple."""


def for_task(description: Description, task: str | None) -> Description:
    """The description of one task, or for None, of all the tasks, which must then have equal spaces."""
    if task is None:
        return _for_all(description) if len(description.tasks) > 1 else description
    if not isinstance(task, str):
        raise TypeError(f"task must be a task's name or None, not {task!r:.60}")
    if task not in description.tasks:
        names = list(description.tasks)
        listed = ", ".join(names[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)
        hint = suggestion(task, names) or (f"; it has {listed}" if names else "; it has no env.tasks")
        raise UsageError(f"the job has no task {task!r:.120}{hint}")
    return replace(description, **description.tasks[task], tasks={task: {}})


def for_lockstep(description: Description, task: str | None) -> Description:
    """The task's description, as from `for_task`. Raises if its envs cannot be stepped from outside."""
    if capabilities_of(description.env_type).calls_in:
        raise UsageError(
            "simulators of env type external step themselves, so nothing can step them; use a sampler"
        )
    own = for_task(description, task)
    if plays_matches(own):
        raise UsageError(
            "this env has several agents, and Gymnasium's API has one; use fleet.parallel_env(), a sampler, "
            "or RLlib with a multi-agent config"
        )
    if len(own.agents) > 1:
        raise UsageError(
            f"this scene has the behaviours {', '.join(own.agents)}, and a batch of envs has one; use a "
            "sampler with agents=, or RLlib with a multi-agent config"
        )
    return own


def require_autoreset_mode(description: Description, mode: AutoresetMode) -> None:
    """Refuses next-step autoreset for a scene, whose agents begin their next episode at once."""
    resets_one_env = capabilities_of(description.env_type).resets_one_env
    if mode is mode.NEXT_STEP and description.envs_per_simulator > 1 and not resets_one_env:
        raise UsageError(
            "with next-step autoreset the agents of a Unity scene would get actions that no policy chose; "
            'use vector_env(n, autoreset_mode="SameStep"), Stable-Baselines3, RLlib or a sampler'
        )


def require_whole_scenes(description: Description, envs: int) -> None:
    """Refuses a number of envs that would leave some of a scene's agents without a policy."""
    if (agents := len(description.seats)) and envs % agents:
        raise UsageError(
            f"the scene has {agents} agents, and all need actions, so the number of envs must be a multiple "
            f"of {agents}, not {envs}"
        )


def rebuilds_for_each_task(description: Description) -> bool:
    """Whether each change of task builds an env, as in a simulator that has room for only one."""
    return len(description.tasks) > 1 and description.envs_per_simulator == 1


def spaces_of(description: Description) -> tuple[Space, Space]:
    """The observation space and the action space."""
    return restore_space(description.observation_space), restore_space(description.action_space)


def spaces_by_task(description: Description) -> TaskSpaces:
    """The observation space and action space of each task, and of each agent in it."""
    restored: dict[bytes, tuple[Space, Space]] = {}
    by_role = {}
    for task in description.tasks or (None,):
        own = for_task(description, task)
        described: dict[Any, Any] = {(task, agent): pair for agent, pair in own.agents.items()}
        for role, pair in {task: [own.observation_space, own.action_space], **described}.items():
            key = encode(list(pair))
            if key not in restored:
                restored[key] = restore_space(pair[0]), restore_space(pair[1])
            by_role[role] = restored[key]
    return by_role


def success_rule_of(description: Description, task: str | None) -> tuple[str | None, str | None]:
    """The `key` and `when` of that task's `env.success`."""
    key, when = description.success_rules.get(task, (None, None))
    return key, when


def video_rate(description: Built) -> float:
    """A video's frames per second: the rate of steps, which is real time, if a player can show that."""
    for rate in (description.steps_per_second, description.metadata.get("render_fps")):
        if isinstance(rate, numbers.Real) and 1 <= float(rate) <= _FASTEST_VIDEO_RATE:
            return float(rate)
    return _USUAL_VIDEO_RATE


def task_at(names: Sequence[str], turn: int) -> str | None:
    """The task whose turn it is, or None in a job without tasks."""
    return names[turn % len(names)] if names else None


def different_spaces(tasks: dict[str, dict[str, Any]], of_first: object) -> str | None:
    """Describes the first space that differs from the first task's, or returns None if all are equal."""
    for name, own in tasks.items():
        for key in filter(own.__contains__, _SPACES):
            first, other = (f"{restore_space(space)!s:.150}" for space in (getattr(of_first, key), own[key]))
            what = f"the {key.replace('_', ' ')} of {next(iter(tasks))}"
            return f"{what} is {first}, and that of {name} is {other}"
    return None


def _for_all(description: Description) -> Description:
    if difference := different_spaces(description.tasks, description):
        raise UsageError(
            f"tasks with different spaces cannot share a batch or a dataset: {difference}; "
            "ask for one with task=, or make them alike with env.wrappers",
            "spec.env.tasks",
        )
    limits: list[Any] = [
        own.get("max_episode_steps", description.max_episode_steps) for own in description.tasks.values()
    ]
    longest = None if None in limits else max(limits)
    return replace(description, gymnasium_spec=None, max_episode_steps=longest)
