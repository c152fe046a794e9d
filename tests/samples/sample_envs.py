"""Real Gymnasium envs, each made to show one thing."""

import importlib.util
import os
import socket
import subprocess
import sys
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Walk(gymnasium.Env):
    """Episodes of 3 to 12 steps that depend on the seed and on every action."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, step_seconds=0.0):
        self.step_seconds = step_seconds

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.normal(size=2).astype(np.float32)
        self.left = int(self.np_random.integers(3, 13))
        return self.position.copy(), {}

    def step(self, action):
        time.sleep(self.step_seconds)
        self.position += action
        self.left -= 1
        return self.position.copy(), float(self.position[0]), self.left == 0, False, {"pid": self.pid()}

    def pid(self):
        return os.getpid()

    def worker(self):
        return os.environ.get("GYMFLEET_WORKER") or socket.gethostname()

    def can_import(self, module):
        return importlib.util.find_spec(module) is not None


class BrokenWorker(Walk):
    """It starts well and then fails every episode, in that worker or in a pod that has /tmp/broken."""

    def __init__(self, worker=None, step_seconds=0.0):
        super().__init__(step_seconds)
        self.broken_worker = worker

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.steps += 1
        if self.steps == 2 and (self.worker() == self.broken_worker or os.path.exists("/tmp/broken")):
            raise OSError("the GPU has fallen off the bus")
        return super().step(action)


class Forking(Walk):
    """Starts a helper in a session of its own, as a game engine's launcher does."""

    def __init__(self):
        super().__init__(step_seconds=0.002)
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(3600)"], start_new_session=True)


def storable_space():
    return spaces.Dict(
        {
            "half": spaces.Box(-1, 1, (2, 3), np.float16),
            "image": spaces.Box(0, 255, (96, 96, 3), np.uint8),
            "scalar": spaces.Box(-1, 1, (), np.float64),
            "parts": spaces.Tuple(
                [spaces.Discrete(3, start=-1), spaces.MultiBinary([2, 2]), spaces.Text(5, charset="aé")]
            ),
            "choices": spaces.MultiDiscrete([2, 3], dtype=np.int16),
        }
    )


def any_space():
    return spaces.Dict(
        {
            "storable": storable_space(),
            "sequence": spaces.Sequence(spaces.Discrete(4)),
            "stacked": spaces.Sequence(spaces.Box(0, 1, (2,)), stack=True),
            "graph": spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Discrete(3)),
            "either": spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (1,))]),
        }
    )


class Echo(gymnasium.Env):
    """Observes its last action, for three steps."""

    def __init__(self, storable=False):
        make = storable_space if storable else any_space
        self.observation_space, self.action_space = make(), make()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        info = {"count": np.int8(self.steps), "nested": {"pair": np.ones(2, np.float16)}, "word": "é"}
        return action, np.float32(0.1), False, self.steps == 3, info


class Opaque(Walk):
    def reset(self, **kwargs):
        observation, _ = super().reset(**kwargs)
        return observation, {"handle": sys.stdin, "fine": 1}


class Reports(Walk):
    """Tells what it was given, and what it finds around it."""

    def __init__(self, **kwargs):
        super().__init__()
        self.kwargs = kwargs

    def reset(self, **kwargs):
        observation, _ = super().reset(**kwargs)
        return observation, {
            "kwargs": self.kwargs,
            "display": os.environ.get("DISPLAY"),
            "draw": np.random.random(),
        }


class OwnSpace(Walk):
    observation_space = type("Odd", (gymnasium.Space,), {})()


def raises():
    raise RuntimeError("no licence for the simulator")


def needs_size(size):
    return Walk()


def not_an_env():
    return 42


def complains(text):
    raise ValueError(text)


class Varied(gymnasium.Env):
    """Observes a space of that `kind`. Everything depends on the generator, the options and the actions."""

    action_space = spaces.Discrete(3)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, kind):
        self.observation_space = {
            "box": spaces.Box(-1, 1, (3,), np.float32),
            "discrete": spaces.Discrete(50),
            "dict": spaces.Dict({"goal": spaces.Box(0, 1, (2,), np.float64), "keys": spaces.MultiBinary(3)}),
            "tuple": spaces.Tuple([spaces.Discrete(9, start=-4), spaces.Box(0, 1, (1, 2))]),
            "image": spaces.Box(0, 255, (84, 84, 3), np.uint8),
        }[kind]
        self.scale = 1.0
        self.engine = object()  # not data

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = (options or {}).get("length") or int(self.np_random.integers(2, 9))
        return self._observe(0), {"length": self.left}

    def step(self, action):
        self.left -= 1
        info = {"odd": {"left": np.int16(self.left)}} if self.left % 2 else {"word": "even"}
        ends, action = self.left == 0, int(action)
        return (
            self._observe(action),
            self.scale * self.np_random.random(),
            ends and action > 0,
            ends and action < 2,
            info,
        )

    def render(self):
        return np.full((4, 6, 3), self.left, np.uint8)

    def scaled(self, number, offset=0):
        return self.scale * number + offset

    def divide(self):
        return 1 / 0

    def _observe(self, action):
        self.observation_space.seed(int(self.np_random.integers(2**31) + action))
        return self.observation_space.sample()


class Told(Walk):
    """Has an instruction that depends on the seed, in its info and as an attribute."""

    def reset(self, *, seed=None, options=None):
        observation, _ = super().reset(seed=seed)
        self.mission = f"walk {self.left} steps"
        return observation, {"goal": f"stop after {self.left}", "steps": self.left}
