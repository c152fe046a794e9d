"""Draws a MuJoCo model's cameras in the job's rendering mode, for an env that has no renderer of its own."""

from typing import Any

import numpy as np

from gymfleet.simulator.lookup import import_module
from gymfleet.simulator.rendering.modes import needs_gl

_MOST_GEOMS = 1000


class MujocoCameras:
    """One env's GL context, which is made for the first frame. Drawing changes nothing in the physics."""

    def __init__(self, model: Any, data: Any, height: int, width: int, hidden_group: int) -> None:
        self._mujoco: Any = import_module("mujoco")
        self._model, self._data = model, data
        model.vis.global_.offheight, model.vis.global_.offwidth = self._size = height, width
        self._options = self._mujoco.MjvOption()
        self._options.geomgroup[hidden_group] = 0
        self._gl: Any = None

    def frame(self, name: str) -> Any:
        """The camera's picture as GL gives it, with the bottom row first."""
        mujoco = self._mujoco
        if not self._gl:
            self._open()
        self._gl.make_current()
        camera = mujoco.MjvCamera()
        camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, self._model.camera(name).id
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(self._model, self._data, self._options, None, camera, everything, self._scene)
        viewport = mujoco.MjrRect(0, 0, *self._size[::-1])
        frame = np.empty((*self._size, 3), np.uint8)
        mujoco.mjr_render(viewport, self._scene, self._context)
        mujoco.mjr_readPixels(frame, None, viewport, self._context)
        return frame

    def close(self) -> None:
        if self._gl:
            self._gl.make_current()  # or a neighbour's textures would be freed
            self._context.free()
            self._gl.free()
            self._gl = None

    def _open(self) -> None:
        mujoco = self._mujoco
        if not hasattr(mujoco, "GLContext"):
            raise needs_gl("MuJoCo")
        gl = mujoco.GLContext(*self._size[::-1])
        gl.make_current()
        self._scene = mujoco.MjvScene(self._model, _MOST_GEOMS)
        self._context = mujoco.MjrContext(self._model, mujoco.mjtFontScale.mjFONTSCALE_150)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._gl = gl
