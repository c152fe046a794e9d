"""Envs with tasks, and with frames that are right or wrong."""

import ctypes
import os

import gymnasium
import numpy as np


class Stripe(gymnasium.Env):
    """A stripe moves by `pace` at each step. An episode has four steps, and succeeds if its pace is even."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    observation_space = gymnasium.spaces.Box(0, 100, (2,))
    action_space = gymnasium.spaces.Discrete(2)
    built = 0

    def __init__(self, pace=1, flaw=None, ballast_mib=0, render_mode=None):
        self.pace, self.flaw, self.render_mode = pace, flaw, render_mode
        self.frames, self.note = 0, None
        self._ballast = np.ones(ballast_mib * 2**20, np.uint8)
        Stripe.built += 1
        if flaw == "unbuildable":
            raise RuntimeError("no such scene")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps, self._start = 0, self.np_random.random()
        self._is_trial = seed == 0
        return self._observe(), self._info()

    def step(self, action):
        self._steps += 1
        if self.flaw == "raises" and self._steps == 2 and not self._is_trial:
            raise RuntimeError("<script>alert('step')</script>")
        return self._observe(), float(self.pace), False, self._steps == 4, self._info()

    def render(self):
        self.frames += 1
        if self.flaw == "unfilmable" and self._steps == 3:
            raise RuntimeError("lens cap")
        if self.flaw == "crashes when filmed" and self._steps == 4:
            os.abort()
        frame = np.zeros((33, 47, 3), np.uint8)
        if self.flaw != "flat" and not (self.flaw == "late" and self._steps < 3):
            at = 0 if self.flaw == "still" else 8 * self._steps
            frame[:, at : at + 8, 0] = 255
        return frame

    def _observe(self):
        return np.float32([self._start, self._steps * self.pace])

    def _info(self):
        return {
            "success": self.pace % 2 == 0,
            "frames": self.frames,
            "built": Stripe.built,
            "note": self.note,
        }


class Window(Stripe):
    def __init__(self, render_mode=None):
        import glfw

        super().__init__(render_mode=render_mode)
        glfw.ERROR_REPORTING = "raise"
        glfw.init()


class PygameGl(Stripe):
    """Draws with OpenGL in a pygame window, and reads that back."""

    def render(self):
        import pygame

        if not pygame.display.get_init():
            pygame.display.init()
            pygame.display.set_mode((47, 33), pygame.OPENGL)
        gl, frame = ctypes.CDLL("libOpenGL.so.0"), np.zeros((33, 47, 4), np.uint8)
        gl.glEnable(0x0C11)  # the scissor test
        for left, width, red in ((0, 47, 0), (8 * self._steps, 8, 1)):
            gl.glScissor(left, 0, width, 33)
            gl.glClearColor(*map(ctypes.c_float, (red, 0, 0, 1)))
            gl.glClear(0x4000)
        gl.glReadPixels(0, 0, 47, 33, 0x1908, 0x1401, frame.ctypes.data_as(ctypes.c_void_p))  # RGBA bytes
        return frame[..., :3]


def late_metaworld():
    return gymnasium.make("metaworld:Meta-World/MT1", env_name="reach-v3")


def paced(observations, context):
    """Acts 1 in the tasks whose names end in an even digit."""
    return np.array([task[-1] in "02468" for task in context.task], int)
