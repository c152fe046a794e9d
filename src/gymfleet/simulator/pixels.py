"""`rendering.observe`: puts the rendered frame into the observation."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np

from gymfleet.simulator.problems import RecipeError

_FIELD = "spec.rendering.observe"


class ObservePixels(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Unlike Gymnasium's AddRenderObservation, it keeps a Dict observation whole under `state`."""

    def __init__(self, env: gymnasium.Env[Any, Any], keep_state: bool) -> None:
        super().__init__(env)
        self._keep_state = keep_state
        env.reset(seed=0)
        pixels = gymnasium.spaces.Box(0, 255, self._frame().shape, np.uint8)
        both = {"state": env.observation_space, "pixels": pixels}
        self.observation_space = gymnasium.spaces.Dict(both) if keep_state else pixels

    def observation(self, observation: Any) -> Any:
        return {"state": observation, "pixels": self._frame()} if self._keep_state else self._frame()

    def _frame(self) -> Any:
        try:
            frame: Any = self.env.render()
        except NotImplementedError:
            raise RecipeError(_FIELD, "needs frames, and the env has no render()") from None
        except gymnasium.error.DependencyNotInstalled as error:
            raise RecipeError(_FIELD, str(error)) from None
        if not (isinstance(frame, np.ndarray) and frame.dtype == np.uint8):
            got = f"an array of {frame.dtype}" if isinstance(frame, np.ndarray) else type(frame).__name__
            raise RecipeError(
                _FIELD,
                f"needs render() to return a uint8 array, and with render_mode={self.env.render_mode!r} "
                f"it returned {got}",
            )
        return frame
