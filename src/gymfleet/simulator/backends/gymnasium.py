"""Any Gymnasium env. The other back ends add what they know about one engine."""

from __future__ import annotations

import os

from gymfleet.simulator.display import DisplayConnection
from gymfleet.wire.messages import Recipe


class GymnasiumBackend:
    def __init__(self, recipe: Recipe) -> None:
        """Runs before any of the env's modules is imported."""
        self.recipe = recipe
        self._display: DisplayConnection | None = None
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
        os.environ.pop("WAYLAND_DISPLAY", None)
        if recipe.rendering_mode == "none":
            # A laptop's own display would make a job work there and fail in a pod.
            os.environ.pop("DISPLAY", None)
            os.environ["SDL_VIDEODRIVER"] = "dummy"
        else:
            os.environ["SDL_VIDEODRIVER"] = "x11"
            self._display = DisplayConnection()

    def begin_build(self) -> None:
        """Runs before envs are built, once any earlier ones are closed."""

    def check(self) -> None:
        """Raises unless the engine and the display are there. It runs between steps, and changes nothing."""
        if self._display:
            self._display.check()
