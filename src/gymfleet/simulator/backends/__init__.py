"""One back end for each `env.type`."""

from __future__ import annotations

from gymfleet.simulator.backends.atari import AtariBackend
from gymfleet.simulator.backends.gymnasium import GymnasiumBackend
from gymfleet.simulator.backends.mujoco import MujocoBackend
from gymfleet.simulator.backends.pybullet import PybulletBackend

__all__ = ["BACKENDS", "GymnasiumBackend"]

BACKENDS: dict[str, type[GymnasiumBackend]] = {
    "gymnasium": GymnasiumBackend,
    "pybullet": PybulletBackend,
    "mujoco": MujocoBackend,
    "atari": AtariBackend,
}
