"""Meta-World, where the constructor's seed fixes the goals, and reset() ignores its seed."""

import sys
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import seeding

from gymfleet.simulator.backends.engine import Engine, Env
from gymfleet.simulator.lookup import suggestion
from gymfleet.simulator.problems import RecipeError
from gymfleet.wire.messages import Recipe

_ID_PREFIX = "Meta-World/"
_ONE_GOAL = (f"{_ID_PREFIX}goal_observable", f"{_ID_PREFIX}goal_hidden")
_GOAL = slice(36, 39)
_DRAWS_GOALS = "sample_tasks_on_reset"


class MetaWorld(Engine):
    """Makes goals follow the job's seed and the episode's."""

    def __post_init__(self) -> None:
        self._seed = self.recipe.seed % 2**32
        self._base = sys.modules["metaworld.sawyer_xyz_env"].SawyerXYZEnv
        _take_over_goals(self.module, self._base, self._seed)

    def begin_build(self, name: str | None, kwargs: dict[str, Any]) -> dict[str, Any]:
        if name and name.startswith(_ID_PREFIX) and "env_name" in kwargs:
            known = self.module.ALL_V3_ENVIRONMENTS
            if (task := str(kwargs["env_name"]).partition("-goal-")[0]) not in known:
                hint = suggestion(task, known) or "; one is reach-v3"
                raise RecipeError("spec.env.kwargs.env_name", f"Meta-World has no task {task}{hint}")
        return {"seed": self._seed} | kwargs if name in _ONE_GOAL else kwargs

    def adopt(self, env: Env, recipe: Recipe) -> Env:
        bare: Any = env.unwrapped
        if not isinstance(bare, self._base):
            return env
        if str(recipe.id).rpartition(":")[2] in _ONE_GOAL and "seed" not in recipe.kwargs:
            # The seed was ours, and would give all envs the same goals until a reset brings one.
            bare._freeze_rand_vec = False
            bare.seeded_rand_vec = True
            bare._np_random = None
        env = _Seeded(env)
        space = env.observation_space
        if recipe.out_of_space != "warn" and isinstance(space, gymnasium.spaces.Box) and space.low.ndim == 1:
            # The space bounds the goal to [0, 0, 0], so clipping would erase it.
            low, high = space.low.copy(), space.high.copy()
            if not (low[_GOAL].any() or high[_GOAL].any()):
                low[_GOAL], high[_GOAL] = -np.inf, np.inf
                env.observation_space = gymnasium.spaces.Box(low, high, dtype=low.dtype.type)
        return env

    def has_wrong_bounds(self, env: Env) -> bool:
        """Meta-World declares wrong bounds for the goal, and too tight ones for the hand."""
        return isinstance(env.unwrapped, self._base)


class _Seeded(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Seeds the env's generator before a reset draws the goal from it. The option `goal` picks a goal."""

    def reset(self, **kwargs: Any) -> Any:
        if (seed := kwargs.get("seed")) is not None:
            bare = self.unwrapped
            bare._np_random, bare._np_random_seed = seeding.np_random(seed)
        goal = (kwargs.get("options") or {}).get("goal")
        if goal is None:
            return self.env.reset(**kwargs)
        self._set_goal(goal)
        draws = self.get_wrapper_attr(_DRAWS_GOALS)
        self.set_wrapper_attr(_DRAWS_GOALS, False)
        try:
            return self.env.reset(**kwargs)
        finally:
            self.set_wrapper_attr(_DRAWS_GOALS, draws)

    def _set_goal(self, goal: Any) -> None:
        field = "spec.env.resetOptions.goal"
        if not self.has_wrapper_attr(_DRAWS_GOALS):
            raise RecipeError(field, "this env has no list of goals; use the id Meta-World/MT1")
        goals = self.get_wrapper_attr("tasks")
        if not (isinstance(goal, (int, np.integer)) and 0 <= goal < len(goals)):
            raise RecipeError(
                field, f"the task has the goals 0 to {len(goals) - 1}, and no goal {goal!r:.40}"
            )
        self.get_wrapper_attr("set_task")(goals[goal])


def _take_over_goals(metaworld: Any, base: Any, job_seed: int) -> None:
    """Benchmarks that were given no seed get the job's, and each set of goals is drawn once and quickly."""
    make_tasks = metaworld._make_tasks
    drawn: dict[str, list[Any]] = {}

    def goals(classes: Any, args_kwargs: Any, kwargs_override: Any, seed: int | None = None) -> list[Any]:
        given = (classes, args_kwargs, kwargs_override, job_seed if seed is None else seed)
        if (key := repr((given, metaworld._N_GOALS))) not in drawn:
            # Each goal costs a reset, mostly for the hand to settle, which changes no goal.
            settle = base._reset_hand
            base._reset_hand = lambda env, steps=0: settle(env, 1)
            try:
                drawn[key] = make_tasks(*given)
            finally:
                base._reset_hand = settle
        return list(drawn[key])

    metaworld._make_tasks = goals
