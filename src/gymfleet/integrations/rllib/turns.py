"""The sampling loop for envs of several agents, which gives actions to whichever agents must act now.

RLlib's own loops need every env to answer at every step, and an episode's agents to restart together. A
Unity scene does neither. Here a slot holds a PettingZoo match or one Unity agent, and has its own episodes.
"""

import math
from collections.abc import Iterable
from typing import Any

from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core.columns import Columns
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils.metrics import WEIGHTS_SEQ_NO

from gymfleet.episodes.seeds import episode_seed
from gymfleet.integrations.rllib.placement import LeavesADrainingWorker, provider_of
from gymfleet.leasing.agents import agent_spaces, plays_matches
from gymfleet.leasing.fault_history import FaultHistory, HasFaultHistory
from gymfleet.leasing.tasks import for_task
from gymfleet.vector.matches import Matches
from gymfleet.vector.scenes import Scenes
from gymfleet.vector.turns import Turn, TurnSource

Outputs = dict[str, dict[str, Any]]
"""By agent, the columns that the module and its connectors gave."""


class AgentEnvs(HasFaultHistory):
    """What RLlib takes for the vector env: the spaces, and the slots on the runner's own worker."""

    def __init__(self, config: Any) -> None:
        provider, wait_timeout = provider_of(config.env_config), config.env_config["wait_timeout"]
        description = for_task(provider.description(wait_timeout), config.env_config["task"])
        self.num_envs, self.unwrapped, self._history = config.num_envs_per_env_runner, self, FaultHistory()
        kind = Matches if plays_matches(description) else Scenes
        self.slots: TurnSource = kind(provider, description, self.num_envs, wait_timeout, self._history)
        by_agent = agent_spaces(description)
        self.observation_spaces = {agent: own[0] for agent, own in by_agent.items()}
        self.action_spaces = {agent: own[1] for agent, own in by_agent.items()}
        if config.is_multi_agent:
            self.single_observation_space: Any = spaces.Dict(self.observation_spaces)
            self.single_action_space: Any = spaces.Dict(self.action_spaces)
            self.observation_space = self.action_space = None
        else:
            self.single_observation_space, self.single_action_space = next(iter(by_agent.values()))
            self.observation_space = batch_space(self.single_observation_space, self.num_envs)
            self.action_space = batch_space(self.single_action_space, self.num_envs)

    def close(self) -> None:
        self.slots.close()


