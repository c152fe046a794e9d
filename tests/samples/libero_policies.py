"""A policy that repeats the episodes of `libero_loop.py`, and a wrapper that kills its simulator."""

import os
import pickle
import signal
from pathlib import Path

import gymnasium
import numpy as np

from gymfleet import PolicyOutput

CHUNK = 5


def repeat(observations, context):
    """Raises unless it sees what the plain loop saw. Its state is the start and the step."""
    [task], [state] = context.task, context.state
    episodes = pickle.loads(Path(f"{task}.pickle").read_bytes())
    firsts = {
        episode["observations"][0]["pixels"]["agentview"].tobytes(): it for it, episode in episodes.items()
    }
    start, step = state or (firsts[observations["pixels"]["agentview"].tobytes()], 0)
    episode = episodes[start]
    seen = {
        "pixels": {name: frames[0] for name, frames in observations["pixels"].items()},
        "state": observations["state"][0],
    }
    np.testing.assert_equal(seen, episode["observations"][step])
    assert context.instruction == [episode["language"]]
    Path(f"seen-{task}-{start}-{step}").touch()
    actions = np.resize(episode["actions"][step : step + CHUNK], (1, CHUNK, 7))
    return PolicyOutput(actions, state=[(start, step + CHUNK)])


class KilledWhileGrasping(gymnasium.ActionWrapper):
    """Dies once for each task, when it has been told to grasp for that many steps."""

    def __init__(self, env, steps):
        super().__init__(env)
        self._steps, self._grasped = steps, 0

    def action(self, action):
        self._grasped = self._grasped + 1 if action[-1] > 0 else 0
        marker = Path(f"killed-{self.unwrapped.instruction}")
        if self._grasped == self._steps and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return action
