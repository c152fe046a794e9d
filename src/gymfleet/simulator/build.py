"""Turns a recipe into an env."""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from gymfleet.simulator import old_gym
from gymfleet.simulator.action_masks import with_masks_in_info
from gymfleet.simulator.agents import (
    AgentsChecker,
    AgentsEnv,
    AgentsObservePixels,
    as_gymnasium,
    is_pettingzoo,
)
from gymfleet.simulator.arguments import MistypedArgument, as_expected, parameters_of
from gymfleet.simulator.backends.backend import Backend
from gymfleet.simulator.backends.engine import Env
from gymfleet.simulator.backends.mujoco import NamedCameras
from gymfleet.simulator.benchmarks.env import View
from gymfleet.simulator.disturbances import DelayedActions, Noise, NoisyActions
from gymfleet.simulator.lookup import import_callable, import_module, suggestion
from gymfleet.simulator.problems import RecipeError, blaming
from gymfleet.simulator.rendering.camera import Camera, ObservePixels
from gymfleet.simulator.rendering.skipping import FrameSkipper, only_draws, switch_on
from gymfleet.simulator.reset_settings import reset_options
from gymfleet.simulator.time_limits import extend_inner_limits, limited
from gymfleet.simulator.training_wrappers import scored, unscored_warning
from gymfleet.simulator.validity import STEP_PARTS, ObservationChecker, valid_parts, valid_reward
from gymfleet.wire.lease_messages import Reset
from gymfleet.wire.messages import Recipe
from gymfleet.wire.spaces import describe_space, restore_space
from gymfleet.wire.values import WireError
from gymfleet.wire.variation import ACTION_DELAY, ACTION_NOISE, OBSERVATION_NOISE, Variation

_PETTINGZOO = 'a PettingZoo env is made by a factory, such as "pettingzoo.classic.connect_four_v3:env"'


@dataclass(eq=False)
class Instance:
    """One env, and what a simulator keeps beside it."""

    env: Env
    task: int
    # The camera sits below the job's wrappers, which may turn frames into anything.
    camera: Camera | None
    # What `gymnasium.make` needs to build this env again, if it can.
    gymnasium_spec: str | None
    inspector: ObservationChecker
    skipper: FrameSkipper
    # The innermost layer, if the env is one of PettingZoo's.
    game: AgentsEnv | None = None
    has_played: bool = False

    def __post_init__(self) -> None:
        # What is reset and stepped: `env`, under the wrappers that its holder's episodes need.
        self.played = self._undisturbed = self.env
        self.observation_noise: Noise | None = None
        self._purpose = False, False

    def prepare_for(self, request: Reset) -> str | None:
        """Wraps `played` as the request needs, and returns any warning. A lease has one kind of reset."""
        purpose = request.independent, request.scored
        self.played, self.observation_noise = self._undisturbed, None
        if purpose == self._purpose:
            return None
        self._purpose = purpose
        self.played = scored(self.env) if request.scored else self.env
        if request.independent:
            self.played = with_masks_in_info(self.played)
        self._undisturbed = self.played
        return unscored_warning(self.env) if request.independent and not request.scored else None

    def disturb(self, variation: Variation, seed: int, number: int) -> None:
        """Gives the coming episode its delay or its noise, if the variation is of such a kind."""
        kind, value = variation
        if kind == ACTION_DELAY:
            self.played = DelayedActions(self.played, int(value))
        elif kind == ACTION_NOISE:
            self.played = NoisyActions(self.played, Noise(self.env.action_space, value, seed, number))
        elif kind == OBSERVATION_NOISE:
            self.observation_noise = Noise(self.env.observation_space, value, seed, number)

    def step_unread(self, action: Any) -> tuple[None, Any, Any, Any, Any]:
        """Takes a step whose observation nobody reads. The observation is checked here, and dropped."""
        result = self.skipper.step(self.played, action)
        observation, reward, terminated, truncated, info = valid_parts(result, STEP_PARTS)
        reward = valid_reward(reward)
        self.inspector.inspect(self.skipper.blanked(observation))
        return None, reward, terminated, truncated, info


