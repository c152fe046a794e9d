"""An env whose frames say which step of which episode they show, even after lossy encoding."""

import os
import time

import gymnasium
import numpy as np

SIDE = 48
_IMAGE = gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)


def frame_of(draw, step, camera):
    frame = np.full((SIDE, SIDE, 3), (40 + 160 * draw, 20 + 25 * (step % 9), 60 + 120 * camera), np.uint8)
    frame[:16, :16] = 255
    return frame


class Arm(gymnasium.Env):
    """An episode has 3 to 8 steps, by its draw, and succeeds at its last if that is below `reach`.

    With `gate`, a folder, the episode with `slow_seed` does not end before `others` other ones have.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 12.5}  # noqa: RUF012
    dt = 0.05
    action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
    observation_space = gymnasium.spaces.Dict(
        joints=gymnasium.spaces.Box(0, 99, (2,), np.float64), top=_IMAGE, wrist=_IMAGE
    )

    def __init__(self, reach=0.5, seconds=0.0, gate=None, slow_seed=None, others=0, render_mode=None):
        self._reach, self._seconds, self.render_mode = reach, seconds, render_mode
        self._gate, self._slow_seed, self._others = gate, slow_seed, others

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._seed, self._draw, self._steps = seed, self.np_random.random(), 0
        return self._observe(), {"words": f"reach spot {int(self._draw * 3)}"}

    def step(self, action):
        time.sleep(self._seconds)
        self._steps += 1
        ends = self._steps >= 3 + int(self._draw * 6)
        if self._gate and self._seed == self._slow_seed:
            time.sleep(0.02)
            ends = ends and len(os.listdir(self._gate)) >= self._others
        elif self._gate and ends and self._seed > 100:
            open(os.path.join(self._gate, str(self._seed)), "w").close()
        info = {"is_success": ends and self._draw < self._reach}
        return self._observe(), float(action[0]), ends, False, info

    def render(self):
        return frame_of(self._draw, self._steps, 0)

    def _observe(self):
        cameras = {name: frame_of(self._draw, self._steps, at) for at, name in enumerate(("top", "wrist"))}
        return {"joints": np.array([self._draw, self._steps % 99]), **cameras}


def follow(observations):
    return (observations["joints"] / [1, 99]).astype(np.float32)


class Noise(gymnasium.Env):
    """Frames that do not compress."""

    action_space = gymnasium.spaces.Discrete(2)
    observation_space = gymnasium.spaces.Box(0, 255, (224, 224, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        return self._observe(), 0.0, False, False, {}

    def _observe(self):
        return self.np_random.integers(0, 256, self.observation_space.shape, np.uint8)
