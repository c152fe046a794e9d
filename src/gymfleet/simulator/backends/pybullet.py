"""pybullet: watches the env's physics connections, and gives each the renderer that the mode calls for."""

import contextlib
import functools
import importlib.util
import os
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from gymfleet.simulator.backends.engine import TYPE_FIELD, Engine, Env
from gymfleet.simulator.backends.pybullet_contacts import Contacts
from gymfleet.simulator.problems import EngineFault, RecipeError
from gymfleet.simulator.rendering.clock import DRAWING
from gymfleet.simulator.rendering.devices import MODE_FIELD, can_load, require_windows_on_gpu
from gymfleet.simulator.rendering.modes import needs_window
from gymfleet.wire.messages import Recipe

_CAMERA_PARAMETERS = (
    *("width", "height", "viewMatrix", "projectionMatrix", "lightDirection", "lightColor", "lightDistance"),
    *("shadow", "lightAmbientCoeff", "lightDiffuseCoeff", "lightSpecularCoeff", "renderer", "flags"),
    *("projectiveTextureView", "projectiveTextureProj", "physicsClientId"),
)
_LOADERS = ("loadURDF", "loadSDF", "loadMJCF", "createMultiBody")
_DISCONNECTED = "the env is no longer connected to its pybullet physics server"
_ONE_ENV = "set it to 1 and raise simulatorsPerReplica"


