"""Training on simulators that call in. One EnvRunner, in the algorithm's process, holds a sampler."""

import math
import secrets
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.core import COMPONENT_RL_MODULE
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME

from gymfleet.client.fleet import Fleet
from gymfleet.episodes.episode import Episode
from gymfleet.errors import UsageError
from gymfleet.external.player import GatewayPool
from gymfleet.integrations.rllib.gateway_policy import GatewayPolicy, frozen, require_no_history
from gymfleet.integrations.rllib.placement import provider_of
from gymfleet.integrations.rllib.transitions import Transitions, outputs_of
from gymfleet.leasing.fault_history import FaultHistory
from gymfleet.sampling.sampler import LazyPlayer, Sampler

DROPPED = "num_env_steps_dropped"
# An off-policy algorithm has new weights after every small update, and sending them takes longer than that.
_PUBLISH_SECONDS = 1.0
# An off-policy sample has at least this share of the waiting steps, so that the learner keeps up.
_BACKLOG_SHARE = 0.01
_LEFT_OUT = (
    "an on-policy algorithm learns only from actions that it chose, so steps of log_action, or of an earlier "
    f"policy, are left out, as {DROPPED} counts; DQN and SAC learn from them"
)


def train_on_callers(config: Any) -> None:
    """Sets the config's env and its EnvRunner for a job whose simulators call in."""
    if config.evaluation_interval or config.evaluation_num_env_runners:
        raise UsageError(
            "RLlib cannot start episodes of simulators that call in; leave out evaluation(...), and let a "
            "client play episodes with training_enabled=False"
        )
    runner = config.env_runner_cls or CallersRunner
    if not issubclass(runner, CallersRunner):
        raise UsageError("simulators that call in need an EnvRunner of their own; leave out env_runner_cls")
    config.environment(Callers)
    config.env_runners(
        num_env_runners=0,
        num_envs_per_env_runner=1,
        batch_mode="truncate_episodes",
        gym_env_vectorize_mode="vector_entry_point",
        create_local_env_runner=True,
        env_runner_cls=runner,
    )


class Callers(VectorEnv[Any, Any, Any]):
    """What RLlib takes for the env: the job's spaces, and the sampler that answers its clients."""

    def __init__(self, context: Mapping[str, Any]) -> None:
        self.sampler: Sampler | None = None
        self._fleet = Fleet(provider_of(context), ExitStack(), context["wait_timeout"])
        self.num_envs = 1
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space = self._fleet.observation_space
        self.single_action_space = self._fleet.action_space
        self.observation_space = batch_space(self.single_observation_space)
        self.action_space = batch_space(self.single_action_space)

    def serve(self, policy: GatewayPolicy) -> None:
        """Has the gateways answer with that policy from now on."""
        if self.sampler:
            self.sampler.update(policy)
        else:
            self.sampler = self._fleet.sampler(policy)

    @property
    def arrived(self) -> int:
        """How many episodes can be taken without waiting."""
        [lazy] = (user for user in self._fleet.provider.users if isinstance(user, LazyPlayer))
        pool = lazy.open()
        assert isinstance(pool, GatewayPool)
        return pool.arrived

    def arrivals(self, wait: bool) -> Iterator[Episode]:
        """The episodes that have arrived. With `wait`, at least one."""
        assert self.sampler
        return self.sampler.episodes(max(int(wait), self.arrived))

    def close_extras(self, **_: Any) -> None:
        self._fleet.close()


class CallersRunner(SingleAgentEnvRunner):  # type: ignore[misc]
    """Sends the module to the gateways, and gives the algorithm the episodes that clients have played."""

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        require_no_history(self.module, self._env_to_module)
        self._callers: Callers = self.env.unwrapped
        self._is_on_policy = not isinstance(config, DQNConfig | SACConfig)
        # Tells this algorithm's actions from those of a policy that served the gateways before it.
        self._author = secrets.randbits(62)
        self._transitions = Transitions(self._callers, self._env_to_module, self.module, config)
        self._history = FaultHistory()
        self._waiting: deque[Any] = deque()
        self._waiting_steps = 0
        self._has_news, self._is_iterating = True, False
        self._published_at = -math.inf

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._has_news |= COMPONENT_RL_MODULE in state
        if NUM_ENV_STEPS_SAMPLED_LIFETIME in state:  # RLlib sends this count after each iteration
            self._is_iterating = False
        if self._is_on_policy or not self._is_iterating:
            self._publish()

    def _sample(self, *, num_timesteps: int | None = None, **_: Any) -> list[Any]:
        if num_timesteps is None:
            raise UsageError("RLlib cannot start episodes of simulators that call in, so it cannot evaluate")
        self._is_iterating = True
        if time.monotonic() > self._published_at + _PUBLISH_SECONDS:
            self._publish()
        self._take_arrivals(wait=False)
        while self._waiting_steps < max(1, num_timesteps):
            self._take_arrivals(wait=True)
        if self._is_on_policy:
            self._drop_stale()
            # Steps that were left over from a whole batch would be stale by the next.
            if num_timesteps >= self.config.total_train_batch_size:
                num_timesteps = self._waiting_steps
        pieces = self._oldest(num_timesteps)
        self._increase_sampled_metrics(sum(map(len, pieces)), 0)
        return [piece.to_numpy() for piece in pieces] if self.episodes_to_numpy else pieces

    def _publish(self) -> None:
        if not self._has_news:
            return
        policy = GatewayPolicy(
            self.module,
            frozen(self._env_to_module),
            self._module_to_env,
            self._callers.single_observation_space,
            self.config.explore,
            self.num_env_steps_sampled_lifetime,
            self._weights_seq_no,
            self._author,
        )
        self._callers.serve(policy)
        self._has_news = False
        self._published_at = time.monotonic()

    def _take_arrivals(self, wait: bool) -> None:
        for episode in self._callers.arrivals(wait):
            outputs = outputs_of(episode, self._author)
            if self._is_on_policy:
                pieces = self._transitions.chosen(episode, outputs)
                self._history.note_warnings({} if all(outputs) else {"left out": _LEFT_OUT})
            else:
                pieces = [self._transitions.whole(episode)]
            self._waiting.extend(pieces)
            self._waiting_steps += sum(map(len, pieces))
            self._increase_sampled_metrics(0, 1)
            self.metrics.log_value(DROPPED, len(episode) - sum(map(len, pieces)), reduce="sum")
            # A return says something about the policy only if that chose every action.
            if all(outputs):
                self._log_episode_metrics(len(episode), episode.total_reward, math.nan)

    def _drop_stale(self) -> None:
        """Keeps only the latest episodes that fill a batch, or a slow learner would fall behind."""
        while self._waiting_steps - len(self._waiting[0]) >= self.config.total_train_batch_size:
            dropped = len(self._waiting.popleft())
            self._waiting_steps -= dropped
            self.metrics.log_value(DROPPED, dropped, reduce="sum")

    def _oldest(self, steps: int) -> list[Any]:
        """Takes the earliest steps. With whole episodes the learner would make far too few updates."""
        left = max(steps, math.ceil(self._waiting_steps * _BACKLOG_SHARE))
        self._waiting_steps -= left
        pieces = []
        while left:
            piece = self._waiting.popleft()
            if len(piece) > left:
                self._waiting.appendleft(piece[left:])
                piece = piece[:left]
            pieces.append(piece)
            left -= len(piece)
        return pieces
