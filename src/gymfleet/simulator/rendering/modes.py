"""Tells every engine, through the environment, how to draw in a mode."""

import os
import sys
import traceback

from gymfleet.simulator.problems import RecipeError
from gymfleet.simulator.rendering import devices
from gymfleet.simulator.rendering.devices import MODE_FIELD
from gymfleet.wire.messages import Recipe

_NVIDIA_VENDOR_FILE = os.path.join(os.path.dirname(__file__), "10_nvidia.json")
# A laptop's values of these variables would make a job work there and fail in a pod.
_INHERITED = ("WAYLAND_DISPLAY", "PYOPENGL_PLATFORM", "PYGLET_HEADLESS", "EGL_PLATFORM")
_VARIABLES = {
    # Not SDL's driver "dummy", with which some envs, such as highway-env, draw nothing.
    "none": {"SDL_VIDEODRIVER": "offscreen", "SDL_FRAMEBUFFER_ACCELERATION": "0", "MUJOCO_GL": "disable"},
    "xvfb": {"SDL_VIDEODRIVER": "x11", "MUJOCO_GL": "glfw"},
    "egl": {
        "SDL_VIDEODRIVER": "offscreen",
        "MUJOCO_GL": "egl",
        "PYOPENGL_PLATFORM": "egl",
        "PYGLET_HEADLESS": "true",
        "EGL_PLATFORM": "surfaceless",
    },
    "gpu": {
        "SDL_VIDEODRIVER": "x11",
        "MUJOCO_GL": "egl",
        # Xvfb has only Mesa's GLX. With these, a window is drawn on the GPU and copied there.
        "__GLX_VENDOR_LIBRARY_NAME": "nvidia",
        "__NV_PRIME_RENDER_OFFLOAD": "1",
    },
}
# These pick the device for MuJoCo, pybullet, pyrender, pyglet and SDL.
_DEVICE_VARIABLES = (
    "MUJOCO_EGL_DEVICE_ID",
    "EGL_VISIBLE_DEVICES",
    "EGL_DEVICE_ID",
    "PYGLET_HEADLESS_DEVICE",
    "SDL_HINT_EGL_DEVICE",
)
_HEADLESS_GL = (
    "mujoco.renderer",
    "mujoco.rendering",
    "gymnasium.envs.mujoco.mujoco_rendering",
    "dm_control._render",
    "pyrender.platforms",
    "OpenGL",
)
_WINDOWS = ("glfw", "mujoco.viewer", "pyglet.window", "pyglet.display", "pyglet.canvas")


def set_up(recipe: Recipe) -> str | None:
    """Sets the mode's variables, before any engine is imported. Returns the GL renderer's name, if any."""
    mode = recipe.rendering_mode
    for name in (*_INHERITED, *(("DISPLAY",) if mode in ("none", "egl") else ())):
        os.environ.pop(name, None)
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.update(_VARIABLES[mode])
    if mode == "none":
        return None
    if mode == "xvfb":
        return next((device.renderer for device in devices.ask("glx")[0]), None)
    if mode == "gpu":
        # Runtimes often mount the driver without this file. With it alone, EGL cannot fall back on Mesa.
        os.environ[devices.VENDOR_FILES] = _NVIDIA_VENDOR_FILE
        device = devices.gpu_device(recipe.gpus, recipe.number)
    else:
        os.environ.pop(devices.VENDOR_FILES, None)  # on a GPU machine it often hides Mesa
        device = devices.software_device()
    os.environ.update(dict.fromkeys(_DEVICE_VARIABLES, str(device.index)))
    return device.renderer


def needs_window(what: str) -> RecipeError:
    """The error for a window in a mode without a display."""
    return RecipeError(MODE_FIELD, f"the env opens {what}, which needs mode xvfb or gpu")


def needs_gl(engine: str) -> RecipeError:
    """The error for an engine that needs GL in a mode without it."""
    return RecipeError(MODE_FIELD, f"{engine} draws only with OpenGL, which needs mode egl, xvfb or gpu")


def blame_mode(error: Exception, mode: str) -> None:
    """Raises a RecipeError if the error came from a library that has nothing to draw on in this mode."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    if mode in ("none", "egl") and any(module.startswith(_WINDOWS) for module in modules):
        raise needs_window("a window") from error
    if mode == "none" and any(module.startswith(_HEADLESS_GL) for module in modules):
        raise needs_gl("MuJoCo" if "mujoco" in sys.modules else "the env") from error
