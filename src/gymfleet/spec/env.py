"""`spec.env`"""

import fnmatch
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, WithJsonSchema, field_validator, model_validator
from pydantic.alias_generators import to_snake

from gymfleet.spec import patterns
from gymfleet.spec.base import MAX_INT32, FreeForm, Model, Rule, require_small
from gymfleet.spec.benchmarks import BENCHMARKS, task_names, why_unknown
from gymfleet.spec.capabilities import Capabilities, capabilities_of
from gymfleet.spec.health import Seconds
from gymfleet.spec.instruction import Instruction
from gymfleet.spec.names import LAUNCHED_MODULE
from gymfleet.spec.problems import did_you_mean
from gymfleet.wire.placeholder import PLACEHOLDER, texts_in, uses_number

# The env reaches pods in an environment variable: Linux caps one at 128 KiB, and escaping can double it.
MAX_ENV_BYTES = 48 * 1024
MAX_TASKS = 256

Module = Annotated[str, Field(pattern=patterns.MODULE, max_length=253)]
Attribute = Annotated[str, Field(pattern=patterns.ATTRIBUTE, max_length=253)]
Requirement = Annotated[str, Field(pattern=patterns.REQUIREMENT, max_length=512)]
Id = Annotated[str, Field(min_length=1, max_length=253)]
InfoKey = Annotated[str, Field(pattern=patterns.LINE, max_length=253)]
Line = Annotated[str, Field(pattern=patterns.LINE, max_length=512)]
_LIKE_PLACEHOLDER = re.compile(r"\$[{(]?\s*(ep[a-z_]*|index|seed)\s*[})]?", re.IGNORECASE)


def _without_misspelt_placeholder(entries: dict[str, Any]) -> dict[str, Any]:
    """Refuses a misspelt `$episode`, which as plain text would give every episode the same start."""
    for match in (match for text in texts_in(entries) for match in _LIKE_PLACEHOLDER.finditer(text)):
        if not match[0].startswith(PLACEHOLDER) or (match[0] == match.string != PLACEHOLDER):
            raise ValueError(f"has {match[0]:.40}; write {PLACEHOLDER} for the episode's number in its task")
    return entries


def _known_benchmark(name: str) -> str:
    if problem := why_unknown(name):
        raise ValueError(problem)
    return name


BenchmarkName = Annotated[
    str, AfterValidator(_known_benchmark), WithJsonSchema({"type": "string", "enum": list(BENCHMARKS)})
]
Steps = Annotated[int, Field(ge=1, le=MAX_INT32)]
TaskName = Annotated[str, Field(pattern=patterns.LINE, max_length=100)]
ResetEntries = Annotated[FreeForm, AfterValidator(_without_misspelt_placeholder)]


class Success(Model):
    """What counts as success."""

    key: InfoKey | None = None
    """The key of `info` that is true, or at least 1, on success. By default `is_success`, or else
    `success`."""
    when: Literal["any", "last"] | None = None
    """Whether that must hold at any step, or at the last. By default `last` for `is_success`, and `any` for
    other keys."""


class Wrapper(Model):
    """One wrapper around the env."""

    factory: Attribute
    """`module:callable`, called with the env and `kwargs`, such as `gymnasium.wrappers:ClipAction`."""
    kwargs: FreeForm = Field(default_factory=dict)
    """Keyword arguments of the wrapper."""


class Task(Model):
    """One variant of the env."""

    name: TaskName
    """What policies, `info`, results and `task=` call it."""
    group: TaskName | None = None
    """Results have a row for the tasks of each group, and one for the groups' average."""
    id: Id | None = None
    """Instead of `env.id` or `env.factory`."""
    kwargs: FreeForm = Field(default_factory=dict)
    """Added to `env.kwargs`, whose keys they replace."""
    max_episode_steps: Steps | None = None
    """Instead of `env.maxEpisodeSteps`."""
    instruction: Instruction | None = None
    """Instead of `env.instruction`."""
    success: Success | None = None
    """Instead of `env.success`."""
    reset_options: ResetEntries = Field(default_factory=dict)
    """Added to `env.resetOptions`, whose keys they replace."""
    reset_attributes: ResetEntries = Field(default_factory=dict)
    """Added to `env.resetAttributes`, whose keys they replace."""


