"""Which device draws in each mode, and what is missing when there is none."""

import ctypes
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gymfleet.simulator.problems import RecipeError
from gymfleet.simulator.rendering import probe

MODE_FIELD = "spec.rendering.mode"
VENDOR_FILES = "__EGL_VENDOR_LIBRARY_FILENAMES"
_SOFTWARE = re.compile(r"llvmpipe|softpipe|swrast|swiftshader", re.IGNORECASE)
_DRIVER = re.compile(r"(?:swrast_dri|libgallium|libOSMesa|libvk_swiftshader|libnvidia-e?glcore)[^/\s]*")


@dataclass(frozen=True)
class Device:
    """A device that GL can draw with."""

    vendor: str
    renderer: str
    # EGL and CUDA number devices differently. A device that CUDA_VISIBLE_DEVICES hides has no CUDA number.
    index: int
    cuda: int | None

    @property
    def is_software(self) -> bool:
        return bool(_SOFTWARE.search(self.renderer))

    @property
    def is_nvidia(self) -> bool:
        return "NVIDIA" in self.vendor and not self.is_software


def ask(interface: str, environment: Mapping[str, str] = os.environ) -> tuple[list[Device], str]:
    """Returns the devices of `egl` or `glx`, and the reason if that interface could not be asked."""
    command = [sys.executable, "-I", "-S", probe.__file__, interface]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
    try:
        answer = json.loads(result.stdout.splitlines()[-1])
    except (ValueError, IndexError):
        return [], f"asking it ended with status {result.returncode}: {result.stderr.strip()[-300:]}"
    return ([], answer["error"]) if isinstance(answer, dict) else ([Device(**each) for each in answer], "")


def software_device() -> Device:
    """Mesa's software renderer. A machine with a GPU uses it too, so that its frames equal a pod's."""
    devices, trouble = ask("egl")
    if device := next((device for device in devices if device.is_software), None):
        return device
    raise RecipeError(
        MODE_FIELD,
        f"egl needs Mesa's software renderer, and {trouble or 'EGL has no such device'}; "
        "install libegl1, libegl-mesa0, libopengl0 and libgl1-mesa-dri, or use mode xvfb",
    )


def gpu_device(gpus: int, simulator: int) -> Device:
    """The GPU whose turn it is for that simulator. Raises if there is none."""
    devices, trouble = ask("egl")
    if not (usable := in_cuda_order(devices)):
        raise RecipeError(MODE_FIELD, f"is gpu, but {_fallback()}: {_missing_piece(trouble)}")
    if len(usable) < gpus:
        raise RecipeError("spec.rendering.gpus", f"is {gpus}, and only {len(usable)} can draw here")
    return usable[simulator % gpus]


def in_cuda_order(devices: Sequence[Device]) -> list[Device]:
    """NVIDIA's devices in CUDA's order, which policies use, or in EGL's order if CUDA knows none."""
    nvidia = [device for device in devices if device.is_nvidia]
    return sorted((d for d in nvidia if d.cuda is not None), key=lambda d: d.cuda or 0) or nvidia


def require_windows_on_gpu() -> None:
    """Raises unless NVIDIA's GLX would draw a window."""
    devices, trouble = ask("glx")
    if not any(device.is_nvidia for device in devices):
        no_gl = f"get no GL ({trouble or 'no context'})"
        instead = f"would be drawn by {devices[0].renderer}" if devices else no_gl
        raise RecipeError(
            MODE_FIELD,
            f"is gpu, but windows {instead}; they need NVIDIA's libGLX_nvidia.so.0 to work on the display. "
            "Have the env draw without a window, or use mode xvfb",
        )


def loaded_drivers() -> set[str]:
    """The libraries in this process that draw GL."""
    with open("/proc/self/maps", errors="replace") as maps:
        return set(_DRIVER.findall(maps.read()))


def require_no_software_renderer() -> None:
    """Raises if the env has set up a software GL. NVIDIA's driver can load Mesa's without using it."""
    drivers = loaded_drivers()
    if drivers and not any("nvidia" in name for name in drivers):
        raise RecipeError(
            MODE_FIELD,
            f"is gpu, but the env has loaded the software renderer {min(drivers)}; do not let it choose "
            "its own GL, as by MUJOCO_GL. If it opens a window, that needs NVIDIA's libGLX_nvidia.so.0",
        )


def _fallback() -> str:
    others, _ = ask("egl", {name: value for name, value in os.environ.items() if name != VENDOR_FILES})
    if not others:
        return "nothing here can draw"
    return f"frames would be drawn by {others[0].renderer}{', in software' * others[0].is_software}"


def _missing_piece(trouble: str) -> str:
    if not can_load("libEGL.so.1"):
        return "libEGL.so.1 is missing; install libegl1 and libopengl0"
    if not os.path.exists("/dev/nvidiactl"):
        return (
            "there is no NVIDIA device (/dev/nvidiactl). In a pod, check the device plugin and "
            "rendering.runtimeClassName; without a GPU, use mode egl"
        )
    if not can_load("libEGL_nvidia.so.0"):
        return (
            "NVIDIA's libEGL_nvidia.so.0 is missing. The node's driver must have its graphics libraries, and "
            "NVIDIA_DRIVER_CAPABILITIES must hold graphics"
        )
    return (
        f"NVIDIA's driver gave no GL context ({trouble or 'no device opened'}). A MIG slice cannot draw; "
        "otherwise check the driver's libraries"
    )


def can_load(library: str) -> bool:
    """Whether the shared library is installed."""
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
