"""EnvRunners for envs of several agents. One loop gives actions to whichever agents must act now.

RLlib's own loops need every env to answer at every step, and an episode's agents to restart together. A
Unity scene does neither. Here a slot holds a PettingZoo match or one Unity agent, and has its own episodes.
"""

from collections.abc import Iterable
from typing import Any

from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core.columns import Columns
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.metrics import WEIGHTS_SEQ_NO
from ray.rllib.utils.spaces.space_utils import unbatch

from gymfleet.episodes.seeds import episode_seed
from gymfleet.errors import UsageError
from gymfleet.integrations.rllib.placement import LeavesADrainingWorker, provider_of
from gymfleet.leasing.agents import agent_spaces, plays_matches
from gymfleet.leasing.fault_history import FaultHistory, HasFaultHistory
from gymfleet.leasing.tasks import for_task
from gymfleet.vector.matches import Matches
from gymfleet.vector.scenes import Scenes
from gymfleet.vector.turns import Turn, TurnSource
from gymfleet.wire.messages import Description

Outputs = dict[str, dict[str, Any]]
"""By agent, the columns that the module and its connectors gave."""


def runner_for(config: Any, description: Description) -> type:
    """The EnvRunner that suits the config. Raises UsageError if an agent would have no policy."""
    own = list(description.agents.values())
    if config.is_multi_agent:
        _require_policies(config, description.agents)
    elif plays_matches(description) or own.count(own[0]) < len(own):
        raise UsageError(
            f"this env has the agents {', '.join(description.agents):.200}; give them their policies with "
            "multi_agent(policies=..., policy_mapping_fn=...)"
        )
    ours = MultiAgentRunner if config.is_multi_agent else SharedPolicyRunner
    theirs = config.env_runner_cls or ours
    return theirs if issubclass(theirs, ours) else type(theirs.__name__, (ours, theirs), {})


def _require_policies(config: Any, agents: Iterable[str]) -> None:
    """Tries the mapping here, since RLlib would restart a runner that fails on it again and again."""
    policies = set(config.policies) | set(getattr(config.rl_module_spec, "rl_module_specs", ()))
    advice = f"give multi_agent a policy_mapping_fn(agent, episode) that returns one of {sorted(policies)}"
    for agent in agents:
        try:
            policy = config.policy_mapping_fn(agent, MultiAgentEpisode())
        except Exception as error:
            raise UsageError(f"{agent} has no policy in an empty episode ({error!r}); {advice}") from error
        if policy not in policies:
            raise UsageError(f"{agent} is mapped to {policy!r}, which is no policy; {advice}")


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


class _TakesTurns(LeavesADrainingWorker, EnvRunner):  # type: ignore[misc]
    """The loop, which replaces an EnvRunner's `_sample` and uses its module, connectors and metrics."""

    env: AgentEnvs
    # By slot: the episode, the agents that must act, and the outputs whose actions await their result.
    _ongoing_episodes: list[Any]
    _to_act: dict[int, list[str]]
    _under_way: dict[int, Outputs]
    _shared_data: dict[str, Any]
    # The sample's ended episodes. If whole ones are asked for: their ids, and those that have yet to end.
    _finished: list[Any]
    _asked_for: set[str]
    _wanted: set[str]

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
        self._wanted, self._to_begin = set(), num_episodes or 0
        must_reset = force_reset or num_episodes is not None or self._needs_initial_reset
        # After an error or whole episodes, what is left of the running ones is of no use.
        self._needs_initial_reset = True
        if must_reset:
            self._take(self._reset(), explore)
        while self._to_begin or self._wanted or self._steps < (num_timesteps or 0):
            chosen = self._random() if random_actions else self._choose(explore)
            self._under_way |= chosen
            self._take(self.env.slots.step({s: _for_env(own) for s, own in chosen.items()}), explore)
        episodes = self._finished
        if num_episodes is not None:
            episodes = [episode for episode in episodes if episode.id_ in self._asked_for]
        self._done_episodes_for_metrics.extend(episodes)
        if num_episodes is None:
            episodes = episodes + self._cut()
            self._needs_initial_reset = False
        return [episode.to_numpy() for episode in episodes] if self.episodes_to_numpy else episodes

    def _reset(self) -> list[Turn]:
        self._ongoing_episodes = [None] * self.num_envs
        self._ongoing_episodes_for_metrics.clear()
        self._under_way, self._asked_for, self._shared_data = {}, set(), {}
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
                episode = self._ongoing_episodes[turn.slot]
                self._steps += self._add_step(episode, turn, self._under_way.pop(turn.slot))
                self._make_on_episode_callback("on_episode_step", turn.slot, self._ongoing_episodes)
                if episode.is_done:
                    ended.append(self._end(turn.slot))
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
            self._wanted.add(episode.id_)
            self._asked_for.add(episode.id_)

    def _end(self, slot: int) -> Any:
        self._make_on_episode_callback("on_episode_end", slot, self._ongoing_episodes)
        episode, self._ongoing_episodes[slot] = self._ongoing_episodes[slot], None
        self._wanted.discard(episode.id_)
        self._tidy(episode)
        return episode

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


