"""The benchmarks' policy, as RLlib takes one."""

from typing import Any

from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule

from benchmarks.work import Mlp


class MlpModule(TorchRLModule):  # type: ignore[misc]
    def setup(self) -> None:
        self._policy = Mlp(self.observation_space, self.action_space)

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        return {Columns.ACTIONS: self._policy(batch[Columns.OBS].numpy())}
