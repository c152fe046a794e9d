"""`spec.env`"""

import json
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from gymfleet.spec import patterns
from gymfleet.spec.base import MAX_INT32, FreeForm, Model, Rule

# The env reaches pods in an environment variable: Linux caps one at 128 KiB, and escaping can double it.
MAX_ENV_BYTES = 48 * 1024
MAX_TASKS = 256

Module = Annotated[str, Field(pattern=patterns.MODULE, max_length=253)]
Attribute = Annotated[str, Field(pattern=patterns.ATTRIBUTE, max_length=253)]
Id = Annotated[str, Field(min_length=1, max_length=253)]


class Wrapper(Model):
    factory: Attribute
    """`module:callable`, called with the env and `kwargs`, such as `gymnasium.wrappers:ClipAction`."""
    kwargs: FreeForm = Field(default_factory=dict)
    """Keyword arguments of the wrapper."""


class Task(Model):
    name: str = Field(pattern=patterns.TASK_NAME, max_length=100)
    """What policies, `info`, results and `task=` call it."""
    id: Id | None = None
    """Instead of `env.id` or `env.factory`."""
    kwargs: FreeForm = Field(default_factory=dict)
    """Added to `env.kwargs`, whose keys they replace."""


class Env(Model):
    type: Literal["gymnasium", "pybullet", "mujoco", "atari"] = "gymnasium"
    """The back end. `pybullet` checks the physics connection and sets up its renderer. `mujoco` notices
    divergence, and seeds Meta-World. `atari` registers ale-py's games."""
    id: Id | None = None
    """A Gymnasium id, such as `CartPole-v1`. Set this or `factory`."""
    factory: Attribute | None = None
    """`module:callable` that returns a `gymnasium.Env`. Set this or `id`."""
    imports: list[Module] = Field(default_factory=list, max_length=64)
    """Modules to import first, such as those that register ids."""
    kwargs: FreeForm = Field(default_factory=dict)
    """Keyword arguments of the env's constructor, or of the factory."""
    max_episode_steps: Annotated[int, Field(ge=1, le=MAX_INT32)] | None = None
    """Truncate episodes after this many steps. By default, the limit registered with the id."""
    wrappers: list[Wrapper] = Field(default_factory=list, max_length=64)
    """Applied in order, after the time limit and `rendering.observe`."""
    tasks: list[Task] = Field(default_factory=list, max_length=MAX_TASKS)
    """Variants of the env that one fleet serves. Episodes take them in turn."""

    rules = (
        Rule(
            "set exactly one of id and factory, or give every task an id",
            "has(self.id) || has(self.factory) ? has(self.id) != has(self.factory) : "
            "has(self.tasks) && size(self.tasks) > 0 && self.tasks.all(task, has(task.id))",
            lambda env: (
                not (env.id and env.factory)
                and bool(env.id or env.factory or (env.tasks and all(task.id for task in env.tasks)))
            ),
        ),
        Rule(
            "two tasks have the same name",
            "!has(self.tasks) || self.tasks.all(a, self.tasks.exists_one(b, a.name == b.name))",
            lambda env: len({task.name for task in env.tasks}) == len(env.tasks),
        ),
    )

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        size = len(json.dumps(self.plain()))
        if size > MAX_ENV_BYTES:
            raise ValueError(
                f"is {size:,} bytes as JSON, and the limit is {MAX_ENV_BYTES:,}; "
                "put large arguments in a file that the env reads"
            )
        return self

    @property
    def label(self) -> str:
        if len(self.tasks) > 1:
            return f"{len(self.tasks)} tasks"
        return (self.tasks[0].id if self.tasks else None) or self.id or str(self.factory)
