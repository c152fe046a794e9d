"""What all the envs of a process share."""

import contextlib
import functools
import mmap
import platform
import random
import sys
from collections.abc import Iterable
from importlib import metadata

import numpy as np

_APART = 0x9E3779B9


def seed_global_generators(seed: int) -> None:
    """Seeds `random` and `np.random`, for envs that draw from those and not from their own generator."""
    random.seed(seed)
    # Both are Mersenne Twisters: the constant keeps numpy's stream from Python's and RandomState(seed)'s.
    # Seeding with one word is much quicker, and this runs for each episode.
    np.random.seed(seed ^ _APART if seed < 2**32 else [seed % 2**32, seed // 2**32 % 2**32, _APART])


def resident_bytes() -> int:
    """This process's memory."""
    with open("/proc/self/statm", "rb") as statm:
        return int(statm.read().split()[1]) * mmap.PAGESIZE


@functools.cache
def versions() -> dict[str, str]:
    """The versions of Python and of the imported packages that are named like their modules."""
    return {"python": platform.python_version()} | versions_of(list(sys.modules))


def versions_of(modules: Iterable[str]) -> dict[str, str]:
    """The versions of the packages that these modules belong to, where a package is named like its module."""
    found = {}
    for name in sorted({name.partition(".")[0] for name in modules} - sys.stdlib_module_names):
        with contextlib.suppress(metadata.PackageNotFoundError, ValueError):
            found[name] = metadata.version(name)
    return found
