"""A PettingZoo env as a Gymnasium env, so that it is built, supervised, filmed and replayed as others are.

An observation is a dict of the agents that must act now or have just ended, and an action is a dict of those
that must act. `info[AGENTS]` has, under the observation's keys, [reward, terminated, truncated, info].
"""

import operator
import sys
from collections import defaultdict
from collections.abc import Mapping
from math import isfinite
from typing import Any

import gymnasium
from gymnasium import spaces

from gymfleet.simulator.layers import is_a, layers_of
from gymfleet.simulator.problems import RecipeError
from gymfleet.simulator.rendering.camera import Camera, ObservePixels
from gymfleet.simulator.validity import (
    RESET_PARTS,
    STEP_PARTS,
    Invalid,
    ObservationChecker,
    valid_parts,
    valid_reward,
)
from gymfleet.wire.agents import AGENTS, MASK
from gymfleet.wire.messages import Recipe
from gymfleet.wire.snapshot import snapshot
from gymfleet.wire.spaces import Space
from gymfleet.wire.values import copied

_FIELD = "spec.env.factory"
_REWARD = operator.itemgetter(0)
_USUAL_DICTS = {dict, defaultdict}


def is_pettingzoo(env: object) -> bool:
    """Whether the env has one of PettingZoo's two interfaces."""
    return is_a(env, "AECEnv", "ParallelEnv")


def as_gymnasium(game: Any, recipe: Recipe) -> "AgentsEnv":
    """Wraps a PettingZoo env of either kind."""
    return (_InTurns if is_a(game, "AECEnv") else _Parallel)(game, recipe)


