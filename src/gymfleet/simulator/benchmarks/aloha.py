"""ALOHA's two simulated tasks, as LeRobot evaluates them."""

from typing import Any

import numpy as np
from gymnasium import spaces

from gymfleet.simulator.benchmarks.env import FIELD, BenchmarkEnv, View, require
from gymfleet.simulator.problems import RecipeError
from gymfleet.wire.benchmark import Benchmark

# gym-aloha rules this MuJoCo out, but pip only warns if it is installed afterwards.
_TOO_NEW = (3, 9)


def _benchmark(task: str, summary: str, success: str, instruction: str) -> Benchmark:
    return Benchmark(
        summary=summary,
        factory=f"{__name__}:Aloha",
        extra="aloha",
        packages=["gym-aloha", "dm-control", "mujoco"],
        has_tight_bounds=True,  # the elbows rest at 1.16; random actions from wider ones make MuJoCo diverge
        protocol=[
            "50 episodes with the seeds 1000 to 1049, as in LeRobot, of at most 400 steps.",
            f"An episode succeeds and ends when {success}, which has the reward 4.",
            "The policy sees a frame of 640 by 480 pixels from above, and the positions of 14 joints.",
            "Actions are joint angles. They may exceed the declared -1 to 1, so do not clip them.",
        ],
        spec={
            "env": {
                "kwargs": {"task": task},
                "maxEpisodeSteps": 400,
                "instruction": instruction,
                "success": {"key": "is_success", "when": "any"},
            },
            "rendering": {"mode": "egl", "observe": "both"},
            "evaluate": {"episodes": 50, "firstSeed": 1000},
        },
    )


# The instructions are the task labels of LeRobot's datasets, which checkpoints know word for word.
BENCHMARKS = {
    "aloha/transfer-cube": _benchmark(
        "transfer_cube",
        summary="Hand a cube from one arm to the other",
        success="the left gripper touches the cube off the table",
        instruction="Pick up the cube with the right arm and transfer it to the left arm.",
    ),
    "aloha/insertion": _benchmark(
        "insertion",
        summary="Put a peg into a socket, with two arms",
        success="the peg touches the socket's pin",
        instruction="Insert the peg into the socket.",
    ),
}


class Aloha(BenchmarkEnv):
    """gym-aloha's env, without the three cameras that it would draw at every step."""

    CAMERAS = ("top",)
    OTHER_CAMERAS = ("angle", "front_close", "left_wrist", "right_wrist")
    SIZE = (480, 640)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012
    control_hz = 50

    def __init__(self, view: View, task: str) -> None:
        _require_packages()
        from gym_aloha.env import AlohaEnv

        super().__init__(view, spaces.Box(-np.inf, np.inf, (14,), np.float64))
        self._env = AlohaEnv(task)
        self.action_space = self._env.action_space
        control = self._env._env
        control.task.get_observation = control.task.get_qpos
        self._env._format_raw_obs = lambda joints: joints
        self._physics = control.physics
        self.model = self._physics.model.ptr  # the MuJoCo back end looks for it
        self.model.vis.global_.offheight = self.height
        self.model.vis.global_.offwidth = self.width

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed, options=options)
        if seed is None or seed >= 2**32:
            # gym-aloha would place the objects by the system's entropy, or refuse the seed.
            seed = int(self.np_random.integers(2**32))
        state, info = self._env.reset(seed=seed)
        return self.observe(state), info

    def step(self, action: Any) -> Any:
        state, *rest = self._env.step(np.asarray(action))
        return self.observe(state), *rest

    def frame(self, camera: str) -> Any:
        return np.ascontiguousarray(self._physics.render(self.height, self.width, camera))

    def close(self) -> None:
        self._physics.free()


def _require_packages() -> None:
    """Checks MuJoCo before gym-aloha is imported, which a wrong one may already break."""
    require("mujoco", "aloha")
    import mujoco  # type: ignore[import-untyped]

    if tuple(map(int, mujoco.__version__.split(".")[:2])) >= _TOO_NEW:
        message = f"gym-aloha does not work with MuJoCo {mujoco.__version__}; install mujoco<3.9"
        raise RecipeError(FIELD, message)
    require("gym_aloha.env", "aloha")
