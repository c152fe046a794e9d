"""Meta-World's MT10 and MT50, with the camera that LeRobot's checkpoints were trained on."""

import functools
import importlib.util
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from gymfleet.simulator.benchmarks.env import BenchmarkEnv, View, require
from gymfleet.simulator.lookup import suggestion
from gymfleet.simulator.problems import RecipeError
from gymfleet.wire.benchmark import Benchmark

_GOALS, _GOAL_SEED = 50, 42
_CORNER2_POSITION = (0.75, 0.075, 0.7)
_MT10 = """reach push pick-place door-open drawer-open drawer-close button-press-topdown peg-insert-side
    window-open window-close"""
# In LeRobot's order, since its results know a task by its place in the group.
_MT50 = {
    "easy": """button-press button-press-topdown button-press-topdown-wall button-press-wall coffee-button
        dial-turn door-close door-lock door-open door-unlock drawer-close drawer-open faucet-close faucet-open
        handle-press handle-press-side handle-pull handle-pull-side lever-pull plate-slide plate-slide-back
        plate-slide-back-side plate-slide-side reach reach-wall window-close window-open peg-unplug-side""",
    "medium": """basketball bin-picking box-close coffee-pull coffee-push hammer peg-insert-side push-wall
        soccer sweep sweep-into""",
    "hard": "assembly hand-insert pick-out-of-hole pick-place push push-back",
    "very_hard": "shelf-place disassemble stick-pull stick-push pick-place-wall",
}


def _tasks(names: str, **fields: str) -> list[dict[str, Any]]:
    return [{"name": name, **fields, "kwargs": {"task": name}} for name in names.split()]


def _benchmark(summary: str, tasks: list[dict[str, Any]]) -> Benchmark:
    return Benchmark(
        summary=summary,
        factory=f"{__name__}:MetaWorld",
        extra="metaworld",
        packages=["metaworld", "mujoco", "lerobot"],
        starts=_GOALS,
        protocol=[
            f"Episode n of a task has goal n of the {_GOALS} that Meta-World's MT1 draws from the seed "
            f"{_GOAL_SEED}. lerobot-eval draws a new goal from each episode's seed instead.",
            "An episode ends at its first success, or after 500 steps.",
            "The state is Meta-World's 39 numbers, which include the goal and do not name the task.",
            "The camera corner2, if it is observed, has 480 pixels, and is moved closer and turned upright "
            "as in LeRobot.",
            "The instruction is LeRobot's sentence if the simulators had lerobot. Otherwise it "
            "is the task's name with spaces, which is not what published checkpoints were trained on.",
        ],
        spec={
            "env": {
                "tasks": tasks,
                "maxEpisodeSteps": 500,
                "resetOptions": {"start": "$episode"},
                "instruction": {"attribute": "instruction"},
                "success": {"key": "success", "when": "any"},
            },
            "rendering": {"mode": "egl"},
            "evaluate": {"episodes": _GOALS},
        },
    )


BENCHMARKS = {
    "metaworld/mt10": _benchmark("Ten table-top tasks for a Sawyer arm", _tasks(_MT10)),
    "metaworld/mt50": _benchmark(
        "All of Meta-World's tasks, in four groups by difficulty",
        [task for group, names in _MT50.items() for task in _tasks(names, group=group)],
    ),
}


class MetaWorld(BenchmarkEnv):
    """One task with its stored goals.

    By default a success ends any episode but a lock-step one, whose trainer would lose the later rewards.
    """

    CAMERAS = ("corner2",)
    OTHER_CAMERAS = ("corner", "corner3", "topview", "behindGripper", "gripperPOV")
    SIZE = (480, 480)
    OPTIONS = ("start",)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 80}  # noqa: RUF012
    control_hz = 80

    def __init__(self, view: View, task: str, terminate_on_success: bool | None = None) -> None:
        require("metaworld", "metaworld")
        metaworld: Any = importlib.import_module("metaworld")
        super().__init__(view, spaces.Box(-np.inf, np.inf, (39,), np.float64))
        known = {name.removesuffix("-v3"): kind for name, kind in metaworld.ALL_V3_ENVIRONMENTS.items()}
        if task not in known:
            hint = suggestion(str(task), known) or "; one is reach"
            raise RecipeError("spec.env.kwargs.task", f"Meta-World has no task {task}{hint}")
        self.instruction = _lerobots_instructions().get(f"{task}-v3", task.replace("-", " "))
        self._terminate_on_success = terminate_on_success
        self._goals = metaworld.MT1(f"{task}-v3", seed=_GOAL_SEED).train_tasks
        self._env = known[task](render_mode="rgb_array", width=self.width, height=self.height)
        self._env.max_path_length = math.inf  # the job has the limit
        self.action_space = self._env.action_space
        # The MuJoCo back end looks for these two.
        self.model = self._env.model
        self.mujoco_renderer = self._env.mujoco_renderer
        self.model.camera("corner2").pos = _CORNER2_POSITION

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        import mujoco  # type: ignore[import-untyped]

        super().reset(seed=seed, options=options)
        start = self.pick_start(options, _GOALS)
        self._env.set_task(self._goals[start or 0])
        if start is None:
            self._env._freeze_rand_vec = False
            self._env.seeded_rand_vec = True
            self._env.np_random = self.np_random
        # Meta-World's reset would place some goals' markers by where the last episode has left the puck.
        mujoco.mj_resetData(self.model, self._env.data)
        mujoco.mj_forward(self.model, self._env.data)
        state, info = self._env.reset()
        return self.observe(state), info

    def step(self, action: Any) -> Any:
        state, reward, _, _, info = self._env.step(action)
        ends = not self.is_lock_step if self._terminate_on_success is None else self._terminate_on_success
        return self.observe(state), reward, ends and bool(info["success"]), False, info

    def frame(self, camera: str) -> Any:
        self.mujoco_renderer.camera_id = self.model.camera(camera).id
        frame = self._env.render()
        # With a corner camera left in the renderer, the back end would turn videos a second time.
        self.mujoco_renderer.camera_id = -1
        return np.ascontiguousarray(frame[::-1, ::-1] if camera.startswith("corner") else frame)

    def close(self) -> None:
        self._env.close()


@functools.cache
def _lerobots_instructions() -> dict[str, str]:
    """The installed LeRobot's sentence for each task. Importing LeRobot to ask would load torch."""
    package = importlib.util.find_spec("lerobot")
    for folder in (package and package.submodule_search_locations) or ():
        for path in Path(folder).rglob("metaworld_config.json"):
            return dict(json.loads(path.read_text())["TASK_DESCRIPTIONS"])
    return {}
