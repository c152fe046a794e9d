"""Takes an env's frames at the job's size, and for `rendering.observe` puts them into the observation."""

import contextlib
import copy
import random
from typing import Any

import gymnasium
import numpy as np

from gymfleet.simulator.backends.engine import Engine, Env
from gymfleet.simulator.backends.mujoco import NamedCameras
from gymfleet.simulator.problems import RecipeError
from gymfleet.simulator.rendering.clock import DRAWING
from gymfleet.wire.messages import Recipe
from gymfleet.wire.tensors import from_tensor
from gymfleet.wire.values import encode


class Camera(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Renders at the job's size, and scales a frame that the engine cannot draw at that size."""

    def __init__(self, env: Env, recipe: Recipe, engines: list[Engine]) -> None:
        super().__init__(env)
        self._size = recipe.height, recipe.width
        self._engines = engines
        self._field = recipe.videos_field if recipe.observe == "state" else "spec.rendering.observe"
        self._required = recipe.needs_frames

    def render(self) -> Any:
        with DRAWING:
            return self._frame()

    def _frame(self) -> Any:
        try:
            with contextlib.ExitStack() as stack:
                for engine in self._engines:
                    stack.enter_context(engine.rendering())
                frame = from_tensor(self.env.render())
        except NotImplementedError:
            if not self._required:
                raise
            raise RecipeError(self._field, "needs frames, and the env has no render()") from None
        except gymnasium.error.DependencyNotInstalled as error:
            raise RecipeError(self._field if self._required else "spec.env", str(error)) from None
        if isinstance(frame, np.ndarray) and frame.dtype == np.uint8 and frame.ndim in (2, 3) and frame.size:
            return scaled(frame, *self._size)
        if not self._required:
            return frame
        is_array = isinstance(frame, np.ndarray)
        got = f"an array of {frame.dtype} with shape {frame.shape}" if is_array else type(frame).__name__
        raise RecipeError(
            self._field,
            f"needs render() to return an image as a uint8 array, and with "
            f"render_mode={self.env.render_mode!r} it returned {got}",
        )


class ObservePixels(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Observes frames. Unlike Gymnasium's AddRenderObservation, keeps a Dict whole under `state`."""

    # While False, the frames are black.
    draw_frames = True
    _has_skipped = False

    def __init__(
        self, camera: Camera, keep_state: bool, frame_shape: tuple[int, ...], named: NamedCameras | None
    ) -> None:
        super().__init__(camera)
        self._keep_state, self._named = keep_state, named
        pixels: Any = gymnasium.spaces.Box(0, 255, frame_shape, np.uint8)
        self._black = pixels.low
        if named:
            self._black = dict.fromkeys(named.names, pixels.low)
            pixels = gymnasium.spaces.Dict({name: copy.deepcopy(pixels) for name in named.names})
        both = {"state": camera.observation_space, "pixels": pixels}
        self.observation_space = gymnasium.spaces.Dict(both) if keep_state else pixels

    def observation(self, observation: Any) -> Any:
        self._has_skipped |= not self.draw_frames
        pixels = self._frames() if self.draw_frames else self._black
        return {"state": observation, "pixels": pixels} if self._keep_state else pixels

    def _frames(self) -> Any:
        # The trial has found `render` harmless, but it saw only an episode's beginning.
        before = self._has_skipped and self._generator_states()
        frames = self._named.frames(self.env.render) if self._named else self.env.render()
        if before and before != self._generator_states():
            raise RecipeError(
                "spec.rendering.observe",
                "the env's render() draws random numbers, so skipping unread frames would change its scores; "
                "give render() a generator of its own, or set evaluate.trajectories to draw every frame",
            )
        return frames

    def _generator_states(self) -> bytes:
        own = getattr(self.unwrapped._np_random, "bit_generator", None)
        return encode([own and own.state, np.random.get_state(), random.getstate()], repr)


def scaled(frame: Any, height: int | None, width: int | None) -> Any:
    """Resizes a frame by averaging the covered pixels, so thin lines fade but do not vanish."""
    size = height or frame.shape[0], width or frame.shape[1]
    if size == frame.shape[:2]:
        return frame
    edges = [np.arange(new + 1) * old // new for old, new in zip(frame.shape, size, strict=False)]
    rows, columns = (np.maximum(np.diff(each), 1) for each in edges)
    # Adding whole rows is several times quicker than reduceat along the first axis.
    sums = np.zeros((size[0], *frame.shape[1:]), np.uint32)
    for offset in range(rows.max()):
        taken = rows > offset
        sums[taken] += frame[edges[0][:-1][taken] + offset]
    sums = np.add.reduceat(sums, edges[1][:-1], axis=1)
    counts = np.outer(rows, columns).reshape(size + (1,) * (frame.ndim - 2))
    return ((sums + counts // 2) // counts).astype(np.uint8)
