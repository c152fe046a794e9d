"""An RLModule with its connectors, as the policy that answers simulators that call in."""

import copy
from dataclasses import dataclass
from typing import Any

from ray.rllib.connectors import env_to_module
from ray.rllib.connectors.common.flatten_observations import FlattenObservations
from ray.rllib.connectors.env_to_module.observation_preprocessor import SingleAgentObservationPreprocessor
from ray.rllib.core.columns import Columns
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.metrics import WEIGHTS_SEQ_NO
from ray.rllib.utils.spaces.space_utils import batch

from gymfleet.episodes.batches import part_of
from gymfleet.errors import UsageError
from gymfleet.policies.interface import PolicyContext, PolicyOutput

AUTHOR = "author"
"""The key of the extras that names the algorithm which chose an action."""
# The connectors that change an episode's latest observation, and need nothing else of the episode.
PREPROCESSORS = (
    FlattenObservations,
    env_to_module.MeanStdFilter,
    SingleAgentObservationPreprocessor,
)
_BATCHERS = (
    env_to_module.AddObservationsFromEpisodesToBatch,
    env_to_module.AddTimeDimToBatchAndZeroPad,
    env_to_module.AddStatesFromEpisodesToBatch,
    env_to_module.BatchIndividualItems,
    env_to_module.NumpyToTensor,
)


def require_no_history(module: Any, to_module: Any) -> None:
    """Refuses a module or a connector that may read earlier steps, which a gateway's policy does not get."""
    others = [
        type(each).__name__
        for each in to_module.connectors
        if not isinstance(each, PREPROCESSORS + _BATCHERS)
    ]
    if module.is_stateful() or others:
        culprit = others[0] if others else "a recurrent module"
        raise UsageError(
            f"simulators that call in are answered from one observation, so {culprit} cannot be used; have "
            "the clients put the history into their observations. FlattenObservations, MeanStdFilter and "
            "SingleAgentObservationPreprocessor can be used"
        )


def frozen(to_module: Any) -> Any:
    """A copy of the connectors that keeps its statistics, which episodes that do not train must not move."""
    to_module = copy.deepcopy(to_module)
    for connector in to_module.connectors:
        if isinstance(connector, env_to_module.MeanStdFilter):
            connector._update_stats = False
    return to_module


@dataclass
class GatewayPolicy:
    """Chooses as RLlib's EnvRunner does. The extras keep the module's own action and its log-probability."""

    module: Any
    to_module: Any
    to_env: Any
    observation_space: Any
    explore: bool
    steps_so_far: int
    weights_number: int
    author: int

    def __call__(self, observations: Any, context: PolicyContext) -> PolicyOutput:
        count = len(context.info)
        episodes = [
            SingleAgentEpisode(
                observations=[part_of(self.observation_space, observations, row)], infos=[info]
            )
            for row, info in enumerate(context.info)
        ]
        common = {"rl_module": self.module, "episodes": episodes, "explore": self.explore, "shared_data": {}}
        inputs = self.to_module(batch={}, **common)
        if self.explore:
            outputs = self.module.forward_exploration(inputs, t=self.steps_so_far)
        else:
            outputs = self.module.forward_inference(inputs)
        columns = self.to_env(batch=outputs, **common)
        actions = columns.pop(Columns.ACTIONS_FOR_ENV, columns[Columns.ACTIONS])
        extras = {key: rows if key == Columns.ACTIONS else batch(rows) for key, rows in columns.items()}
        extras |= {AUTHOR: [self.author] * count, WEIGHTS_SEQ_NO: [self.weights_number] * count}
        return PolicyOutput(actions, extras)
