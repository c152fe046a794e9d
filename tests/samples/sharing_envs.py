"""Envs and policies that share something between episodes, as real ones do by accident."""

import argparse
import collections
import ctypes
import os
import tempfile
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Marked(gymnasium.Env):
    """Three steps. An observation is the step, and a mark that the episode has drawn."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(-1, 1, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.mark = 0, self.np_random.random()
        return self.observe(), self.describe()

    def step(self, action):
        self.steps += 1
        return self.observe(), self.mark, self.steps == 3, False, self.describe()

    def observe(self):
        return np.array([self.steps, self.mark])

    def describe(self):
        return {}


class Playlist(Marked):
    """Takes its next scene at each reset, from a list that it was given."""

    def __init__(self, scenes=None, render_mode=None):
        self.scenes, self.render_mode = scenes or list(range(10_000)), render_mode

    def reset(self, **arguments):
        self.scene = self.scenes.pop(0)
        self.scenes.append(self.scene)
        return super().reset(**arguments)

    def describe(self):
        return {"scene": self.scene}

    def observe(self):
        return np.array([self.scene, self.mark])

    def render(self):
        return np.arange(8 * 8 * 3, dtype=np.uint8).reshape(8, 8, 3) + np.uint8(self.steps)


class FirstClient(Marked):
    """Names no physics client, and never disconnects."""

    def __init__(self):
        import pybullet

        pybullet.connect(pybullet.DIRECT)
        pybullet.createMultiBody()
        self.count_bodies = pybullet.getNumBodies

    def describe(self):
        return {"bodies": self.count_bodies()}


class CountsInItsClass(Marked):
    resets = 0

    def describe(self):
        CountsInItsClass.resets += self.steps == 0
        return {"resets": self.resets}


class OneContext(Marked):
    """All draw with the context of the one that was built last. Each writes its scene under one name."""

    builds = open_now = 0

    def __init__(self, colour, build_seconds=0.0):
        time.sleep(build_seconds)
        OneContext.colour = colour
        OneContext.builds += 1
        OneContext.open_now += 1

    def describe(self):
        scene = Path(tempfile.gettempdir(), "scene.xml")
        with scene.open("a") as file:
            print(os.getpid(), file=file)
        facts = {name: getattr(OneContext, name) for name in ("colour", "builds", "open_now")}
        return facts | {"writers": len(set(scene.read_text().split())), "pid": os.getpid()}

    def close(self):
        OneContext.open_now -= 1


class Curriculum(Marked):
    def __init__(self, saves=None):
        self.level, self.bonuses, self._saves = 0, {"wind": 0}, saves

    def set_level(self, level):
        self.level = level

    def promote(self):
        self.level += 1
        return self.level

    def add_wind(self):
        self.bonuses["wind"] += self.steps + 1  # only in an episode
        return True

    def masks(self):
        return np.ones(2)

    def save_progress(self):
        Path(self._saves).write_text(str(self.steps))

    def snapshot_to(self, path):
        self.snapshots = getattr(self, "snapshots", 0) + 1
        Path(path).write_text(str(self.steps))

    def checkpoint(self):
        Path(f"{self._saves}.checkpoint").write_text(str(self.steps))

    def begin_phase(self, name):
        self.level += 100
        Path(f"{name}.log").write_text("begun")

    def show_wind(self):
        self.bonuses["wind"] += 1

    def apply_scale(self):
        self.level += self.scale

    def load_level(self, path):
        self.level = int(Path(path).read_text())

    def describe(self):
        return {"level": self.level, "windy": self.bonuses["wind"] > 0, "pid": os.getpid()}


class Priced(Marked):
    def __init__(self, gain=1.0, size=(1, 1), steps=1, offset: "float | None" = None):
        self.given, self.cost = [gain, size, steps, offset], 0

    def describe(self):
        return {"given": repr(self.given), "cost": self.cost}


class Graded(Marked):
    """Succeeds, if it is graded at all. A violent action breaks it."""

    def __init__(self, graded):
        self.graded = graded

    def step(self, action):
        if action[0] > 1:
            raise RuntimeError("the arm has broken")
        return super().step(action)

    def describe(self):
        return {"is_success": self.steps > 0} if self.graded else {}


class Tuned(Marked):
    """Reads its setting at each step, and writes a scene that differs from run to run."""

    def __init__(self):
        self.observation_space = spaces.Box(-np.inf, float(os.environ.get("TUNED_HIGH", "inf")), (2,), float)

    def describe(self):
        Path("generated.xml").write_text(tempfile.gettempdir())
        if Path("setting.txt").read_text() == "second" and self.steps == 2 and Path("crash once").exists():
            Path("crash once").unlink()
            os.abort()
        return {"setting": Path("setting.txt").read_text()}


class SlowToRebuild(Marked):
    """Once the file `crash` is in `folder`, its next step crashes, and building it takes long."""

    def __init__(self, folder):
        self.folder = Path(folder)
        if (self.folder / "crashed").exists():
            time.sleep(2)

    def step(self, action):
        if (self.folder / "crash").exists():
            (self.folder / "crash").rename(self.folder / "crashed")
            os.abort()
        return super().step(action)


class Endless(Marked):
    def step(self, action):
        return self.observe(), 0.0, False, False, {"depth": np.zeros(2**14)}


class WithOptions(Marked):
    def __init__(self):
        parser = argparse.ArgumentParser()
        parser.add_argument("--speed", type=int, default=3)
        self.speed = parser.parse_args().speed

    def describe(self):
        return {"speed": self.speed}


class NativeDeath(Marked):
    def __init__(self):
        os.write(2, b"libengine: cannot open the scene file\n")
        os.abort()


class Cameras(Marked):
    """`layouts` has the shape of each key. Those named in `flat` show one colour."""

    def __init__(self, layouts, flat):
        self.layouts, self.flat = layouts, flat
        boxes = {key: spaces.Box(0, 255, shape, np.uint8) for key, shape in layouts.items()}
        self.observation_space = spaces.Dict({"sensors": spaces.Dict(boxes)})

    def observe(self):
        pictures = {
            key: self.np_random.integers(0, 255, shape, np.uint8) for key, shape in self.layouts.items()
        }
        for key in self.flat:
            channel = np.arange(pictures[key].shape[0], dtype=np.uint8)[:, None, None]
            pictures[key][...] = channel if pictures[key].shape[0] == 3 else 7
        return {"sensors": pictures}


class Ramp(gymnasium.Env):
    """A box slides down a tilted slab. A wall and a free block are placed at the first reset only."""

    observation_space = spaces.Box(-np.inf, np.inf, (9,), np.float64)
    action_space = spaces.Discrete(2)

    def __init__(self):
        import pybullet
        from pybullet_utils.bullet_client import BulletClient

        self.world = world = BulletClient(pybullet.DIRECT)
        world.setGravity(0, 0, -9.8)
        slab, cube = (
            world.createCollisionShape(pybullet.GEOM_BOX, halfExtents=h) for h in ([3, 3, 0.1], [0.1] * 3)
        )
        world.createMultiBody(0, slab, baseOrientation=world.getQuaternionFromEuler([0.31, 0.17, 0.7]))
        self.wall, self.box = (
            world.createMultiBody(0, cube, basePosition=[9, 9, 9]),
            world.createMultiBody(1, cube),
        )
        self.block = world.createMultiBody(1, cube, basePosition=[-9, 9, 9])
        self.has_wall = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if not self.has_wall:
            self.world.resetBasePositionAndOrientation(self.wall, [0.3, -0.1, 0.15], [0, 0, 0, 1])
            self.world.resetBasePositionAndOrientation(self.block, [5, 5, 5], [0, 0, 0, 1])
        self.has_wall, self.steps = True, 0
        place = [*self.np_random.uniform(-0.05, 0.05, 2), 0.25]
        self.world.resetBasePositionAndOrientation(self.box, place, [0, 0, 0, 1])
        return self._observe(), {}

    def step(self, action):
        self.steps += 1
        for _ in range(20):
            self.world.stepSimulation()
        return self._observe(), 0.0, self.steps == 15, False, {}

    def close(self):
        self.world.disconnect()

    def _observe(self):
        return np.hstack(
            [self.world.getBasePositionAndOrientation(body)[0] for body in (self.box, self.wall, self.block)]
        )


class Chunked:
    """Plans two actions at a time from the episode's mark, and keeps the second for its next call."""

    def __init__(self, copyable=False):
        self.planned = collections.deque()
        self._lock = None if copyable else threading.Lock()

    def reset(self):
        self.planned.clear()

    def __call__(self, observations):
        if not self.planned:
            self.planned.extend([observations[:, 1:].copy()] * 2)
        return self.planned.popleft()


chunked = Chunked()


def violent_in_episode_2(observations, context):
    from gymfleet import PolicyOutput

    actions = 2.0 * (context.episode == 2)[:, None]
    return PolicyOutput(actions, {"episode": context.episode, "parts": (actions[:, 0], ["a"] * len(actions))})


def stuck_in_native_code(observations):
    ctypes.PyDLL(None).sleep(3600)
