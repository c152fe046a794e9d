"""Asks GL what it would draw with: `python probe.py egl|glx` prints a JSON list, or an object with `error`.

A script of its own, because a driver stays loaded once it has been asked, and a broken one can crash.
"""

import ctypes
import json
import sys
from ctypes import POINTER, byref, c_char_p, c_int, c_ssize_t, c_uint, c_ulong, c_void_p
from typing import Any

_GL_VENDOR, _GL_RENDERER = 0x1F00, 0x1F01
_EGL_NONE, _EGL_EXTENSIONS, _EGL_OPENGL_API = 0x3038, 0x3055, 0x30A2
_EGL_PLATFORM_DEVICE, _EGL_CUDA_DEVICE = 0x313F, 0x323A
_EGL_SURFACE_TYPE, _EGL_PBUFFER, _EGL_RENDERABLE_TYPE, _EGL_OPENGL = 0x3033, 1, 0x3040, 8
_GLX_DRAWABLE_TYPE, _GLX_PBUFFER, _GLX_RGBA_TYPE = 0x8010, 4, 0x8014
_GLX_PBUFFER_HEIGHT, _GLX_PBUFFER_WIDTH = 0x8040, 0x8041
_MAX_DEVICES = 64


class _Library:
    """Calls functions by name. Every argument must be a ctypes value, None, bytes or a small int."""

    def __init__(self, file: str, lookup: str | None = None) -> None:
        self._library = ctypes.CDLL(file)
        self._lookup = lookup and getattr(self._library, lookup)
        if self._lookup:
            self._lookup.restype = c_void_p

    def __call__(self, result: Any, name: str, *arguments: Any) -> Any:
        if self._lookup and not hasattr(self._library, name):
            if not (address := self._lookup(name.encode())):
                raise OSError(f"no driver has {name}")
            function = ctypes.CFUNCTYPE(result)(address)
        else:
            function = getattr(self._library, name)
            function.restype = result
        return function(*arguments)

    def names(self) -> dict[str, str]:
        """The vendor and the renderer of the current context."""
        return {
            key: (self(c_char_p, "glGetString", which) or b"").decode(errors="replace")
            for key, which in (("vendor", _GL_VENDOR), ("renderer", _GL_RENDERER))
        }


def _ints(*values: int) -> Any:
    return (c_int * len(values))(*values)


def egl_devices() -> list[dict[str, Any]]:
    """The devices that give a context. A container lists all its node's GPUs, and can open only its own."""
    egl = _Library("libEGL.so.1", "eglGetProcAddress")
    handles, count = (c_void_p * _MAX_DEVICES)(), c_int()
    egl(c_uint, "eglQueryDevicesEXT", _MAX_DEVICES, handles, byref(count))
    found = []
    for index, device in enumerate(map(c_void_p, handles[: count.value])):
        display = c_void_p(egl(c_void_p, "eglGetPlatformDisplayEXT", _EGL_PLATFORM_DEVICE, device, None))
        if not (display and egl(c_uint, "eglInitialize", display, None, None)):
            continue
        wanted = _ints(_EGL_SURFACE_TYPE, _EGL_PBUFFER, _EGL_RENDERABLE_TYPE, _EGL_OPENGL, _EGL_NONE)
        config, cuda = c_void_p(), c_ssize_t()
        egl(c_uint, "eglChooseConfig", display, wanted, byref(config), 1, byref(c_int()))
        egl(c_uint, "eglBindAPI", _EGL_OPENGL_API)
        context = c_void_p(egl(c_void_p, "eglCreateContext", display, config, None, None))
        if context and egl(c_uint, "eglMakeCurrent", display, None, None, context):
            extensions = egl(c_char_p, "eglQueryDeviceStringEXT", device, _EGL_EXTENSIONS) or b""
            has_cuda = b"EGL_NV_device_cuda" in extensions and egl(
                c_uint, "eglQueryDeviceAttribEXT", device, _EGL_CUDA_DEVICE, byref(cuda)
            )
            found.append({**egl.names(), "index": index, "cuda": cuda.value if has_cuda else None})
            egl(c_uint, "eglMakeCurrent", display, None, None, None)
    return found


def glx_devices() -> list[dict[str, Any]]:
    """The device that draws windows on DISPLAY, if there is one."""
    x11, glx = _Library("libX11.so.6"), _Library("libGL.so.1")
    if not (display := c_void_p(x11(c_void_p, "XOpenDisplay", None))):
        raise OSError("the X display takes no connection")
    wanted = _ints(_GLX_DRAWABLE_TYPE, _GLX_PBUFFER, 0)
    if not (configs := glx(POINTER(c_void_p), "glXChooseFBConfig", display, 0, wanted, byref(c_int()))):
        return []
    config, size = c_void_p(configs[0]), _ints(_GLX_PBUFFER_WIDTH, 8, _GLX_PBUFFER_HEIGHT, 8, 0)
    context = c_void_p(glx(c_void_p, "glXCreateNewContext", display, config, _GLX_RGBA_TYPE, None, 1))
    surface = c_ulong(glx(c_ulong, "glXCreatePbuffer", display, config, size))
    if not (context and glx(c_int, "glXMakeContextCurrent", display, surface, surface, context)):
        return []
    return [{**glx.names(), "index": 0, "cuda": None}]


if __name__ == "__main__":
    try:
        answer: Any = egl_devices() if sys.argv[1] == "egl" else glx_devices()
    except OSError as error:
        answer = {"error": str(error)}
    print(f"\n{json.dumps(answer)}", flush=True)
