"""Plain loops on Meta-World and gym-aloha. They run in a process that gymfleet has not touched."""

import contextlib
import functools
import warnings
from unittest import mock

import gymnasium
import numpy as np


@functools.cache
def _mt1(name):
    import metaworld

    return metaworld.MT1(name, seed=42)


def metaworld_episode(task, goal, seed=None, frames=0, steps=500, size=480):
    """A scripted expert's episode in a new env. Without a `goal`, the seed draws one as in LeRobot.

    Returns the actions, and for the reset and each step (state, frame or None, reward, success).
    Every `frames`th moment is drawn.
    """
    from metaworld.policies import ENV_POLICY_MAP

    name = f"{task}-v3"
    benchmark = _mt1(name)
    env = benchmark.train_classes[name](
        render_mode="rgb_array", camera_name="corner2", width=size, height=size
    )
    env.set_task(benchmark.train_tasks[goal or 0])
    env.model.cam_pos[2] = [0.75, 0.075, 0.7]
    if goal is None:
        env._freeze_rand_vec, env.seeded_rand_vec = False, True
        env.seed(seed)
    expert, actions = ENV_POLICY_MAP[name](), []

    def frame():
        return np.flip(env.render(), (0, 1)) if frames and len(actions) % frames == 0 else None

    with contextlib.closing(env):
        moments = [(env.reset()[0], frame(), None, False)]
        while len(actions) < steps and not moments[-1][-1]:
            actions.append(expert.get_action(moments[-1][0].copy()))
            state, reward, _, _, info = env.step(actions[-1])
            moments.append((state, frame(), reward, bool(info["success"])))
    return actions, moments


def metaworlds_experts(observations, context):
    """A policy for the id Meta-World/MT1, whose observation is the state alone."""
    from metaworld.policies import ENV_POLICY_MAP

    with warnings.catch_warnings(action="ignore"):
        rows = zip(context.task, observations, strict=True)
        return np.clip([ENV_POLICY_MAP[f"{task}-v3"]().get_action(row) for task, row in rows], -1, 1)


def aloha_episode(env_id, seed, steps, draws, drops_peg_at=None):
    """Arms that sway about their resting pose, in a new env. Returns the same as `metaworld_episode`."""
    import gym_aloha  # noqa: F401

    env = gymnasium.make(f"gym_aloha/{env_id}", obs_type="pixels_agent_pos", max_episode_steps=400)
    if drops_peg_at:
        env = DropsPegOnPin(env, drops_peg_at)
    if not draws:
        env.unwrapped._env.physics.render = mock.Mock(return_value=np.zeros((480, 640, 3), np.uint8))

    def parts(observation):
        return observation["agent_pos"], observation["pixels"]["top"] if draws else None

    actions, moments = [], [(*parts(env.reset(seed=seed)[0]), None, False)]
    rates = np.random.default_rng(seed).uniform(-0.05, 0.05, 14)
    while len(actions) < steps and not moments[-1][-1]:
        actions.append(np.float32(moments[0][0] + np.sin(rates * (len(actions) + 5))))
        observation, reward, _, _, info = env.step(actions[-1])
        moments.append((*parts(observation), reward, info["is_success"]))
    return actions, moments


class DropsPegOnPin(gymnasium.Wrapper):
    """Brings ALOHA's insertion to its success before the step `at`, by putting the peg into the socket."""

    def __init__(self, env, at):
        super().__init__(env)
        self._steps_left = at

    def step(self, action):
        self._steps_left -= 1
        if not self._steps_left:
            owner = self.unwrapped
            while not hasattr(owner, "physics"):
                owner = owner._env
            positions = owner.physics.data.qpos
            positions[16:23] = positions[23:30]
            positions[16] += 0.095
        return self.env.step(action)


class FailsAtStart(gymnasium.Wrapper):
    """Raises at the first step from one of Meta-World's stored starts, and names its goal."""

    def __init__(self, env, start):
        super().__init__(env)
        self._start = start

    def reset(self, *, seed=None, options=None):
        self._fails = options["start"] == self._start
        return self.env.reset(seed=seed, options=options)

    def step(self, action):
        result = self.env.step(action)
        if self._fails:
            raise ValueError(f"the goal was {result[0]['state'][-3:]}")
        return result
