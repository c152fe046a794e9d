"""`spec.rendering`"""

from typing import Annotated, Any, Literal

from pydantic import Field

from gymfleet.spec import patterns
from gymfleet.spec.base import Model, ObjectName, Rule

Pixels = Annotated[int, Field(ge=2, le=8192)]
CameraName = Annotated[str, Field(pattern=patterns.LINE, max_length=128)]
_NOT_IN_FRAMES = ("gpus", "runtimeClassName", "allowFlatFrames")


class Rendering(Model):
    """How envs draw, and whether their frames are observed."""

    mode: Literal["none", "xvfb", "egl", "gpu"] = "none"
    """`none`: no display or GL; an engine's CPU rasteriser still works. `xvfb`: an X display with
    software GL. `egl`: software GL with no display. `gpu`: NVIDIA's GL, with and without the display. By
    default `none`, or the benchmark's."""
    observe: Literal["state", "pixels", "both"] = "state"
    """What an observation is: the env's own, its rendered frame, or a dict with the keys `state` and
    `pixels`. By default `state`, or the benchmark's, whose observation is always a dict."""
    cameras: Annotated[list[CameraName], Field(min_length=1, max_length=16)] | None = None
    """Names of cameras of the benchmark, or in the env's MuJoCo model. `pixels` is then a dict with these
    keys, and videos show the first."""
    width: Pixels | None = None
    """A frame's width, in pixels. By default, the env's own."""
    height: Pixels | None = None
    """A frame's height, in pixels. By default, the env's own."""
    quality: Literal["default", "fast"] = "default"
    """`fast` drops shadows, reflections and anti-aliasing, where the engine has them."""
    allow_flat_frames: bool = False
    """Let a worker be ready although its frames are all one colour."""
    gpus: int = Field(default=1, ge=1, le=64)
    """GPUs of each worker in mode `gpu`. Its simulators take them in turn."""
    runtime_class_name: ObjectName | None = None
    """The workers' RuntimeClass in mode `gpu`, where NVIDIA's runtime is not the nodes' default. On a cluster
    only."""

    rules = (
        Rule(
            "gpus and runtimeClassName need mode gpu",
            "(has(self.mode) && self.mode == 'gpu') || "
            "((!has(self.gpus) || self.gpus == 1) && !has(self.runtimeClassName))",
            lambda it: it.mode == "gpu" or (it.gpus == 1 and it.runtime_class_name is None),
        ),
    )

    @property
    def has_display(self) -> bool:
        return self.mode in ("xvfb", "gpu")

    @property
    def gpus_used(self) -> int:
        return self.gpus if self.mode == "gpu" else 0

    def what_decides_frames(self) -> dict[str, Any]:
        return {key: value for key, value in self.plain().items() if key not in _NOT_IN_FRAMES}
