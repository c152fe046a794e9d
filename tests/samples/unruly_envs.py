"""Real envs that misbehave in real ways."""

import ctypes
import os
import random
import signal
import subprocess
import sys
import time

import gymnasium
import numpy as np
from gymnasium import spaces

BAD_STEP = 3
HELPER = "import time; time.sleep(3601)"
_hoard = []


def segfault(env):
    ctypes.string_at(0)


def abort(env):
    os.abort()


def exit_at_once(env):
    os._exit(3)


def sys_exit(env):
    sys.exit(3)


def exception(env):
    raise ConnectionError("the licence server has gone")


def hang_in_python(env):
    while True:
        pass


def hang_in_c(env):
    """With the GIL held, and deaf to every signal that can be ignored."""
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_IGN)
    ctypes.PyDLL(None).pause()


def disconnect(env):
    sys.modules["pybullet"].disconnect(env.client)


def nan(env):
    env.position[1] = np.nan


def nan_reward(env):
    env.bonus = np.nan


def out_of_space(env):
    env.position[1] = 250


def leak(env):
    _hoard.append(b"x" * 40 * 2**20)


def leak_without_end(env):
    while True:
        _hoard.append(b"x" * 4 * 2**20)
        time.sleep(0.02)


def orphan(env):
    """Leaves a process with no parent, in a session of its own, that holds every socket. Then crashes."""
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            subprocess.run([sys.executable, "-c", HELPER], env={})
        os._exit(0)
    os.wait()
    os.abort()


def unsendable_end(env):
    env.info["itself"] = env.info
    env.steps = 6


def slow(env):
    time.sleep(0.6)


class Unruly(gymnasium.Env):
    """Episodes of six steps. `plan` maps `build`, `close`, `reset SEED` or `step SEED` to a function above.

    A seed of * is any. With `once`, a file, it misbehaves only while that file is missing.
    """

    observation_space = spaces.Dict({"position": spaces.Box(-100, 100, (2,), np.float32)})
    action_space = spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, plan=None, once=None, physics=False):
        self.plan, self.once, self.client, self.resets = plan or {}, once, None, 0
        if physics:
            import pybullet

            self.client = pybullet.connect(pybullet.DIRECT)
        self._misbehave("build")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seed, self.steps, self.bonus, self.info = seed, 0, 0.0, {}
        self.resets += 1
        self.position = self.np_random.normal(size=2).astype(np.float32)
        self.doom = (options or {}).get("doom")
        self._misbehave(f"reset {seed}", "reset *")
        return {"position": self.position.copy()}, {"pid": os.getpid(), "resets": self.resets}

    def step(self, action):
        self.steps += 1
        self.position += action
        if self.steps == BAD_STEP:
            self._misbehave(f"step {self.seed}", "step *")
        if self.doom and self.steps == BAD_STEP:
            raise ValueError(f"{self.doom} at {self.position.tolist()}")
        reward = float(self.position[0]) + self.bonus
        return {"position": self.position.copy()}, reward, self.steps == 6, False, self.info

    def close(self):
        self._misbehave("close")

    def _misbehave(self, *moments):
        for how in filter(None, map(self.plan.get, moments)):
            if self.once:
                if os.path.exists(self.once):
                    return
                open(self.once, "w").close()
            print(f"about to {how}")
            globals()[how](self)


class Careless(gymnasium.Env):
    """Takes its randomness from the wrong place, or keeps some of an episode for the next."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Discrete(2)

    def __init__(self, flaw, table=None):
        self.flaw, self.wear = flaw, 0
        self.own = np.random.default_rng({"fixed": 0, "constructor": np.random.randint(2**31)}.get(flaw))
        if table:
            with open(table) as file:
                file.read()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        self.steps += 1
        self.wear += (self.flaw == "history") * self.np_random.random()
        return self._observe(), 0.0, self.steps == 4, False, {}

    def render(self):
        return np.full((8, 8, 3), [10, 20, 30], np.uint8)

    def _observe(self):
        if self.flaw == "few goals":
            return np.full(2, float(self.np_random.integers(8) if self.steps == 0 else 0))
        if self.flaw == "global":
            return np.array([random.random(), np.random.random()])
        return (self.np_random if self.flaw == "history" else self.own).random(2) + self.wear
