"""MuJoCo: makes a fault of a simulation that diverges, and fits Gymnasium's renderer to the job."""

import sys
from collections.abc import Callable
from typing import Any

from gymfleet.simulator.backends.engine import Engine, Env
from gymfleet.simulator.layers import wrappers_of
from gymfleet.simulator.lookup import suggestion
from gymfleet.simulator.problems import RecipeError
from gymfleet.simulator.rendering.clock import DRAWING
from gymfleet.simulator.rendering.modes import needs_gl, needs_window
from gymfleet.wire.messages import Recipe

# MuJoCo's warnings about positions, velocities, accelerations and controls all have these words.
_DIVERGED = "Nan, Inf or huge value"
# A camera that looks nearly straight down has no upside.
_LEVEL = 0.2
_FAST_QUALITY = {"shadowsize": 0, "offsamples": 0, "numslices": 14, "numstacks": 8, "numquads": 1}


class Mujoco(Engine):
    """When a simulation diverges, MuJoCo only warns, resets itself, and goes on with finite numbers."""

    def __post_init__(self) -> None:
        # Unlike mjData's counters, this hears of every mjData, also of one that the env has since reset.
        self.module.set_mju_user_warning(self._hear)
        # GL may put its work off until the pixels are read. `mujoco.Renderer` calls the inner module.
        for module in (self.module, self.module._render):
            for name in ("mjr_render", "mjr_readPixels"):
                setattr(module, name, DRAWING.timed(getattr(module, name)))

    def adopt(self, env: Env, recipe: Recipe) -> Env:
        """Runs before the env's first frame, which is when Gymnasium makes its GL context."""
        self.module.set_mju_user_warning(self._hear)  # dm_control takes the warnings when it is imported
        bare: Any = env.unwrapped
        if renderer := getattr(bare, "mujoco_renderer", None):
            _fit_renderer(bare, renderer, recipe)
        if recipe.fast:
            for model in (value for value in vars(bare).values() if isinstance(value, self.module.MjModel)):
                model.light_castshadow[:] = 0
                model.mat_reflectance[:] = 0
                for name, most in _FAST_QUALITY.items():
                    setattr(model.vis.quality, name, min(most, getattr(model.vis.quality, name)))
        return env

    def is_upside_down(self, env: Env) -> bool:
        """Whether the top of the camera's picture points down, as with Meta-World's corner cameras."""
        renderer = getattr(env.unwrapped, "mujoco_renderer", None)
        camera = getattr(renderer, "camera_id", None)
        if renderer is None or camera is None or camera < 0:
            return False
        if not all(type(wrapper).render.__module__.startswith("gymnasium.") for wrapper in wrappers_of(env)):
            return False  # a wrapper with its own render() may turn the frames already
        return bool(renderer.model.cam_mat0[camera].reshape(3, 3)[2, 1] < -_LEVEL)

    def _hear(self, warning: str) -> None:
        print(f"MuJoCo: {warning}", file=sys.stderr)
        if _DIVERGED in warning:
            self.alarms.append(f"MuJoCo had diverged: {warning.rstrip('.')}")


class NamedCameras:
    """Renders each of `rendering.cameras`. Between observations the env looks through the first."""

    def __init__(self, env: Env, names: list[str]) -> None:
        field = "spec.rendering.cameras"
        self.names = names
        self._renderer: Any = getattr(env.unwrapped, "mujoco_renderer", None)
        if not self._renderer:
            raise RecipeError(
                field,
                "needs an env that draws with Gymnasium's MujocoRenderer; for another, add a wrapper that "
                "puts its cameras into the observation",
            )
        model = self._renderer.model
        known = [model.camera(number).name for number in range(model.ncam)]
        for name in names:
            if name not in known:
                hint = suggestion(name, known) or f"; it has {', '.join(filter(None, known)) or 'none'}"
                raise RecipeError(field, f"the env's model has no camera {name}{hint}")
        self._ids = {name: known.index(name) for name in names}
        self._renderer.camera_id = self._ids[names[0]]

    def frames(self, render: Callable[[], Any]) -> dict[str, Any]:
        frames = {}
        try:
            for name, number in self._ids.items():
                self._renderer.camera_id = number
                frames[name] = render()
        finally:
            self._renderer.camera_id = self._ids[self.names[0]]
        return frames


def free_contexts(env: Env) -> None:
    """Frees the env's GL contexts. Gymnasium's close() would end GLFW and free a neighbour's textures."""
    renderer = getattr(env.unwrapped, "mujoco_renderer", None)
    viewers = getattr(renderer, "_viewers", {})
    for mode in [mode for mode in viewers if mode != "human"]:
        viewer = viewers.pop(mode)
        viewer.make_context_current()
        viewer.con.free()
        viewer.free()


def _fit_renderer(bare: Any, renderer: Any, recipe: Recipe) -> None:
    if bare.render_mode == "human" and recipe.rendering_mode in ("none", "egl"):
        raise needs_window("a MuJoCo window")
    if recipe.has_camera and bare.render_mode is None:
        bare.render_mode = "rgb_array"  # some of Meta-World's constructors take none
    if recipe.width or recipe.height:
        free_contexts(bare)
        buffer = renderer.model.vis.global_
        buffer.offwidth = bare.width = renderer.width = recipe.width or renderer.width
        buffer.offheight = bare.height = renderer.height = recipe.height or renderer.height
    render, close = renderer.render, renderer.close

    def render_in_own_context(render_mode: str | None, *args: Any, **kwargs: Any) -> Any:
        if recipe.rendering_mode == "none":
            raise needs_gl("MuJoCo")
        # Gymnasium draws in whichever context is current, which gives a neighbour's or a black frame.
        if viewer := renderer._viewers.get(render_mode):
            viewer.make_context_current()
        return render(render_mode, *args, **kwargs)

    def close_only_own() -> None:
        free_contexts(bare)
        close()

    renderer.render, renderer.close = render_in_own_context, close_only_own
