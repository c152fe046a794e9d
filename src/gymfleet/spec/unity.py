"""`spec.env.unity`"""

from typing import Annotated

from pydantic import Field

from gymfleet.spec import patterns
from gymfleet.spec.base import Model

Line = Annotated[str, Field(pattern=patterns.LINE, max_length=512)]


class Unity(Model):
    """The Unity player to start."""

    executable: Line
    """The Linux player: a path in `source`, or an absolute one. `.x86_64` may be left out."""
    args: list[Line] = Field(default_factory=list, max_length=64)
    """More arguments for it. The port, the log and whether it has graphics are set for you."""
    behavior: Line | None = None
    """The behaviour whose agents are the envs, if the scene has several. Others get zeros as actions."""
    time_scale: float = Field(default=20, ge=1, le=100)
    """How much faster than real time the scene runs."""
    environment_parameters: dict[str, float] = Field(default_factory=dict, max_length=256)
    """Numbers that the scene reads from `Academy.Instance.EnvironmentParameters`."""
