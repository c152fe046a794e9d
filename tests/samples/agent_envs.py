"""PettingZoo envs whose agents come and go, and policies for them."""

import os
import signal
from pathlib import Path

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper

# The steps at which each runner enters the track and leaves it.
LEGS = {"early": (0, 3), "steady": (0, 6), "late": (2, 5)}


class Relay(ParallelEnv):
    """An observation is the step and a number from the seed, and `late` has a longer one and other actions.

    A reward is the action plus 1, and `late` gets 10 for coming. An action must have the parity of its step.
    """

    metadata = {"render_fps": 5}  # noqa: RUF012

    def __init__(self, flaw=None, render_mode=None):
        self.possible_agents = [*LEGS, "absent"]
        self.flaw, self.render_mode, self.bonus = flaw, render_mode, 0.0
        self._observation = np.zeros(3, np.float32)

    def observation_space(self, agent):
        return spaces.Box(0, 100, (3 if agent == "late" else 2,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(6 if agent == "late" else 4)

    def reset(self, seed=None, options=None):
        self.time, self.mark = 0, np.random.default_rng(seed).integers(100)
        self.agents = ["early", "steady"]
        return self._observe(self.agents)

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(action % 2 == self.time % 2 for action in actions.values()), "a forbidden action"
        self.time += 1
        rewards = {agent: action + 1.0 + self.bonus for agent, action in actions.items()}
        rewards |= {agent: 10.0 for agent, (start, _) in LEGS.items() if start == self.time}
        ended = {agent: LEGS[agent][1] == self.time for agent in rewards}
        self.agents = [agent for agent in rewards if not ended[agent]]
        observations, infos = self._observe(rewards)
        if self.time == 4:
            self._go_wrong(observations, rewards)
        return observations, rewards, ended, dict.fromkeys(rewards, False), infos

    def render(self):
        frame = np.zeros((16, 24, 3), np.uint8)
        frame[:, 3 * self.time : 3 * self.time + 3] = 255
        return frame

    def _observe(self, agents):
        self._observation[:] = self.time, self.mark, 1
        sizes = {
            agent: (self.observation_space(agent).shape[0], self.action_space(agent).n) for agent in agents
        }
        observations = {agent: self._observation[:size] for agent, (size, _) in sizes.items()}
        masks = {agent: np.arange(choices) % 2 == self.time % 2 for agent, (_, choices) in sizes.items()}
        return observations, {agent: {"action_mask": mask} for agent, mask in masks.items()}

    def _go_wrong(self, observations, rewards):
        if self.flaw == "nan":
            observations["late"] = observations["late"] * np.nan
        elif self.flaw == "reward":
            rewards["steady"] = float("inf")
        elif self.flaw == "silent":
            del observations["steady"]
        elif self.flaw in ("early", "stranger"):
            self.agents.append(self.flaw)
            observations[self.flaw] = observations["steady"]


class Tolls(AECEnv):
    """Three players move in turn. Each move pays 1 to the mover, and 10 times the action to all others.

    `b` is out after the fourth move and the others after the seventh, or all after the first if `brief`.
    """

    metadata = {}  # noqa: RUF012

    def __init__(self, brief=False):
        self.possible_agents = ["a", "b", "c"]
        self.ends = dict.fromkeys("abc", 1) if brief else {"a": 7, "b": 4, "c": 7}

    def observation_space(self, agent):
        return spaces.Box(0, 7, (1,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = list("abc"), "a", np.zeros(1, np.float32)
        self.rewards, self._cumulative_rewards = dict.fromkeys("abc", 0), dict.fromkeys("abc", 0)
        self.terminations, self.truncations = dict.fromkeys("abc", False), dict.fromkeys("abc", False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return self.moves

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        self.moves += 1
        self._cumulative_rewards[mover] = 0
        self.rewards = {agent: 1 if agent == mover else 10 * int(action) for agent in self.agents}
        self._accumulate_rewards()
        self.terminations = {agent: self.moves[0] >= self.ends[agent] for agent in self.agents}
        after = self.agents.index(mover) + 1
        waiting = self.agents[after:] + self.agents[:after]
        self.agent_selection = next((agent for agent in waiting if not self.terminations[agent]), mover)
        self._deads_step_first()


def killed(env, folder, times, after):
    """Wraps an env so that it kills its process after so many steps, until it has done so that many times."""

    class Killed(BaseWrapper if isinstance(env, AECEnv) else BaseParallelWrapper):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps == after and len(os.listdir(folder)) < times:
                Path(folder, str(os.getpid())).touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().step(action)

    return Killed(env)


def by_parity(observations):
    """An allowed action in Relay, which depends on the seed."""
    return (observations[:, 0] % 2 + 2 * (observations[:, 1] % 2)).astype(int)


def game(name, kills=None, render_mode=None):
    """The env of that name. With `kills`, a folder, it twice kills its simulator in an episode."""
    from mpe2 import simple_tag_v4
    from pettingzoo.classic import connect_four_v3

    env = {
        "tag": lambda: simple_tag_v4.parallel_env(max_cycles=12, render_mode=render_mode),
        "four": lambda: connect_four_v3.env(render_mode=render_mode),
        "relay": lambda: Relay(render_mode=render_mode),
        "nan": lambda: Relay("nan", render_mode),
        "brief": lambda: Tolls(brief=True),
    }[name]()
    return killed(env, kills, times=2, after=17) if kills else env


def chase(observations):
    return np.abs(observations[:, -5:]).argmax(axis=1)


def flee(observations):
    return np.abs(observations[:, :5]).argmin(axis=1)


def any_column(observations, context):
    masks = observations["action_mask"]
    return np.array([rng.choice(np.flatnonzero(mask)) for rng, mask in zip(context.rng, masks, strict=True)])


def last_column(observations):
    return 6 - observations["action_mask"][:, ::-1].argmax(axis=1)


class Counting:
    """Keeps the number of its calls in itself."""

    def reset(self):
        self.calls = 0

    def __call__(self, observations):
        from gymfleet import PolicyOutput

        self.calls += 1
        return PolicyOutput(by_parity(observations), extras={"calls": [self.calls]})
