"""An env and policies whose scores are known in advance."""

import os
import random
import signal
import subprocess
import time

import gymnasium
import numpy as np

STEPS = 4
HIT, BREAK = 1, 2


class Aim(gymnasium.Env):
    """It starts at a distance below 1. A step with the action HIT succeeds, and BREAK raises.

    `scene`, as an attribute or an option, makes the distance that many hundredths. Frames show the action.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, size=1, key="is_success", seeded=True, seconds=0.0, brittle_at=-1, render_mode=None):
        self.observation_space = gymnasium.spaces.Box(0, STEPS, (size + 1,), np.float64)
        self.key, self.seeded, self.seconds, self.render_mode = key, seeded, seconds, render_mode
        self.scene, self._brittle_at = None, brittle_at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._distance = self.np_random.random() if self.seeded else random.SystemRandom().random()
        scene = (options or {}).get("scene", self.scene)
        if scene == self._brittle_at:
            raise RuntimeError("this scene is broken")
        self._distance = self._distance if scene is None else scene / 100
        self._steps, self._action, self._is_trial = 0, 0, seed == 0
        self._frames = 0
        return self._observe(), {}

    def step(self, action):
        if action == BREAK and not self._is_trial:
            raise RuntimeError("the arm has broken")
        time.sleep(self.seconds)
        self._steps, self._action = self._steps + 1, int(action)
        info = {"distance": {"start": self._distance}, "frames": self._frames}
        info |= {self.key: action == HIT} if self.key else {}
        return self._observe(), self._action + self._distance, False, self._steps == STEPS, info

    def render(self):
        self._frames += 1
        frame = np.zeros((32, 48, 3), np.uint8)
        frame[:, 8 * self._steps : 8 * self._steps + 8, self._action] = 255
        return frame

    def _observe(self):
        return np.array([self._distance] + [self._steps] * (self.observation_space.shape[0] - 1))


def reaching(reach, lets_go=False, breaks_beyond=1.0, loads=None, dies=None):
    """A factory. It hits what is within `reach`; if it `lets_go`, not at the last step.

    `loads` is a file that gets a line when a copy loads. With `dies`, it is killed once, mid-episode.
    """
    if loads:
        with open(loads, "a") as file:
            print(reach, os.getpid(), file=file)

    def act(observations):
        distance, step = observations[:, 0], observations[:, 1]
        if dies and (step == 2).any() and not os.path.exists(dies):
            open(dies, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        hits = (distance < reach) & ~(lets_go & (step == STEPS - 1))
        return np.where(distance > breaks_beyond, BREAK, hits * HIT)

    return act


def from_checkpoint(path):
    """A factory. Another process reads the file, which Python sees as little as native code."""
    return reaching(float(subprocess.check_output(["cat", path])))


def trained(checkpoint, loads=None, **more):
    """A factory. The checkpoint, or its file `reach`, holds a number. `loads` notes what was read."""
    path = os.path.join(checkpoint, "reach") if os.path.isdir(checkpoint) else checkpoint
    with open(path) as file:
        text = file.read()
    if loads:
        with open(loads, "a") as file:
            print(os.path.basename(checkpoint), text or "nothing", os.getpid(), file=file)
    return reaching(float(text), **more)


def guessing(observations):
    """No seed decides its actions."""
    return np.array([random.SystemRandom().choice([0, HIT]) for _ in observations])
