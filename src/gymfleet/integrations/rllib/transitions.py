"""Turns an episode that has called in into RLlib's episodes."""

import itertools
from typing import Any

from ray.rllib.core.columns import Columns
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space, normalize_action

from gymfleet.episodes.batches import part_of, split_rows
from gymfleet.episodes.episode import Episode
from gymfleet.external.runner import POLICY_EXTRAS
from gymfleet.integrations.rllib.gateway_policy import AUTHOR, PREPROCESSORS


class Transitions:
    """Gives observations and actions the form that they have for the module."""

    def __init__(self, env: Any, to_module: Any, module: Any, config: Any) -> None:
        self._observation_space, self._action_space = env.single_observation_space, env.single_action_space
        self._preprocessors = [each for each in to_module.connectors if isinstance(each, PREPROCESSORS)]
        self._module = module
        self._normalizes = config.normalize_actions

    def whole(self, episode: Episode) -> Any:
        """The episode with the actions that were carried out, whoever chose them."""
        actions = [part_of(self._action_space, episode.actions, step) for step in range(len(episode))]
        if self._normalizes:
            bounds = get_base_struct_from_space(self._action_space)
            actions = [normalize_action(action, bounds) for action in actions]
        return self._piece(episode, 0, [{Columns.ACTIONS: action} for action in actions])

    def chosen(self, episode: Episode, outputs: list[dict[str, Any] | None]) -> list[Any]:
        """Each run of steps that has outputs, truncated where another's action follows."""
        pieces, start = [], 0
        for is_chosen, group in itertools.groupby(outputs, bool):
            run: list[Any] = list(group)
            if is_chosen:
                pieces.append(self._piece(episode, start, run))
            start += len(run)
        return pieces

    def _piece(self, episode: Episode, start: int, outputs: list[dict[str, Any]]) -> Any:
        piece = SingleAgentEpisode()
        piece.add_env_reset(self._observation(episode, start), episode.infos[start])
        for step, output in enumerate(outputs, start):
            is_last = step + 1 == start + len(outputs)
            terminated = episode.terminated and step + 1 == len(episode)
            piece.add_env_step(
                self._observation(episode, step + 1),
                output[Columns.ACTIONS],
                float(episode.rewards[step]),
                episode.infos[step + 1],
                terminated=terminated,
                truncated=is_last and not terminated,
                extra_model_outputs={k: v for k, v in output.items() if k not in (Columns.ACTIONS, AUTHOR)},
            )
        return piece

    def _observation(self, episode: Episode, step: int) -> Any:
        observation = part_of(self._observation_space, episode.observations, step)
        if not self._preprocessors:
            return observation
        # The preprocessors get the observation alone, as they did at the gateway.
        alone = SingleAgentEpisode(observations=[observation], infos=[episode.infos[step]])
        for preprocessor in self._preprocessors:
            preprocessor(rl_module=self._module, batch={}, episodes=[alone], shared_data={})
        return alone.get_observations(-1)


def outputs_of(episode: Episode, author: int) -> list[dict[str, Any] | None]:
    """The module's outputs at each step, or None where a client or another policy chose the action."""
    if episode.extras:
        rows = split_rows(episode.extras, len(episode), "extras")
    else:
        rows = [info.get(POLICY_EXTRAS, {}) for info in episode.infos[1:]]
    return [row if row.get(AUTHOR) == author else None for row in rows]
