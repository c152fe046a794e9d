"""What every benchmark's env shares: the observation's layout, its cameras, and the choice of a start."""

import abc
import numbers
from dataclasses import dataclass, field
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

from gymfleet.simulator.backends.engine import import_engine
from gymfleet.simulator.lookup import suggestion
from gymfleet.simulator.problems import RecipeError
from gymfleet.simulator.rendering.clock import DRAWING

FIELD = "spec.env.benchmark"


@dataclass(frozen=True)
class View:
    """What `spec.rendering` asks of a benchmark. What it leaves open follows the protocol."""

    observe: str = "both"
    cameras: list[str] = field(default_factory=list)
    width: int | None = None
    height: int | None = None


class BenchmarkEnv(gymnasium.Env[dict[str, Any], Any], abc.ABC):
    """An env that observes `{"pixels": {CAMERA: image}, "state": vector}`, and draws its own frames."""

    CAMERAS: ClassVar[tuple[str, ...]]
    """The protocol's cameras."""
    OTHER_CAMERAS: ClassVar[tuple[str, ...]] = ()
    """Further ones that `rendering.cameras` may name."""
    SIZE: ClassVar[tuple[int, int]]
    """The protocol's height and width of a frame."""
    OPTIONS: ClassVar[tuple[str, ...]] = ()
    """The reset options that it reads."""

    render_mode = "rgb_array"
    # While False, the observation's frames are black.
    draw_frames = True
    # Whether a trainer steps the coming episode, and not a sampler. The simulator sets it before each reset.
    is_lock_step = False

    def __init__(self, view: View, state_space: spaces.Box) -> None:
        known = [*self.CAMERAS, *self.OTHER_CAMERAS]
        for name in view.cameras:
            if name not in known:
                hint = suggestion(name, known) or f"; it has {', '.join(known)}"
                raise RecipeError("spec.rendering.cameras", f"the benchmark has no camera {name}{hint}")
        self.cameras = view.cameras or list(self.CAMERAS)
        self.height, self.width = view.height or self.SIZE[0], view.width or self.SIZE[1]
        self.observes_pixels = view.observe != "state"
        self._observes_state = view.observe != "pixels"
        self._black = np.zeros((self.height, self.width, 3), np.uint8)
        parts: dict[str, spaces.Space[Any]] = {}
        if self.observes_pixels:
            frames = [(name, spaces.Box(0, 255, self._black.shape, np.uint8)) for name in self.cameras]
            parts["pixels"] = spaces.Dict(frames)  # a dict would be sorted, and servers go by position
        if self._observes_state:
            parts["state"] = state_space
        self.observation_space = spaces.Dict(parts)

    @abc.abstractmethod
    def frame(self, camera: str) -> Any:
        """The camera's present picture, upright, with the size `height` by `width`."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Seeds the env, and refuses an option that would change nothing. A subclass calls it first."""
        for name in options or ():
            if name not in self.OPTIONS:
                message = f"the benchmark has no such option; it has {', '.join(self.OPTIONS) or 'none'}"
                raise RecipeError(f"spec.env.resetOptions.{name}", message)
        super().reset(seed=seed)

    def render(self) -> Any:
        return self.frame(self.cameras[0])

    def observe(self, state: Any) -> dict[str, Any]:
        """The observation of this moment."""
        observation: dict[str, Any] = {}
        if self.observes_pixels and self.draw_frames:
            with DRAWING:
                observation["pixels"] = {name: self.frame(name) for name in self.cameras}
        elif self.observes_pixels:
            observation["pixels"] = dict.fromkeys(self.cameras, self._black)
        if self._observes_state:
            observation["state"] = state
        return observation

    def pick_start(self, options: dict[str, Any] | None, stored: int) -> int | None:
        """The stored start that the option `start` names, or None for `random`. Call it after seeding.

        Numbers go round the stored starts, and without the option the seed picks one.
        """
        start = (options or {}).get("start")
        if start is None:
            return int(self.np_random.integers(stored))
        if start == "random":
            return None
        if isinstance(start, bool) or not isinstance(start, numbers.Integral) or int(start) < 0:
            message = f"must be $episode, a number from 0, or random, not {start!r:.40}"
            raise RecipeError("spec.env.resetOptions.start", message)
        return int(start) % stored


def require(module: str, extra: str) -> None:
    """Imports a benchmark's package, or raises an error that names the extra to install."""
    import_engine(module, extra, FIELD)
