"""`fleet.parallel_env`"""

from collections.abc import Mapping
from typing import Any

from pettingzoo import ParallelEnv

from gymfleet.errors import UsageError
from gymfleet.leasing.agents import agent_spaces, plays_matches
from gymfleet.leasing.fault_history import FaultHistory, HasFaultHistory
from gymfleet.leasing.provider import SimulatorProvider
from gymfleet.leasing.tasks import for_task
from gymfleet.vector import attributes
from gymfleet.vector.matches import Matches
from gymfleet.vector.slots import checked_start
from gymfleet.wire.attributes import Changes
from gymfleet.wire.spaces import Space


class FleetParallelEnv(ParallelEnv[str, Any, Any], HasFaultHistory):  # type: ignore[misc]
    """One env, which takes a simulator when first used. A copy takes its own, and has no episode."""

    agents: list[str]
    _matches: Matches

    def __init__(
        self, provider: SimulatorProvider, wait_timeout: float | None, task: str | None = None
    ) -> None:
        self._provider, self._wait_timeout, self._task = provider, wait_timeout, task
        description = for_task(provider.description(wait_timeout), task)
        if not plays_matches(description):
            raise UsageError("parallel_env() needs a PettingZoo env; use env(), vector_env() or a sampler")
        if description.in_turns:
            raise UsageError(
                "this env's agents take turns, so they cannot be stepped together; give the job the env's "
                "parallel_env factory if it has one, or use a sampler or RLlib"
            )
        spaces = agent_spaces(description)
        self.possible_agents = list(spaces)
        self.observation_spaces = {agent: own[0] for agent, own in spaces.items()}
        self.action_spaces = {agent: own[1] for agent, own in spaces.items()}
        self.metadata = dict(description.metadata)
        self.render_mode = description.render_mode
        self._start_afresh()

    def observation_space(self, agent: str) -> Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        seed, options = checked_start(seed, options)
        [turn] = self._matches.reset([seed], options)
        self.agents = turn.to_act
        return turn.observations, turn.infos

    def step(self, actions: Mapping[str, Any]) -> tuple[Any, Any, Any, Any, Any]:
        """Steps the agents. A fault truncates them all, with `fault` in their infos."""
        if not self.agents and len(actions) == 0:  # SuperSuit's black_death does that after the end
            return {}, {}, {}, {}, {}
        [turn] = self._matches.step({0: actions}, restart=False)
        self.agents = turn.to_act
        return turn.observations, turn.rewards, turn.terminations, turn.truncations, turn.infos

    def render(self) -> Any:
        return self.call("render")

    def state(self) -> Any:
        return self.call("state")

    @property
    def state_space(self) -> Any:
        """Raises AttributeError if the env has none."""
        return self.call("state_space")

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a method, or reads an attribute, of the env in the simulator."""
        return attributes.call(self._matches.slots, [0], name, args, kwargs)[0]

    def set_attr(self, name: str, value: Any) -> None:
        """Sets an attribute of the env in the simulator."""
        attributes.put(self._matches.slots, name, {0: value})

    def close(self) -> None:
        """Gives the simulator back. A later reset takes another."""
        self.agents = []
        self._matches.close()

    def __getstate__(self) -> tuple[dict[str, Any], Changes]:
        own = {name: value for name, value in vars(self).items() if name not in ("_matches", "_history")}
        return own, self._matches.slots.changes(0)

    def __setstate__(self, state: tuple[dict[str, Any], Changes]) -> None:
        self.__dict__.update(state[0])
        self._start_afresh()
        self._matches.slots.inherit(0, state[1])

    def _start_afresh(self) -> None:
        self.agents = []
        self._history = FaultHistory()
        description = for_task(self._provider.description(self._wait_timeout), self._task)
        self._matches = Matches(self._provider, description, 1, self._wait_timeout, self._history)
        self._provider.users.add(self)