class TakesTurns(LeavesADrainingWorker, EnvRunner):  # type: ignore[misc]
    """The loop, which replaces an EnvRunner's `_sample` and uses its module, connectors and metrics."""

    env: AgentEnvs
    # By slot: the episode, the agents that must act, and the outputs whose actions await their result.
    _ongoing_episodes: list[Any]
    _to_act: dict[int, list[str]]
    _under_way: dict[int, Outputs]
    _shared_data: dict[str, Any]
    _finished: list[Any]
    # The slots whose episodes nobody asked for. They do not count, and play on because no slot can pause.
    _spare: set[int]

    def make_env(self) -> None:
        if self.env:
            self.env.close()
        self.env = AgentEnvs(self.config)
        self.num_envs = self.env.num_envs
        self._needs_initial_reset, self._has_been_seeded = True, False
        arguments = {"env": self.env, "env_context": self.config.env_config}
        make_callback(
            "on_environment_created",
            callbacks_objects=self._callbacks,
            callbacks_functions=self.config.callbacks_on_environment_created,
            kwargs={"env_runner": self, "metrics_logger": self.metrics} | arguments,
        )

    def _sample(
        self,
        *,
        num_timesteps: int | None = None,
        num_episodes: int | None = None,
        explore: bool,
        random_actions: bool = False,
        force_reset: bool = False,
    ) -> list[Any]:
        self._steps, self._finished = 0, []
        # The episodes that are asked for are the first to begin, since the first to end are the shortest.
        self._to_begin = math.inf if num_episodes is None else num_episodes
        must_reset = force_reset or num_episodes is not None or self._needs_initial_reset
        # After an error or whole episodes, what is left of the running ones is of no use.
        self._needs_initial_reset = True
        if must_reset:
            self._take(self._reset(), explore)
        while len(self._finished) < (num_episodes or 0) or self._steps < (num_timesteps or 0):
            chosen = self._random() if random_actions else self._choose(explore)
            self._under_way |= chosen
            self._take(self.env.slots.step({s: _for_env(own) for s, own in chosen.items()}), explore)
        episodes = self._finished
        self._done_episodes_for_metrics.extend(episodes)
        if num_episodes is None:
            episodes = episodes + self._cut()
            self._needs_initial_reset = False
        return [episode.to_numpy() for episode in episodes] if self.episodes_to_numpy else episodes

    def _reset(self) -> list[Turn]:
        self._ongoing_episodes = [None] * self.num_envs
        self._ongoing_episodes_for_metrics.clear()
        self._under_way, self._spare, self._shared_data = {}, set(), {}
        is_seeded = self._seed is not None and (self.config.in_evaluation or not self._has_been_seeded)
        self._has_been_seeded = True
        # Runners get consecutive seeds, so adding each slot's position would give neighbours the same ones.
        seeds = [episode_seed(self._seed, slot) if is_seeded else None for slot in range(self.num_envs)]
        return list(self.env.slots.reset(seeds))

    def _take(self, turns: Iterable[Turn], explore: bool) -> None:
        """Records the turns, and prepares the module's input for the agents that must act."""
        self._to_act, ended = {}, []
        for turn in turns:
            if not turn.first:
                ended += self._continue(turn)
            if turn.to_act:
                # RLlib also ends an episode whose agents have all gone while new ones come.
                if self._ongoing_episodes[turn.slot] is None:
                    self._begin(turn)
                self._to_act[turn.slot] = turn.to_act
        if ended:
            # The learner reads the last observations too, so they must pass through the preprocessors.
            self._env_to_module(batch={}, **self._for_connectors(ended, explore))
        self._finished += ended
        if asking := self._asking():
            self._cached_to_module = self._env_to_module(batch={}, **self._for_connectors(asking, explore))

    def _begin(self, turn: Turn) -> None:
        episode = self._ongoing_episodes[turn.slot] = self._blank_episode()
        self._make_on_episode_callback("on_episode_created", turn.slot, self._ongoing_episodes)
        self._add_reset(episode, turn)
        self._make_on_episode_callback("on_episode_start", turn.slot, self._ongoing_episodes)
        if self._to_begin:
            self._to_begin -= 1
        else:
            self._spare.add(turn.slot)

    def _continue(self, turn: Turn) -> list[Any]:
        """Adds a step to the slot's episode. Returns that episode if it counts and has ended."""
        slot, episodes = turn.slot, self._ongoing_episodes
        episode, counts = episodes[slot], slot not in self._spare
        self._add_step(episode, turn, self._under_way.pop(slot))
        self._make_on_episode_callback("on_episode_step", slot, episodes)
        if counts:
            self._steps += self._count(episode, turn)
        if not episode.is_done:
            return []
        if counts:
            self._make_on_episode_callback("on_episode_end", slot, episodes)
            self._tidy(episode)
        episodes[slot] = None
        return [episode] if counts else []

    def _cut(self) -> list[Any]:
        """Takes the steps that the running episodes have made."""
        chunks = []
        for slot, episode in enumerate(self._ongoing_episodes):
            if episode is not None and len(episode):
                self._ongoing_episodes[slot] = episode.cut(self._lookback(episode))
                self._ongoing_episodes_for_metrics[episode.id_].append(episode)
                self._tidy(episode)
                chunks.append(episode)
        return chunks

    def _choose(self, explore: bool) -> dict[int, Outputs]:
        if not self._to_act:
            return {}
        if explore:
            steps = self.num_env_steps_sampled_lifetime + self._steps * (self.config.num_env_runners or 1)
            outputs = self.module.forward_exploration(self._cached_to_module, t=steps)
        else:
            outputs = self.module.forward_inference(self._cached_to_module)
        columns = self._by_agent(
            self._module_to_env(batch=outputs, **self._for_connectors(self._asking(), explore))
        )
        return {
            slot: {
                agent: {key: rows[row][agent] for key, rows in columns.items() if agent in rows[row]}
                | {WEIGHTS_SEQ_NO: self._weights_seq_no}
                for agent in agents
            }
            for row, (slot, agents) in enumerate(self._to_act.items())
        }

    def _random(self) -> dict[int, Outputs]:
        return {
            slot: {agent: {Columns.ACTIONS: self.env.action_spaces[agent].sample()} for agent in agents}
            for slot, agents in self._to_act.items()
        }

    def _asking(self) -> list[Any]:
        return [self._ongoing_episodes[slot] for slot in self._to_act]

    def _for_connectors(self, episodes: list[Any], explore: bool) -> dict[str, Any]:
        return {
            "rl_module": self.module,
            "episodes": episodes,
            "explore": explore,
            "shared_data": self._shared_data,
            "metrics": self.metrics,
        }


def _for_env(outputs: Outputs) -> dict[str, Any]:
    return {agent: own.get(Columns.ACTIONS_FOR_ENV, own[Columns.ACTIONS]) for agent, own in outputs.items()}
