"""In a simulator: the env that was given to `gymfleet.launch` in Python.

Importing this registers the ids that the launching process knew. Any attribute is its callable.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
from typing import Any

import gymnasium

from gymfleet.simulator.lookup import NameNotFound
from gymfleet.spec.names import LAUNCHED_ENV_VARIABLE

_pickled_callable = None
if LAUNCHED_ENV_VARIABLE in os.environ:
    with open(os.environ[LAUNCHED_ENV_VARIABLE], "rb") as _file:
        _first_paths, _paths, _specs, _pickled_callable = pickle.load(_file)
    # The launcher's packages come last, so that `env.requirements` can replace them.
    sys.path[:] = dict.fromkeys([*_first_paths, *sys.path, *_paths])
    for _id, _spec in _specs.items():
        with contextlib.suppress(Exception):  # most are of envs that nobody will ask for
            gymnasium.registry[_id] = pickle.loads(_spec)


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    if not _pickled_callable:
        raise NameNotFound(
            "this env was a callable given to gymfleet.launch, and is gone with that fleet; to replay "
            "or film its episodes later, put it in a module and name that in env.factory"
        )
    return pickle.loads(_pickled_callable)
