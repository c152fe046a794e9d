"""Distributed reinforcement-learning rollouts, on Kubernetes or on this machine."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gymfleet.client.connect import connect as connect
    from gymfleet.client.fleet import Fleet as Fleet
    from gymfleet.client.launch import launch as launch
    from gymfleet.episodes.episode import Episode as Episode
    from gymfleet.episodes.episode import Fragment as Fragment
    from gymfleet.episodes.seeds import episode_seed as episode_seed
    from gymfleet.errors import EnvError as EnvError
    from gymfleet.errors import FleetError as FleetError
    from gymfleet.errors import FleetTimeout as FleetTimeout
    from gymfleet.errors import PolicyError as PolicyError
    from gymfleet.errors import RayUnreachable as RayUnreachable
    from gymfleet.errors import RecipeChanged as RecipeChanged
    from gymfleet.errors import UsageError as UsageError
    from gymfleet.policies.interface import AdapterContext as AdapterContext
    from gymfleet.policies.interface import PolicyContext as PolicyContext
    from gymfleet.policies.interface import PolicyOutput as PolicyOutput
    from gymfleet.sampling.sampler import Sampler as Sampler
    from gymfleet.spec.faults import Fault as Fault
    from gymfleet.spec.problems import ManifestError as ManifestError

__version__ = "0.1.0"

# Loaded on first use: simulators and the operator import this package and must not get Ray with it.
_EXPORTS = {
    "connect": "client.connect",
    "launch": "client.launch",
    "Fleet": "client.fleet",
    "Sampler": "sampling.sampler",
    "Episode": "episodes.episode",
    "Fragment": "episodes.episode",
    "Fault": "spec.faults",
    "AdapterContext": "policies.interface",
    "PolicyContext": "policies.interface",
    "PolicyOutput": "policies.interface",
    "episode_seed": "episodes.seeds",
    "FleetError": "errors",
    "FleetTimeout": "errors",
    "EnvError": "errors",
    "PolicyError": "errors",
    "RayUnreachable": "errors",
    "RecipeChanged": "errors",
    "UsageError": "errors",
    "ManifestError": "spec.problems",
}


def __getattr__(name: str) -> Any:
    if name == "external":
        return importlib.import_module("gymfleet.external")
    if name not in _EXPORTS:
        raise AttributeError(f"module 'gymfleet' has no attribute {name!r}")
    return getattr(importlib.import_module(f"gymfleet.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*_EXPORTS, "__version__"])
