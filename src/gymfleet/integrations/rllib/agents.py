"""The two EnvRunners for envs of several agents, which differ in the kind of episode that they record."""

from collections.abc import Iterable
from typing import Any

from ray.rllib.core.columns import Columns
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.spaces.space_utils import unbatch

from gymfleet.episodes.leaves import CONTAINER_SPACES
from gymfleet.errors import UsageError
from gymfleet.integrations.rllib.turns import Outputs, TakesTurns
from gymfleet.leasing.agents import agent_spaces, plays_matches
from gymfleet.vector.turns import Turn
from gymfleet.wire.messages import Description


def runner_for(config: Any, description: Description) -> type:
    """The EnvRunner that suits the config. Raises UsageError if an agent would have no policy."""
    own = list(agent_spaces(description).values())
    if config.is_multi_agent:
        _require_policies(config, description.agents)
    elif plays_matches(description) or own.count(own[0]) < len(own):
        raise UsageError(
            f"this env has the agents {', '.join(description.agents):.200}; give them their policies with "
            "multi_agent(policies=..., policy_mapping_fn=...)"
        )
    if _has_default_networks(config) and any(isinstance(seen, CONTAINER_SPACES) for seen, _ in own):
        argument = "multi_agent=True" if config.is_multi_agent else ""
        raise UsageError(
            "this env has Dict or Tuple observations, which RLlib's default modules cannot read; add "
            f"env_runners(env_to_module_connector=lambda *_: FlattenObservations({argument})) "
            "before configure"
        )
    ours = MultiAgentRunner if config.is_multi_agent else SharedPolicyRunner
    theirs = config.env_runner_cls or ours
    return theirs if issubclass(theirs, ours) else type(theirs.__name__, (ours, theirs), {})


def _has_default_networks(config: Any) -> bool:
    """Whether observations reach one of RLlib's own modules as the env gives them."""
    changes = config._rl_module_spec, config._env_to_module_connector, config.env_runner_cls
    return type(config).__module__.startswith("ray.rllib.") and not any(changes)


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


class MultiAgentRunner(TakesTurns, MultiAgentEnvRunner):  # type: ignore[misc]
    """Plays matches, or a scene whose behaviours have their own policies."""

    def make_env(self) -> None:
        super().make_env()
        # By slot, each agent that has appeared, with the reward that waits for its first action.
        self._early_rewards: dict[int, dict[str, float]] = {}

    def _blank_episode(self) -> Any:
        return MultiAgentEpisode(
            observation_space=dict(self.env.observation_spaces),
            action_space=dict(self.env.action_spaces),
            agent_to_module_mapping_fn=self.config.policy_mapping_fn,
        )

    def _by_agent(self, columns: dict[str, Any]) -> dict[str, Any]:
        return columns

    def _add_reset(self, episode: Any, turn: Turn) -> None:
        self._early_rewards[turn.slot] = {agent: turn.rewards[agent] for agent in turn.to_act}
        episode.add_env_reset(
            observations={agent: turn.observations[agent] for agent in turn.to_act},
            infos={agent: turn.infos[agent] for agent in turn.to_act},
        )

    def _add_step(self, episode: Any, turn: Turn, outputs: Outputs) -> None:
        episode.add_env_step(
            turn.observations,
            {agent: own[Columns.ACTIONS] for agent, own in outputs.items()},
            self._rewards_of(turn),
            turn.infos,
            terminateds=turn.terminations,
            truncateds=turn.truncations,
            extra_model_outputs={agent: _extras(own) for agent, own in outputs.items()},
        )
        # If one agent has terminated, RLlib takes the last ones' truncation for a termination too.
        for agent in turn.terminations.keys() & episode.agent_episodes.keys():
            episode.agent_episodes[agent].is_terminated = turn.terminations[agent]

    def _rewards_of(self, turn: Turn) -> dict[str, float]:
        """RLlib drops a reward that comes before an agent's first action, so it counts with that action."""
        early, rewards = self._early_rewards[turn.slot], {}
        for agent, reward in turn.rewards.items():
            rewards[agent] = reward + early[agent] if agent in early else 0.0
            early[agent] = 0.0 if agent in early else reward
        return rewards

    def _count(self, episode: Any, turn: Turn) -> int:
        """Adds the step to the metrics. Returns how much it adds to the sample's size."""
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
        # A cut leaves a reward of 0 without an action, on which replay buffers fail when they join chunks.
        for agent in episode._hanging_rewards_end.keys() - episode._hanging_actions_end.keys():
            del episode._hanging_rewards_end[agent]


class SharedPolicyRunner(TakesTurns, SingleAgentEnvRunner):  # type: ignore[misc]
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

    def _add_step(self, episode: Any, turn: Turn, outputs: Outputs) -> None:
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

    def _count(self, episode: Any, turn: Turn) -> int:
        self._increase_sampled_metrics(1, int(turn.last))
        return 1

    def _lookback(self, episode: Any) -> int:
        return int(self.config.episode_lookback_horizon)

    def _tidy(self, episode: Any) -> None:
        """An episode of one agent has nothing to remove."""


def _extras(columns: dict[str, Any]) -> dict[str, Any]:
    return {key: it for key, it in columns.items() if key not in (Columns.ACTIONS, Columns.ACTIONS_FOR_ENV)}
