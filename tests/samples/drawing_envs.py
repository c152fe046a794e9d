"""Envs that count what they draw, and a policy whose chunks depend on the frames that it reads."""

import time

import gymnasium
import numpy as np
from gymnasium import spaces

from gymfleet.simulator.rendering.clock import DRAWING

SIDE, STEPS = 16, 10
_PICTURE = spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)


class Dot(gymnasium.Env):
    """`render` draws a dot, and with `flaw` also changes the episode. The info counts the episode's draws."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    action_space = spaces.Box(-1, 1, (1,), np.float32)
    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, flaw=None, render_mode=None, seconds=0):
        self._flaw, self.render_mode, self._seconds = flaw, render_mode, seconds

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.steps, self.draws = self.np_random.random(), 0, 0
        return self._observe(), {}

    def step(self, action):
        self.position += float(action[0]) + self.np_random.random()
        self.steps += 1
        observation = self._observe()
        return observation, self.position, self.steps == STEPS, False, self._info()

    def render(self):
        time.sleep(self._seconds)
        self.draws += 1
        frame = np.full(_PICTURE.shape, 1, np.uint8)
        frame[0, int(self.position * 5) % SIDE] = int(self.position * 999) % 200 + 50
        if self._flaw == "random" or (self._flaw == "late" and self.steps == 6):
            self.np_random.random()
        elif self._flaw == "late push" and self.steps >= 6:
            self.position += 0.1
        elif self._flaw == "global random":
            np.random.random()
        elif self._flaw == "trail":
            frame[1, : self.draws] = 255
        return frame

    def _observe(self):
        return np.float32([self.position])

    def _info(self):
        return {"draws": self.draws}


class OwnCamera(Dot):
    """Draws its own pictures, unless `draw_frames` is off. Only with `counts` does the info tell."""

    observation_space = spaces.Dict(
        state=Dot.observation_space, pixels=_PICTURE, depth=spaces.Box(0, 9, (SIDE, SIDE))
    )

    def __init__(self, counts=True, **kwargs):
        super().__init__(**kwargs)
        self.draw_frames, self._counts = False, counts

    def _observe(self):
        state = super()._observe() * (np.nan if self._flaw == "nan" and self.steps == 2 else 1)
        if self.draw_frames:
            return {"state": state, "pixels": self.render(), "depth": np.ones((SIDE, SIDE), np.float32)}
        if self._flaw == "raises":
            raise RuntimeError("no picture to reuse")
        return {"state": state, "pixels": np.zeros(0), "depth": np.full((SIDE, SIDE), np.nan)}

    def _info(self):
        clock = {"clock": time.monotonic()} if self._flaw == "clock" else {}
        return super()._info() if self._counts else clock


def look(observations):
    """Chunks of 4 actions."""
    pixels = observations["pixels"] if isinstance(observations, dict) else observations
    seen = pixels.reshape(len(pixels), -1).sum(axis=1)
    return np.sin(seen[:, None, None] + np.arange(4)[:, None]).astype(np.float32)


def ask(observation, context, infer):
    """An adapter for the stand-in of openpi's server."""
    seen = np.float32(observation["pixels"].sum() % 7 / 7)
    return infer({"observation": np.full(2, seen)})["actions"][:, :1]


class Clocked(gymnasium.Wrapper):
    """Tells the simulator's count of drawing."""

    def any_action(self):
        return self.action_space.sample()

    def drawing_time(self):
        return DRAWING.nanoseconds

    def drawing_time_after_own_frame(self):
        self.unwrapped.render()
        return DRAWING.nanoseconds