class Pybullet(Engine):
    """Wraps pybullet's functions for connecting, loading and drawing."""

    def __post_init__(self) -> None:
        pybullet = self.module
        self._modes: dict[int, int] = {}
        self._expected = 0
        self._in_frame = False
        self._wants_gl = self.recipe.rendering_mode in ("egl", "gpu")
        self._egl_client: int | None = None
        self._contacts: dict[int, Contacts] = {}
        # The clients that the present build or reset has connected, and the env of each earlier one.
        self._new_clients: set[int] = set()
        self._owners: dict[int, weakref.ref[Env]] = {}
        self._left_over: set[int] = set()
        for name in _LOADERS:
            watched = functools.partial(self._watched_load, getattr(pybullet, name))
            setattr(pybullet, name, _AsBuiltin(watched))
        self._connect = pybullet.connect
        self._camera_image = pybullet.getCameraImage
        pybullet.connect = self._watched_connect
        draw = self._watched_camera_image if self._wants_gl or self.recipe.fast else self._camera_image
        pybullet.getCameraImage = _AsBuiltin(DRAWING.timed(draw))

    @property
    def allows_idle_envs(self) -> bool:
        """A process has one window and one EGL renderer, and building an env is quick."""
        return not self._modes

    def begin_build(self, name: str | None, kwargs: dict[str, Any]) -> dict[str, Any]:
        self._expected = 0
        self._new_clients.clear()
        return kwargs

    def adopt(self, env: Env, recipe: Recipe) -> Env:
        # Where panda-gym and pybullet's own envs keep their size.
        for prefix in ("render_", "_render_"):
            for side, pixels in (("width", recipe.width), ("height", recipe.height)):
                if pixels and hasattr(env.unwrapped, prefix + side):
                    setattr(env.unwrapped, prefix + side, pixels)
        self._note_owner(env)
        return env

    def note_reset(self, env: Env) -> None:
        self._note_owner(env)  # some envs connect only there
        for client in self._clients_of(env):
            self._contacts[client].note_set_up()

    def forget_episodes(self, env: Env) -> None:
        for client in self._clients_of(env):
            self._contacts[client].forget()

    def note_closed(self, env: Env) -> None:
        self._left_over.update(self._clients_of(env))

    def clear_away(self) -> None:
        """Disconnects closed envs' clients, or an env that names no client would use one of those."""
        for client in self._left_over & self._live().keys():
            self.module.disconnect(client)
        self._left_over.clear()

    def _note_owner(self, env: Env) -> None:
        while self._new_clients:
            self._owners[self._new_clients.pop()] = weakref.ref(env.unwrapped)

    def _clients_of(self, env: Env) -> list[int]:
        """The connected physics clients that the env has opened."""
        bare = env.unwrapped
        owned = [client for client, owner in self._owners.items() if owner() is bare]
        return list(filter(self.module.isConnected, owned))

    @contextlib.contextmanager
    def rendering(self) -> Iterator[None]:
        self._in_frame = True
        try:
            yield
        finally:
            self._in_frame = False

    def check_trial(self) -> None:
        if self.recipe.type != "pybullet":
            return
        if not self._modes:
            raise RecipeError(TYPE_FIELD, "is pybullet, but the env never connected to it; use gymnasium")
        if not self._live():
            raise EngineFault("lost", _DISCONNECTED)

    def check(self) -> None:
        # Connections are counted and not named, because an env may connect anew at each reset.
        live = len(self._live())
        if live < self._expected:
            raise EngineFault("lost", _DISCONNECTED)
        self._expected = min(live, self.recipe.envs)

    def _watched_connect(self, method: int, *args: Any, **kwargs: Any) -> int:
        if method == self.module.GUI:
            self._check_window_is_possible()
        if self._wants_gl and self.recipe.needs_frames and self.recipe.envs > 1:
            raise _one_egl_client(self.recipe)
        if self._egl_client not in self._live():
            self._egl_client = None
        client: int = self._connect(method, *args, **kwargs)
        if client >= 0:
            self._modes[client] = method
            self._new_clients.add(client)
            self._owners.pop(client, None)
            self._contacts[client] = Contacts(self.module, client)
            if self._wants_gl and method == self.module.DIRECT and self._egl_client is None:
                self._load_egl_renderer(client)
        return client

    def _watched_load(self, load: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        loaded = load(*args, **kwargs)
        if contacts := self._contacts.get(kwargs.get("physicsClientId", 0)):
            with contextlib.suppress(self.module.error):  # the client was given by position
                for body in loaded if isinstance(loaded, tuple) else [loaded]:
                    contacts.note_loaded(body)
        return loaded

    def _load_egl_renderer(self, client: int) -> None:
        """Must run right after connecting: the renderer draws only bodies that are loaded after it."""
        plugin = importlib.util.find_spec("eglRenderer")
        if not plugin or self.module.loadPlugin(plugin.origin, "_eglRendererPlugin", client) < 0:
            raise RecipeError(
                MODE_FIELD, "this pybullet has no EGL renderer that loads; use mode none or xvfb"
            )
        self._egl_client = client

    def _watched_camera_image(self, *args: Any, **kwargs: Any) -> Any:
        pybullet = self.module
        given = dict(zip(_CAMERA_PARAMETERS, args, strict=False)) | kwargs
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
        """Raises a clear error where pybullet would end the process with no exception."""
        if "DISPLAY" not in os.environ:
            raise needs_window("a pybullet window")
        if self.recipe.envs > 1 and self.module.GUI in self._live().values():
            raise RecipeError("spec.envsPerSimulator", f"pybullet allows one window in a process; {_ONE_ENV}")
        if not can_load("libGL.so.1"):
            raise RecipeError(
                MODE_FIELD, "a pybullet window needs OpenGL; install libgl1 and libgl1-mesa-dri"
            )
        if self.recipe.rendering_mode == "gpu":
            require_windows_on_gpu()

    def _live(self) -> dict[int, int]:
        return {client: mode for client, mode in self._modes.items() if self.module.isConnected(client)}


def _one_egl_client(recipe: Recipe) -> RecipeError:
    """The error for a second client: two would share one GL context, and draw each other's bodies."""
    limit = "pybullet's EGL renderer serves one physics client in a process"
    if recipe.envs > 1:
        return RecipeError("spec.envsPerSimulator", f"{limit}; {_ONE_ENV}, or use mode none")
    return RecipeError(MODE_FIELD, f"{limit}, and the env draws with its second; use mode none")


class _AsBuiltin:
    """Makes a function pass for a built-in, since BulletClient gives its client id only to those."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return types.BuiltinFunctionType