class MultiAgentRunner(_TakesTurns, MultiAgentEnvRunner):  # type: ignore[misc]
    """Plays matches, or a scene whose behaviours have their own policies."""

    def _blank_episode(self) -> Any:
        return MultiAgentEpisode(
            observation_space=dict(self.env.observation_spaces),
            action_space=dict(self.env.action_spaces),
            agent_to_module_mapping_fn=self.config.policy_mapping_fn,
        )

    def _by_agent(self, columns: dict[str, Any]) -> dict[str, Any]:
        return columns

    def _add_reset(self, episode: Any, turn: Turn) -> None:
        episode.add_env_reset(
            observations={agent: turn.observations[agent] for agent in turn.to_act},
            infos={agent: turn.infos[agent] for agent in turn.to_act},
        )

    def _add_step(self, episode: Any, turn: Turn, outputs: Outputs) -> int:
        episode.add_env_step(
            turn.observations,
            {agent: own[Columns.ACTIONS] for agent, own in outputs.items()},
            turn.rewards,
            turn.infos,
            terminateds=turn.terminations,
            truncateds=turn.truncations,
            extra_model_outputs={agent: _extras(own) for agent, own in outputs.items()},
        )
        # If one agent has terminated, RLlib takes the last ones' truncation for a termination too.
        for agent in turn.terminations.keys() & episode.agent_episodes.keys():
            episode.agent_episodes[agent].is_terminated = turn.terminations[agent]
        self._increase_sampled_metrics(1, turn.observations, episode)
        return 1 if self.config.count_steps_by == "env_steps" else len(turn.observations)

    def _lookback(self, episode: Any) -> int:
        """How many env steps a cut must keep, so that an agent who waits for its turn keeps its own too."""
        steps = max(1, self.config.episode_lookback_horizon)
        needed = [steps]
        for agent, own in episode.agent_episodes.items():
            if not own.is_done:
                times = reversed(episode.env_t_to_agent_t[agent].data)
                seen_ago = [ago for ago, time in enumerate(times) if time != episode.SKIP_ENV_TS_TAG]
                needed += seen_ago[: steps + 1]
        return int(max(needed))

    def _tidy(self, episode: Any) -> None:
        self._prune_zero_len_sa_episodes(episode)


class SharedPolicyRunner(_TakesTurns, SingleAgentEnvRunner):  # type: ignore[misc]
    """Plays a scene whose agents share the one policy of a single-agent config."""

    def _blank_episode(self) -> Any:
        return SingleAgentEpisode(
            observation_space=self.env.single_observation_space, action_space=self.env.single_action_space
        )

    def _by_agent(self, columns: dict[str, Any]) -> dict[str, Any]:
        names = [agents[0] for agents in self._to_act.values()]
        for key in columns.keys() & {Columns.ACTIONS, Columns.ACTIONS_FOR_ENV}:
            columns[key] = unbatch(columns[key])
        return {
            key: [{name: row} for name, row in zip(names, rows, strict=True)] for key, rows in columns.items()
        }

    def _add_reset(self, episode: Any, turn: Turn) -> None:
        [agent] = turn.observations
        episode.add_env_reset(turn.observations[agent], turn.infos[agent])

    def _add_step(self, episode: Any, turn: Turn, outputs: Outputs) -> int:
        [(agent, own)] = outputs.items()
        episode.add_env_step(
            turn.observations[agent],
            own[Columns.ACTIONS],
            turn.rewards[agent],
            turn.infos[agent],
            terminated=turn.terminations[agent],
            truncated=turn.truncations[agent],
            extra_model_outputs=_extras(own),
        )
        self._increase_sampled_metrics(1, int(turn.last))
        return 1

    def _lookback(self, episode: Any) -> int:
        return int(self.config.episode_lookback_horizon)

    def _tidy(self, episode: Any) -> None:
        """An episode of one agent has nothing to remove."""


def _for_env(outputs: Outputs) -> dict[str, Any]:
    return {agent: own.get(Columns.ACTIONS_FOR_ENV, own[Columns.ACTIONS]) for agent, own in outputs.items()}


def _extras(columns: dict[str, Any]) -> dict[str, Any]:
    return {key: it for key, it in columns.items() if key not in (Columns.ACTIONS, Columns.ACTIONS_FOR_ENV)}
