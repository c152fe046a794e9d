"""PushT, as LeRobot evaluates it."""

from typing import Any

from gymnasium import spaces

from gymfleet.simulator.benchmarks.env import BenchmarkEnv, View, require
from gymfleet.wire.benchmark import Benchmark

BENCHMARKS = {
    "pusht": Benchmark(
        summary="Push a T-shaped block onto its target",
        factory=f"{__name__}:PushT",
        extra="pusht",
        packages=["gym-pusht", "pymunk", "pygame", "pygame-ce"],
        protocol=[
            "50 episodes with the seeds 1000 to 1049, as in LeRobot, of at most 300 steps.",
            "An episode succeeds and ends when the block covers more than 95% of the target.",
            "The policy sees a 96-pixel frame from above, and the pusher's position.",
        ],
        spec={
            "env": {
                "maxEpisodeSteps": 300,
                "instruction": "Push the T-shaped block onto the T-shaped target.",
                "success": {"key": "is_success", "when": "any"},
            },
            "rendering": {"observe": "both"},
            "evaluate": {"episodes": 50, "firstSeed": 1000, "metrics": [{"key": "coverage", "over": "max"}]},
        },
    )
}


class PushT(BenchmarkEnv):
    """gym-pusht's env, which draws only when it is asked for a frame."""

    CAMERAS = ("top",)
    SIZE = (96, 96)
    OPTIONS = ("reset_to_state",)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    control_hz = 10

    def __init__(self, view: View, block_cog: Any = None, damping: float | None = None) -> None:
        require("gym_pusht.envs", "pusht")
        from gym_pusht.envs import PushTEnv

        super().__init__(view, spaces.Box(0, 512, (2,), float))  # type: ignore[arg-type]
        self._env = PushTEnv(
            block_cog=block_cog,
            damping=damping,
            observation_width=self.width,
            observation_height=self.height,
            visualization_width=view.width or 384,
            visualization_height=view.height or 384,
        )
        self.action_space = self._env.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed, options=options)
        self._env._last_action = None  # or a video's first frame would mark the last episode's action
        state, info = self._env.reset(seed=seed, options=options)
        return self.observe(state[:2]), info

    def step(self, action: Any) -> Any:
        state, *rest = self._env.step(action)
        return self.observe(state[:2]), *rest

    def frame(self, camera: str) -> Any:
        return self._env._render()

    def render(self) -> Any:
        """A video's frame, which is larger than the policy's and marks the action."""
        return self._env.render()