class AgentsEnv(gymnasium.Env[Any, Any]):
    """The reward is the sum of the agents' rewards, and the episode ends when no agent is left."""

    in_turns = False

    def __init__(self, game: Any, recipe: Recipe) -> None:
        self._game, self._has_played = game, False
        self.step_limit = recipe.max_episode_steps
        # Frames that replace an observation would take its mask away.
        self._copies_masks = recipe.observe != "state"
        agents = list(getattr(game, "possible_agents", None) or ())
        self._names = {agent: str(agent) for agent in agents}
        if not agents or len(set(self._names.values())) < len(agents):
            raise RecipeError(_FIELD, "the env must list its agents, each once, in possible_agents")
        self.observation_space = self._by_agent(game.observation_space)
        self.action_space = self._by_agent(game.action_space)
        self.metadata = getattr(game, "metadata", {})
        self.render_mode = getattr(game, "render_mode", None)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._steps = 0
        # The latest observation of each agent that has appeared and not ended.
        self._live: dict[Any, Any] = {}
        self._ended: set[Any] = set()
        self._observations: dict[str, Any] = {}
        self._events: dict[str, list[Any]] = {}
        self._begin(self._game.reset(seed=seed, **({} if options is None else {"options": options})))
        if not self._live:
            raise Invalid("no agent is left to act")
        if not self._has_played and "pettingzoo" in sys.modules:
            from gymfleet.simulator.game_wrappers import quicken  # which needs PettingZoo

            quicken(self._game)
            self._has_played = True
        return self._observations, {AGENTS: self._events}

    def step(self, action: Mapping[str, Any]) -> Any:
        self._steps += 1
        self._observations, self._events = {}, {}
        self._advance(action, is_last=self._steps == self.step_limit)
        events = self._events.values()
        truncated = not self._live and any(event[2] for event in events)
        terminated = not (self._live or truncated)
        reward = sum(map(_REWARD, events))
        return self._observations, reward, terminated, truncated, {AGENTS: self._events}

    def render(self) -> Any:
        return self._game.render()

    def close(self) -> None:
        self._game.close()

    def has_wrapper_attr(self, name: str) -> bool:
        return any(hasattr(layer, name) for layer in self._layers())

    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(next((it for it in self._layers() if hasattr(it, name)), self._game), name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        """Sets it in the innermost layer that has it, since PettingZoo's wrappers pass only reads on."""
        owner = next((layer for layer in reversed(self._layers()) if hasattr(layer, name)), None)
        if owner is None and not force:
            return False
        setattr(self._game if owner is None else owner, name, value)
        return True

    def _layers(self) -> list[Any]:
        return [*layers_of(self._game), self._game.unwrapped]

    def _by_agent(self, space_of: Any) -> spaces.Dict:
        # Given pairs, Dict keeps their order.
        return spaces.Dict([(name, space_of(agent)) for agent, name in self._names.items()])

    def _begin(self, result: Any) -> None:
        """Reports the agents that act first, given what the game's `reset` returned."""
        raise NotImplementedError

    def _advance(self, actions: Mapping[str, Any], is_last: bool) -> None:
        """Steps the game, and reports the agents that act next or have ended."""
        raise NotImplementedError

    def _report(
        self, agent: Any, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> None:
        if agent not in self._names:
            raise Invalid(f"the agent {agent!r:.80} is not in possible_agents")
        name = self._names[agent]
        if agent in self._ended:
            raise Invalid(f"{name} has come back after its end, which PettingZoo's API forbids")
        if observation is None:
            observation = self._live.get(agent) if terminated or truncated else None
            if observation is None:
                raise Invalid(f"{name} has no observation")
        if not hasattr(info, "keys"):
            raise Invalid(f"the info of {name} must be a dict, not {info!r:.80}")
        try:
            reward = valid_reward(reward)
        except Invalid as error:
            raise Invalid(f"for {name}, {error}") from None
        if self._copies_masks and isinstance(observation, Mapping) and MASK in observation:
            info = {MASK: observation[MASK], **info}
        if terminated or truncated:
            self._live.pop(agent, None)
            self._ended.add(agent)
        else:
            self._live[agent] = observation
        self._observations[name] = observation
        self._events[name] = [reward, bool(terminated), bool(truncated), info]


class _Parallel(AgentsEnv):
    def _begin(self, result: Any) -> None:
        observations, infos = _dicts(result, RESET_PARTS)
        for agent in self._game.agents:
            self._report(agent, observations.get(agent), 0.0, False, False, infos.get(agent, {}))

    def _advance(self, actions: Mapping[str, Any], is_last: bool) -> None:
        result = self._game.step({agent: actions[self._names[agent]] for agent in self._live})
        observations, rewards, terminations, truncations, infos = _dicts(result, STEP_PARTS)
        if not (is_last or self._copies_masks) and self._report_usual(*result):
            return
        present = dict.fromkeys(self._game.agents)
        for agent in {**self._live, **present}:
            terminated, truncated = terminations.get(agent), truncations.get(agent)
            if agent in self._ended and (terminated or truncated):
                continue  # the env goes on listing it
            truncated = truncated or (not terminated and (is_last or agent not in present))
            reward, info = rewards.get(agent, 0.0), infos.get(agent, {})
            self._report(agent, observations.get(agent), reward, terminated, truncated, info)

    def _report_usual(
        self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any
    ) -> bool:
        """Reports a step at which no agent comes or goes, with fewer calls. Returns False for any other."""
        if any(terminations.values()) or any(truncations.values()) or self._game.agents != [*self._live]:
            return False
        for agent in self._live:
            observation, reward, info = observations.get(agent), rewards.get(agent), infos.get(agent)
            if (
                observation is None
                or type(info) is not dict
                or not (isinstance(reward, float) and isfinite(reward))
            ):
                return False
            name = self._names[agent]
            self._live[agent] = self._observations[name] = observation
            self._events[name] = [float(reward), False, False, info]
        return True


class _InTurns(AgentsEnv):
    """A step is one agent's move. An agent's reward is all that it has got since its last move."""

    in_turns = True

    def _begin(self, result: Any) -> None:
        self._find_next()

    def _advance(self, actions: Mapping[str, Any], is_last: bool) -> None:
        game = self._game
        game.step(actions[self._names[game.agent_selection]])
        self._find_next(is_last)
        for agent in [agent for agent in self._live if agent not in game.agents]:
            self._report(agent, None, 0.0, False, True, {})

    def _find_next(self, is_last: bool = False) -> None:
        """Takes the empty steps that retire agents, until one must move."""
        game = self._game
        while game.agents:
            agent = game.agent_selection
            observation, reward, terminated, truncated, info = game.last()
            if not (terminated or truncated):
                break
            # The step may write into what the agent was given.
            observation, info = snapshot(observation, copied), snapshot(info, lambda part: part)
            self._report(agent, observation, reward, terminated, truncated, info)
            game.step(None)
        else:
            return
        if not is_last:
            self._report(agent, observation, reward, False, False, info)
            return
        for agent in game.agents:
            observation, reward = snapshot(game.observe(agent), copied), game._cumulative_rewards[agent]
            terminated = game.terminations[agent]
            self._report(agent, observation, reward, terminated, not terminated, game.infos[agent])


def _dicts(result: Any, parts: tuple[str, ...]) -> Any:
    if type(result) is tuple and len(result) == len(parts) and _USUAL_DICTS.issuperset(map(type, result)):
        return result
    for part, value in zip(parts, valid_parts(result, parts), strict=True):
        if not isinstance(value, Mapping):
            raise Invalid(f"the {part} must be a dict by agent, not {value!r:.80}")
    return result


class AgentsChecker(ObservationChecker):
    """Checks the observations of whichever agents have one."""

    def __init__(self, space: Space, out_of_space: str, quiet: bool = False) -> None:
        super().__init__(space, out_of_space, quiet)
        assert isinstance(space, spaces.Dict)
        checks = {name: self._compile(part, f"{name}'s observation") for name, part in space.items()}
        self.inspect = lambda observations: {name: checks[name](it) for name, it in observations.items()}


class AgentsObservePixels(ObservePixels):
    """Gives each agent the env's one frame."""

    def __init__(self, camera: Camera, keep_state: bool, frame_shape: tuple[int, ...], named: Any) -> None:
        super().__init__(camera, False, frame_shape, named)
        self._keeps_states = keep_state
        pixels, states = self.observation_space, camera.observation_space
        assert isinstance(states, spaces.Dict)
        both = {name: spaces.Dict({"state": state, "pixels": pixels}) for name, state in states.items()}
        self.observation_space = spaces.Dict([(name, both[name] if keep_state else pixels) for name in both])

    def observation(self, observation: Any) -> Any:
        pixels = super().observation(observation)
        return {
            name: {"state": state, "pixels": pixels} if self._keeps_states else pixels
            for name, state in observation.items()
        }