class Unity(Model):
    """The Unity player to start."""

    executable: Line
    """The Linux player: a path in `source`, or an absolute one. `.x86_64` may be left out."""
    args: list[Line] = Field(default_factory=list, max_length=64)
    """More arguments for it. The port, the log and whether it has graphics are set for you."""
    behavior: Line | None = None
    """The scene's only behaviour, to have that checked. Leave it out for a scene with several."""
    time_scale: float = Field(default=20, ge=1, le=100)
    """How much faster than real time the scene runs."""
    environment_parameters: dict[str, float] = Field(default_factory=dict, max_length=256)
    """Numbers that the scene reads from `Academy.Instance.EnvironmentParameters`."""


class External(Model):
    """The gateway to which simulators call in."""

    observation_space: FreeForm | None = None
    """Such as `{box: {shape: [4], low: -1, high: 1}}`. Without it, the spaces are those of `env.id` or
    `env.factory`."""
    action_space: FreeForm | None = None
    """Such as `{discrete: 2}`."""
    idle_seconds: Seconds = 300
    """An episode that gets no call for this long is dropped."""
    action_timeout_seconds: Seconds = 30
    """How long `get_action` waits for a sampler's policy."""
    max_open_episodes: int = Field(default=1000, ge=1, le=100_000)
    """In each worker."""
    max_body_bytes: int = Field(default=4 * 2**20, ge=1024, le=32 * 2**20)
    """The largest body that one call may have, in bytes."""
    local_port: Annotated[int, Field(ge=1, le=65_535)] | None = None
    """The port of the API in a local run, on 127.0.0.1. By default, any free one."""

    rules = (
        Rule(
            "set both observationSpace and actionSpace, or neither",
            "has(self.observationSpace) == has(self.actionSpace)",
            lambda it: (it.observation_space is None) == (it.action_space is None),
        ),
    )


def _not_with(kind: str, fields: str) -> Rule:
    return Rule(
        f"type {kind} takes none of {fields}",
        f"self.type != '{kind}' || !({' || '.join(f'has(self.{name})' for name in fields.split(', '))})",
        lambda env: env.type != kind or env.model_fields_set.isdisjoint(map(to_snake, fields.split(", "))),
    )


