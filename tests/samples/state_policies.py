"""Policies that read only the `state` of a dict observation."""

import numpy as np


def sweeping(observations):
    """Spirals about the centre of PushT's table, which knocks the block about."""
    offset = observations["state"] - 256
    return (256 + offset @ np.array([[0.7, 0.7], [-0.7, 0.7]])).clip(0, 512).astype(np.float32)


def hitting_near(observations):
    """Hits in the first three scenes of Aim."""
    return (observations["state"][:, 0] < 0.025).astype(int)
