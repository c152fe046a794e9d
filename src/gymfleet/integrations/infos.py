"""Blank infos, for trainers that read an info's keys even at a step that a fault has cut short."""

from typing import Any

import numpy as np


def blank(usual: Any) -> Any:
    """Zeros in the layout of an info, or of one of its values."""
    if isinstance(usual, dict):
        return {key: blank(inner) for key, inner in usual.items()}
    if isinstance(usual, list | tuple):
        return [blank(inner) for inner in usual]
    return np.zeros_like(usual)[()]