def build_instance(recipe: Recipe, task: int, backend: Backend) -> Instance:
    """Builds one env. `task` is a position in the recipe's tasks, or 0 if there are none.

    If pixels are observed and `recipe.frame_shapes` lacks the task, the env is used to try its camera.
    """
    made, env = _bare_env(recipe, task, backend)
    game = made if isinstance(made, AgentsEnv) else None
    named = NamedCameras(env, recipe.cameras) if recipe.cameras else None
    camera = Camera(env, recipe, backend.engines) if recipe.has_camera else None
    if camera and recipe.observe != "state":
        if task not in recipe.frame_shapes:
            _try_camera(camera, recipe, task, backend)
        observer = AgentsObservePixels if game else ObservePixels
        env = observer(camera, recipe.observe == "both", recipe.frame_shapes[task], named)
    elif camera:
        env = camera
    if not game:  # a game has had them, as PettingZoo's wrappers
        env = _wrapped(env, recipe, _require_env)
    try:
        observations = restore_space(describe_space(env.observation_space))
        describe_space(env.action_space)
    except WireError as error:
        raise RecipeError("spec.env", f"{error}; convert it with a wrapper") from None
    quiet = any(engine.has_wrong_bounds(env) for engine in backend.engines)
    inspector = (AgentsChecker if game else ObservationChecker)(observations, recipe.out_of_space, quiet)
    skipper = FrameSkipper(env, must_render=task in recipe.must_render)
    return Instance(env, task, camera, _gymnasium_spec(made, recipe), inspector, skipper, game)


def _wrapped(env: Any, recipe: Recipe, require: Callable[[object, str], Any]) -> Any:
    """The env in the job's wrappers. `require` checks what each returns."""
    for index, (reference, kwargs) in enumerate(recipe.wrappers):
        field = f"spec.env.wrappers[{index}]"
        with blaming(f"{field}.factory"):
            wrapper = import_callable(reference)
        wrapped = _call(wrapper, wrapper, (env,), _expected(kwargs, wrapper, field), field)
        env = require(wrapped, f"{field}.factory")
    return env


def _try_camera(camera: Camera, recipe: Recipe, task: int, backend: Backend) -> None:
    """Notes in the recipe the shape of the task's frames, and whether they must all be drawn."""
    options = reset_options(recipe, task, 0)

    def reset() -> None:
        camera.reset(seed=0, **{"options": options} if options else {})
        for engine in backend.engines:
            engine.note_reset(camera)

    def reset_anew() -> None:
        for engine in backend.engines:
            engine.forget_episodes(camera)
        reset()

    switch_on(camera)
    reset()
    recipe.frame_shapes[task] = camera.render().shape
    if isinstance(camera.unwrapped, AgentsEnv) or not only_draws(camera, reset_anew):
        recipe.must_render.append(task)


def _bare_env(recipe: Recipe, task: int, backend: Backend) -> tuple[Env, Env]:
    """Returns the env twice: as it was made, and as the engines have adopted it."""
    for index, module in enumerate(recipe.imports):
        with blaming(f"spec.env.imports[{index}]"):
            import_module(module)
    with _as_task(recipe, task) as recipe:
        if recipe.factory:
            with blaming("spec.env.factory"):
                factory = import_callable(recipe.factory)
            view = {"view": View(**recipe.view)} if recipe.benchmark else {}
            made = _from_callable(factory, recipe, backend, view)
        else:
            with blaming("spec.env.id"):
                made = _from_id(str(recipe.id), recipe, backend)
        env = made
        for engine in backend.engines:
            env = engine.adopt(env, recipe)
        return made, env


@contextlib.contextmanager
def _as_task(recipe: Recipe, task: int) -> Iterator[Recipe]:
    """Yields the recipe with the task's own fields. An error in one of those is blamed on the task."""
    if not recipe.tasks:
        yield recipe
        return
    name, env_id, kwargs = recipe.tasks[task]
    try:
        yield replace(
            recipe,
            id=env_id or recipe.id,
            factory=None if env_id else recipe.factory,
            kwargs=dict(sorted((recipe.kwargs | kwargs).items())),
            max_episode_steps=recipe.task_limits.get(name, recipe.max_episode_steps),
        )
    except RecipeError as error:
        own = [f"kwargs.{key}" for key in kwargs] + ["id"] * bool(env_id)
        if (field := error.field.removeprefix("spec.env.")) in own:
            error.field = f"spec.env.tasks[{task}].{field}"
        raise


def _gymnasium_spec(env: Env, recipe: Recipe) -> str | None:
    if recipe.id and not recipe.wrappers and recipe.observe == "state" and env.spec:
        with contextlib.suppress(TypeError, ValueError):
            return env.spec.to_json()
    return None