class Env(Model):
    """How to build the env."""

    type: Literal["gymnasium", "pybullet", "mujoco", "atari", "pettingzoo", "unity", "external"] = "gymnasium"
    """`gymnasium` runs any Gymnasium env, with the checks of the engine that it uses. `pybullet`, `mujoco`
    and `atari` also import that engine first. `pettingzoo` runs the env of several agents that `factory`
    returns. `unity` runs an ML-Agents player. `external` serves simulators that call in."""
    id: Id | None = None
    """A Gymnasium id, such as `CartPole-v1`. Set this, `factory` or `benchmark`."""
    factory: Attribute | None = None
    """`module:callable` that returns a `gymnasium.Env` or a PettingZoo env. Set this, `id` or `benchmark`."""
    benchmark: BenchmarkName | None = None
    """A built-in benchmark. It fills in the fields of its protocol that you leave out, here and in
    `rendering`, `health` and `evaluate`."""
    imports: list[Module] = Field(default_factory=list, max_length=64)
    """Modules to import first, such as those that register ids."""
    kwargs: FreeForm = Field(default_factory=dict)
    """Keyword arguments of the env's constructor, or of the factory."""
    max_episode_steps: Steps | None = None
    """Truncate episodes after this many steps. It replaces the `TimeLimit` of the id or of the factory."""
    wrappers: list[Wrapper] = Field(default_factory=list, max_length=64)
    """Applied in order, after the time limit and `rendering.observe`. A PettingZoo env gets them first."""
    tasks: list[Task] = Field(default_factory=list, max_length=MAX_TASKS)
    """Variants of the env that one fleet serves. Episodes take them in turn."""
    only: list[TaskName] = Field(default_factory=list, max_length=MAX_TASKS, exclude=True)
    """Keep only the tasks whose name or group matches one of these patterns, such as `goal-*`."""
    instruction: Instruction | None = None
    """What the policy is asked to do, which it gets as `context.instruction`. Either text, or `{info: KEY}`
    or `{attribute: NAME}` to read it from the env after each reset."""
    success: Success | None = None
    """What counts as an episode's success."""
    reset_options: ResetEntries = Field(default_factory=dict)
    """The `options` of each `reset`. `$episode` stands for the episode's number in its task, from 0."""
    reset_attributes: ResetEntries = Field(default_factory=dict)
    """Attributes of the env to set before each `reset`. `$episode` is as in `resetOptions`."""
    requirements: list[Requirement] = Field(default_factory=list, max_length=64)
    """Lines of a pip requirements file, installed for the simulators alone."""
    python: Line | None = None
    """The simulators' interpreter, 3.10 or later: a path, or a name on the PATH. By default, gymfleet's own,
    and for `unity` that of the `unity` image."""
    unity: Unity | None = None
    """With type `unity`, its player."""
    external: External | None = None
    """With type `external`, its spaces and limits."""

    rules = (
        Rule(
            "type unity and the field unity go together",
            "(self.type == 'unity') == has(self.unity)",
            lambda env: (env.type == "unity") == (env.unity is not None),
        ),
        Rule(
            "the field external needs type external",
            "self.type == 'external' || !has(self.external)",
            lambda env: env.type == "external" or env.external is None,
        ),
        _not_with("unity", "id, factory, imports, kwargs, maxEpisodeSteps, wrappers, tasks"),
        _not_with("pettingzoo", "id, benchmark"),
        _not_with("external", "maxEpisodeSteps, wrappers, tasks, python"),
        Rule(
            "a benchmark brings its own env, so it takes no id or factory, and no type unity or external",
            "!has(self.benchmark) || !(has(self.id) || has(self.factory) || "
            "self.type in ['unity', 'external'] || (has(self.tasks) && self.tasks.exists(it, has(it.id))))",
            lambda env: (
                not env.benchmark
                or (env.can.seeds_episodes and not (env.id or env.factory or any(it.id for it in env.tasks)))
            ),
        ),
        Rule(
            "the env types unity and external are not reset for each episode, so no resetOptions or "
            "resetAttributes",
            "!(self.type in ['unity', 'external']) || !(has(self.resetOptions) || has(self.resetAttributes))",
            lambda env: (
                env.can.resets_one_env
                or env.model_fields_set.isdisjoint({"reset_options", "reset_attributes"})
            ),
        ),
        Rule(
            "type external takes its spaces from exactly one of id, factory and external.observationSpace",
            "self.type != 'external' || [has(self.id), has(self.factory), "
            "has(self.external) && has(self.external.observationSpace)].exists_one(given, given)",
            lambda env: (
                env.type != "external"
                or [env.id, env.factory, env.external and env.external.observation_space].count(None) == 2
            ),
        ),
        Rule(
            "set exactly one of id, factory and benchmark, or give every task an id",
            "self.type in ['unity', 'external'] || has(self.benchmark) || "
            "(has(self.id) || has(self.factory) ? has(self.id) != has(self.factory) : "
            "has(self.tasks) && size(self.tasks) > 0 && self.tasks.all(task, has(task.id)))",
            lambda env: (
                not env.can.seeds_episodes
                or env.benchmark
                or (
                    not (env.id and env.factory)
                    and bool(env.id or env.factory or (env.tasks and all(task.id for task in env.tasks)))
                )
            ),
        ),
        Rule(
            "two tasks have the same name",
            "!has(self.tasks) || self.tasks.all(a, self.tasks.exists_one(b, a.name == b.name))",
            lambda env: len({task.name for task in env.tasks}) == len(env.tasks),
        ),
    )

    @field_validator("factory", "imports")
    @classmethod
    def _rename_launched(cls, given: Any) -> Any:
        """Stored results name the module of `launch(env=...)` by the place that it had then."""
        if isinstance(given, list):
            return [cls._rename_launched(name) for name in given]
        return given and given.replace("gymfleet.local.launched_env", LAUNCHED_MODULE)

    @field_validator("tasks")
    @classmethod
    def _check_names_in_benchmark(cls, tasks: list[Task], info: ValidationInfo) -> list[Task]:
        """A task that the benchmark does not have needs kwargs that say what it is."""
        known = task_names(benchmark) if (benchmark := info.data.get("benchmark")) else []
        for task in tasks:
            if known and task.name not in known and not task.kwargs:
                raise ValueError(f"the benchmark has no task {task.name}; {did_you_mean(task.name, known)}")
        return tasks

    @field_validator("only")
    @classmethod
    def _drop_other_tasks(cls, only: list[str], info: ValidationInfo) -> list[str]:
        """Nothing else reads `only`, so a run can resume with other patterns as with other tasks."""
        tasks: list[Task] | None = info.data.get("tasks")
        if not only or tasks is None:
            return only
        names = list(dict.fromkeys([*(it.group for it in tasks if it.group), *(it.name for it in tasks)]))
        kept = set()
        for pattern in only:
            matches = [name for name in names if name == pattern or fnmatch.fnmatchcase(name, pattern)]
            if not matches:
                group = next((it.group for it in tasks if it.name.startswith(f"{pattern}-")), None)
                hint = did_you_mean(group or pattern, names) if names else "the env has no tasks"
                raise ValueError(f"{pattern} matches no task; {hint}")
            kept.update(matches)
        tasks[:] = [task for task in tasks if task.name in kept or task.group in kept]
        return only

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        require_small("the env", self.plain(), MAX_ENV_BYTES)
        return self

    @model_validator(mode="after")
    def _check_instruction(self) -> Self:
        if isinstance(self.instruction, dict) and not self.can.resets_one_env:
            raise ValueError(f"type {self.type} has no reset to read an instruction from; give it as text")
        return self

    @property
    def _by_task(self) -> Mapping[str | None, "Task | Env"]:
        """The tasks by name. Without any, the env stands in for one, under None."""
        return {task.name: task for task in self.tasks} or {None: self}

    @property
    def task_keys(self) -> list[str | None]:
        """The tasks' names, or only None if there are no tasks."""
        return list(self._by_task)

    @property
    def instructions(self) -> dict[str | None, str | dict[str, str]]:
        """Each task's instruction, if it has one. In a job without tasks the key is None."""
        given = {name: task.instruction or self.instruction for name, task in self._by_task.items()}
        return {name: instruction for name, instruction in given.items() if instruction}

    @property
    def success_rules(self) -> dict[str | None, list[str | None]]:
        """Each task's success key and `when`, keyed as in `instructions`."""
        given = {name: task.success or self.success for name, task in self._by_task.items()}
        return {name: [success.key, success.when] for name, success in given.items() if success}

    @property
    def success_keys(self) -> dict[str | None, str | None]:
        return {task: key for task, (key, _) in self.success_rules.items()}

    @property
    def resets(self) -> dict[str | None, list[dict[str, Any]]]:
        """Each task's reset options and attributes, keyed as in `instructions`."""
        given = {
            name: [self.reset_options | task.reset_options, self.reset_attributes | task.reset_attributes]
            for name, task in self._by_task.items()
        }
        return {name: both for name, both in given.items() if any(both)}

    @property
    def numbers_its_starts(self) -> bool:
        """Whether two episodes of any task differ even if they have the same seed."""
        return sum(map(uses_number, self.resets.values())) == len(self._by_task)

    @property
    def stored_starts(self) -> int | None:
        """How many different episodes a task has, if each takes the next of a benchmark's stored starts."""
        if self.benchmark and any(it[0].get("start") == PLACEHOLDER for it in self.resets.values()):
            return BENCHMARKS[self.benchmark].starts
        return None

    def step_limit(self, task: Task) -> int | None:
        return task.max_episode_steps or self.max_episode_steps

    def of_task(self, name: str | None) -> Self:
        """This env with only that task."""
        return self.model_copy(update={"tasks": [task for task in self.tasks if task.name == name]})

    @property
    def can(self) -> Capabilities:
        """What the env's simulators can do."""
        return capabilities_of(self.type)

    @property
    def label(self) -> str:
        if not self.can.seeds_episodes:
            return self.unity.executable.rpartition("/")[2] if self.unity else "external"
        if self.benchmark:
            return self.benchmark
        if len(self.tasks) > 1:
            return f"{len(self.tasks)} tasks"
        return (self.tasks[0].id if self.tasks else None) or self.id or str(self.factory)
