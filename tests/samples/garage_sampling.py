"""A driver: panda-gym under garage's RaySampler, with the plain env and then through the fleet."""

import json
import os
import signal

import akro
import gymnasium
import numpy as np
import psutil
import ray
from garage import Environment, EnvSpec, EnvStep, StepType
from garage.sampler import RaySampler

import gymfleet
from gymfleet.integrations.garage import FleetEnv


class Plain(Environment):
    """As little as garage needs around the env itself."""

    observation_space, action_space = akro.Box(-10, 10, (6,)), akro.Box(-1, 1, (3,))
    spec, render_modes = EnvSpec(observation_space, action_space, 50), ()

    def __init__(self):
        self.env = gymnasium.make("panda_gym:PandaReach-v3")

    def reset(self):
        return self.env.reset()[0]["observation"], {}

    def step(self, action):
        observation, reward, *_ = self.env.step(action)
        return EnvStep(self.spec, action, reward, observation["observation"], {}, StepType.MID)

    def nothing(self, *_):
        pass

    render = visualize = close = nothing


class Policy:
    """Holds still. In its second episode it kills its own simulator."""

    def __init__(self):
        self.episodes = self.steps = 0

    def reset(self):
        self.episodes, self.steps = self.episodes + 1, 0

    def get_action(self, observation):
        self.steps += 1
        if (self.episodes, self.steps) == (2, 5):
            me = psutil.Process().net_connections("tcp")
            manager = next(
                p for p in psutil.Process().parents() if "gymfleet.client.local.manager" in p.cmdline()
            )
            for process in manager.children(recursive=True):
                if is_simulator_of(process, {connection.laddr for connection in me}):
                    os.kill(process.pid, signal.SIGKILL)
        return np.zeros(3, np.float32), {}


def is_simulator_of(process, addresses):
    try:
        return "gymfleet.simulator" in process.cmdline() and any(
            c.raddr in addresses for c in process.net_connections("tcp")
        )
    except psutil.NoSuchProcess:
        return False


def sample(env, workers):
    sampler = RaySampler(Policy(), env, max_episode_length=50, n_workers=workers, seed=1)
    return sampler.obtain_exact_episodes(3, None)


with gymfleet.connect() as fleet:
    try:
        plain = str(sample(Plain(), 1))
    except ray.exceptions.RayError as error:
        plain = str(error)
    episodes = sample(FleetEnv(fleet), 2).split()
    result = [
        {
            "length": int(episode.lengths[0]),
            "end": episode.step_types[-1].name,
            "fault": str(episode.env_infos["fault"][-1]),
            "goal": episode.observations[0]["desired_goal"].tolist(),
            "keys": sorted(episode.env_infos),
        }
        for episode in episodes
    ]
    ray.shutdown()  # as the sampler does when a Trainer has finished
    try:
        afterwards = fleet.vector_env(1)
    except gymfleet.FleetError as error:
        afterwards = str(error)
    with open(os.environ["GYMFLEET_OUTPUT"] + "/result.json", "w") as file:
        json.dump({"plain": plain, "episodes": result, "afterwards": afterwards}, file)

with gymfleet.connect() as fleet, fleet.env() as env:
    env.reset()
