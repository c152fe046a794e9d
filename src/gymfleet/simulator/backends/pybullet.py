"""pybullet: watches the env's physics connections, and gives each the renderer that the mode calls for."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import types
from collections.abc import Callable, Iterator
from typing import Any

from gymfleet.simulator.backends.gymnasium import TYPE_FIELD, Env, GymnasiumBackend, import_engine
from gymfleet.simulator.problems import Disconnected, RecipeError
from gymfleet.simulator.rendering.devices import MODE_FIELD, require_windows_on_gpu
from gymfleet.simulator.rendering.modes import needs_window
from gymfleet.wire.messages import Recipe

_CAMERA_PARAMETERS = (
    *("width", "height", "viewMatrix", "projectionMatrix", "lightDirection", "lightColor", "lightDistance"),
    *("shadow", "lightAmbientCoeff", "lightDiffuseCoeff", "lightSpecularCoeff", "renderer", "flags"),
    *("projectiveTextureView", "projectiveTextureProj", "physicsClientId"),
)
_ONE_ENV = "set it to 1 and raise simulatorsPerReplica"


class PybulletBackend(GymnasiumBackend):
    # A process has one window and one EGL renderer, and building an env is quick.
    keeps_idle_envs = False

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._pybullet = pybullet = import_engine("pybullet", "pybullet")
        self._modes: dict[int, int] = {}
        self._expected: int | None = None
        self._proven = self._in_frame = False
        self._wants_gl = recipe.rendering_mode in ("egl", "gpu")
        if self._wants_gl and recipe.needs_frames and recipe.envs > 1:
            raise _one_egl_client(recipe)
        self._egl_client: int | None = None
        self._connect, self._camera_image = pybullet.connect, pybullet.getCameraImage
        pybullet.connect = self._watched_connect
        if self._wants_gl or recipe.fast:
            pybullet.getCameraImage = _AsBuiltin(self._watched_camera_image)

    def adopt(self, env: Env, recipe: Recipe) -> Env:
        # Where panda-gym and pybullet's own envs keep their size.
        for prefix in ("render_", "_render_"):
            for side, pixels in (("width", recipe.width), ("height", recipe.height)):
                if pixels and hasattr(env.unwrapped, prefix + side):
                    setattr(env.unwrapped, prefix + side, pixels)
        return super().adopt(env, recipe)

    @contextlib.contextmanager
    def rendering(self) -> Iterator[None]:
        self._in_frame = True
        try:
            yield
        finally:
            self._in_frame = False

    def begin_build(self) -> None:
        self._expected = None

    def check(self) -> None:
        super().check()
        if not self._modes:
            raise RecipeError(TYPE_FIELD, "is pybullet, but the env never connected to it; use gymnasium")
        # By count, because an env may connect anew at each reset.
        live = len(self._live())
        if live < (self._expected or 0) or not (live or self._proven):
            raise Disconnected("the env is no longer connected to its pybullet physics server")
        self._expected, self._proven = min(live, self.recipe.envs), True

    def _watched_connect(self, method: int, *args: Any, **kwargs: Any) -> int:
        if method == self._pybullet.GUI:
            self._check_window_is_possible()
        if self._egl_client not in self._live():
            self._egl_client = None
        client: int = self._connect(method, *args, **kwargs)
        if client >= 0:
            self._modes[client] = method
            if self._wants_gl and method == self._pybullet.DIRECT and self._egl_client is None:
                self._load_egl_renderer(client)
        return client

    def _load_egl_renderer(self, client: int) -> None:
        """It draws only the bodies that are loaded after it."""
        plugin = importlib.util.find_spec("eglRenderer")
        if not plugin or self._pybullet.loadPlugin(plugin.origin, "_eglRendererPlugin", client) < 0:
            raise RecipeError(
                MODE_FIELD, "this pybullet has no EGL renderer that loads; use mode none or xvfb"
            )
        self._egl_client = client

    def _watched_camera_image(self, *args: Any, **kwargs: Any) -> Any:
        given, pybullet = dict(zip(_CAMERA_PARAMETERS, args, strict=False)) | kwargs, self._pybullet
        client = given.get("physicsClientId", 0)
        if self._wants_gl:
            if self._modes.get(client) == pybullet.DIRECT and client != self._egl_client:
                raise _one_egl_client(self.recipe)
            given["renderer"] = pybullet.ER_BULLET_HARDWARE_OPENGL
        # A camera that the env reads for its own observations stays as it is.
        if self.recipe.fast and self._in_frame:
            given |= {"shadow": 0, "flags": pybullet.ER_NO_SEGMENTATION_MASK}
        return self._camera_image(**given)

    def _check_window_is_possible(self) -> None:
        """Without these, pybullet ends the process with no exception."""
        if not self._display:
            raise needs_window("a pybullet window")
        if self.recipe.envs > 1 and self._pybullet.GUI in self._live().values():
            raise RecipeError("spec.envsPerSimulator", f"pybullet allows one window in a process; {_ONE_ENV}")
        try:
            ctypes.CDLL("libGL.so.1")
        except OSError:
            raise RecipeError(
                MODE_FIELD, "a pybullet window needs OpenGL; install libgl1 and libgl1-mesa-dri"
            ) from None
        if self.recipe.rendering_mode == "gpu":
            require_windows_on_gpu()

    def _live(self) -> dict[int, int]:
        return {client: mode for client, mode in self._modes.items() if self._pybullet.isConnected(client)}


def _one_egl_client(recipe: Recipe) -> RecipeError:
    """Two would share one GL context, and draw each other's bodies."""
    limit = "pybullet's EGL renderer serves one physics client in a process"
    if recipe.envs > 1:
        return RecipeError("spec.envsPerSimulator", f"{limit}; {_ONE_ENV}, or use mode none")
    return RecipeError(MODE_FIELD, f"{limit}, and the env draws with its second; use mode none")


class _AsBuiltin:
    """BulletClient passes its id only to functions that are built in. Others would all get client 0."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return types.BuiltinFunctionType