def _from_id(name: str, recipe: Recipe, backend: Backend) -> Env:
    if name.startswith("pettingzoo") or recipe.type == "pettingzoo":
        raise RecipeError("spec.env.id", f"is for Gymnasium's envs; {_PETTINGZOO}")
    module, _, name = name.rpartition(":")
    namespace = name.rpartition("/")[0]
    if module:
        import_module(module)
    elif name not in gymnasium.registry and namespace.isidentifier() and find_spec(namespace):
        import_module(namespace)
    if name not in gymnasium.registry:
        if old := old_gym.registration(name):
            return _from_old_gym(old, recipe, backend)
        cure = "; install its package, or list the module that registers it in env.imports"
        hint = suggestion(name, gymnasium.registry) or cure
        raise RecipeError("spec.env.id", f"no env is registered as {name}{hint}")
    creator: Any = gymnasium.registry[name].entry_point
    if creator is None:
        raise RecipeError("spec.env.id", f"{name} is only a vector env; list its envs in env.tasks")
    try:
        if isinstance(creator, str):
            import_module(creator.partition(":")[0])
            creator = load_env_creator(creator)
        kwargs = backend.begin_build(name, _kwargs_for(creator, recipe, gymnasium.registry[name].kwargs))
        if recipe.max_episode_steps:
            kwargs["max_episode_steps"] = recipe.max_episode_steps
        env: Env = _call(gymnasium.make, creator, (name,), kwargs, "spec.env")
    except gymnasium.error.DependencyNotInstalled as error:
        raise RecipeError("spec.env.id", str(error)) from None
    if recipe.max_episode_steps:
        extend_inner_limits(env, recipe.max_episode_steps)
    return env


def _from_old_gym(spec: Any, recipe: Recipe, backend: Backend) -> Env:
    """Calls the entry point itself: `gym.make` would add wrappers that assume its own version's API."""
    factory = import_callable(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    kwargs = getattr(spec, "kwargs", None) or getattr(spec, "_kwargs", {})
    limit = recipe.max_episode_steps or spec.max_episode_steps
    return _from_callable(factory, replace(recipe, max_episode_steps=limit), backend, kwargs)


def _from_callable(
    factory: Callable[..., Any], recipe: Recipe, backend: Backend, registered: dict[str, Any]
) -> Env:
    kwargs = backend.begin_build(None, registered | _kwargs_for(factory, recipe, registered))
    made = _call(factory, factory, (), kwargs, "spec.env")
    if recipe.type == "pettingzoo" or (is_pettingzoo(made) and recipe.type != "external"):
        return as_gymnasium(_wrapped(_require_game(made, "spec.env.factory"), recipe, _require_game), recipe)
    env = _require_env(old_gym.converted(made), "spec.env.factory")
    return limited(env, recipe.max_episode_steps) if recipe.max_episode_steps else env


def _kwargs_for(creator: Any, recipe: Recipe, registered: dict[str, Any]) -> dict[str, Any]:
    accepts = any(p.name == "render_mode" or p.kind is p.VAR_KEYWORD for p in parameters_of(creator))
    wanted = {"render_mode": "rgb_array"} if recipe.has_camera and accepts else {}
    return wanted | _expected(recipe.kwargs, creator, "spec.env", registered)


def _expected(
    kwargs: dict[str, Any], creator: Any, field: str, registered: dict[str, Any] | None = None
) -> dict[str, Any]:
    try:
        return as_expected(kwargs, creator, registered)
    except MistypedArgument as error:
        raise RecipeError(f"{field}.kwargs.{error.name}", str(error)) from None


def _call(
    function: Callable[..., Any], creator: Any, args: tuple[Any, ...], kwargs: dict[str, Any], field: str
) -> Any:
    """Calls `function`, and blames the manifest if `creator`, which gets the kwargs, rejects their names."""
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        parameters = parameters_of(creator)
        known = [it.name for it in parameters if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]
        unknown = re.search(r"unexpected keyword argument '(.*?)'", str(error))
        if unknown and unknown[1] in kwargs:
            passes_on = any(it.kind is it.VAR_KEYWORD for it in parameters)  # so it takes more than it names
            hint = suggestion(unknown[1], known) or f"; it takes {', '.join(known) or 'none'}" * (
                not passes_on
            )
            raise RecipeError(f"{field}.kwargs.{unknown[1]}", f"no such argument{hint}") from None
        missing = re.search(r"missing \d+ required [\w-]+ arguments?: '(\w+)'", str(error))
        if missing and missing[1] in known and missing[1] not in kwargs:
            raise RecipeError(f"{field}.kwargs", f"{missing[1]} is required") from None
        raise


def _require_game(value: object, field: str) -> Any:
    if not is_pettingzoo(value):
        got = type(value).__qualname__
        raise RecipeError(field, f"must return PettingZoo's ParallelEnv or AECEnv, and returned a {got}")
    return value


def _require_env(value: object, field: str) -> Env:
    if not isinstance(value, gymnasium.Env):
        raise RecipeError(field, f"must return a gymnasium.Env, and returned a {type(value).__qualname__}")
    return value
