"""Matches the features of a LeRobot checkpoint to an env's observations and actions."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from gymfleet.episodes.batches import ARRAY_SPACES
from gymfleet.episodes.leaves import leaf_at, leaves, parts_of
from gymfleet.episodes.lerobot_features import STATE, assign, label_of, size_of
from gymfleet.errors import PolicyError, UsageError
from gymfleet.wire.spaces import Space

# The size of a camera whose frames may have any is None.
Shape = tuple[int | None, ...]
Names = Mapping[str, str | list[str]]

# The keys of each benchmark's observation, by their names in LeRobot's envs and published datasets.
_OF_BENCHMARKS = {
    "libero": {
        "observation.images.image": "pixels.agentview",
        "observation.images.image2": "pixels.wrist",
        "observation.images.wrist_image": "pixels.wrist",
    },
    "metaworld": {
        "observation.image": "pixels.corner2",
        STATE: "state",
        "observation.environment_state": "state",
    },
    "pusht": {"observation.image": "pixels.top"},
}
# LeRobot's Meta-World has only the hand's position and the gripper's opening as its state.
_METAWORLD_STATE = 4
_OPTION = "policyKwargs.features"


class Inputs:
    """Makes a checkpoint's features of a batch of observations."""

    def __init__(
        self, name: str, wanted: Mapping[str, Shape], space: Space, given: Names, benchmark: str | None
    ) -> None:
        """`given` is the option `features`. Raises PolicyError if the observation lacks a feature."""
        if unknown := given.keys() - wanted.keys():
            cause = f"{name} has no feature {unknown.pop()}; it takes {_listed(wanted)}"
            raise PolicyError(cause, _OPTION)
        family = (benchmark or "").partition("/")[0]
        named = {**_usual_names(wanted, space, family), **given}
        wanted = {feature: shape for feature, shape in wanted.items() if named.get(feature) != []}
        try:
            cameras, joined = assign(space, {f: keys for f, keys in named.items() if keys}, "both", bool)
        except UsageError as error:
            raise PolicyError(error.message, _OPTION) from None
        observed = dict(leaves(space))
        offered: dict[str, Shape] = {f: (3, camera.height, camera.width) for f, camera in cameras.items()}
        offered |= {f: (sum(size_of(observed[keys]) for keys in own),) for f, own in joined.items()}
        if family == "metaworld" and STATE in joined and wanted.get(STATE) == (_METAWORLD_STATE,):
            offered[STATE] = wanted[STATE]
        wanted = {
            f: (shape[0], None, None) if f in cameras and f in given else shape for f, shape in wanted.items()
        }
        if unmet := [feature for feature, shape in wanted.items() if not _fits(shape, offered.get(feature))]:
            cure = "name the observation's keys in the option features"
            if any(len(wanted[feature]) == 3 for feature in unmet):
                cure = f"set rendering.observe, cameras, width and height as in training, or {cure}"
            keys = ", ".join(label_of(keys, "one array") for keys in observed)
            raise PolicyError(
                f"{name} does not fit the env in {', '.join(unmet)}. It takes {_listed(wanted)}, and the env "
                f"gives {_listed(offered)}; {cure} (it has {keys:.300}), with [] for a feature that the "
                "training data lacked",
                "policy",
            )
        self._cameras = {feature: cameras[feature] for feature in wanted if feature in cameras}
        self._joined = {
            feature: (joined[feature], offered[feature][0]) for feature in wanted if feature in joined
        }

    def of(self, observations: Any) -> dict[str, Any]:
        """Frames are bytes with their channels last, and all else is rows of float32."""
        features = {
            name: np.stack([camera.as_rgb(frame) for frame in leaf_at(observations, camera.keys)])
            for name, camera in self._cameras.items()
        }
        for name, (own, size) in self._joined.items():
            parts = [np.asarray(leaf_at(observations, keys), np.float32) for keys in own]
            features[name] = np.concatenate([part.reshape(len(part), -1) for part in parts], 1)[:, :size]
        return features


def _usual_names(wanted: Mapping[str, Shape], space: Space, family: str) -> dict[str, str]:
    """The features that LeRobot's own envs name otherwise than a collected dataset does."""
    usual = {f"observation.{key}": key for key in parts_of(space) if isinstance(key, str)}
    usual.pop(STATE, None)  # a dataset's state joins all the numbers that are left
    usual.setdefault("observation.image", "pixels")
    usual |= _OF_BENCHMARKS.get(family, {})
    labels = {
        label_of(keys, "pixels" if len(leaf.shape or ()) > 1 else "state") for keys, leaf in leaves(space)
    }
    return {name: key for name, key in usual.items() if name in wanted and key in labels}


def _fits(wanted: Shape, offered: Shape | None) -> bool:
    if not offered or len(wanted) != len(offered):
        return False
    return all(size in (None, other) for size, other in zip(wanted, offered, strict=True))


def _listed(features: Mapping[str, Shape]) -> str:
    shown = (
        f"{name} [{', '.join(str(size or 'any') for size in shape)}]" for name, shape in features.items()
    )
    return ", ".join(shown) or "nothing"


def require_actions(name: str, size: int, space: Space) -> None:
    """Raises PolicyError unless an action of the space has that many numbers."""
    parts = [leaf for _, leaf in leaves(space)]
    if not all(isinstance(leaf, ARRAY_SPACES) for leaf in parts) or sum(map(size_of, parts)) != size:
        raise PolicyError(
            f"{name} gives actions of {size} numbers, and the env takes {space!s:.300}", "policy"
        )


def as_actions(space: Space, numbers: Any) -> Any:
    """Splits the last axis into the space's leaves, as a dataset has joined them."""
    return _taken(space, iter(np.moveaxis(numbers, -1, 0)))


def _taken(space: Space, columns: Iterator[Any]) -> Any:
    if parts := parts_of(space):
        taken = {key: _taken(inner, columns) for key, inner in parts.items()}
        return taken if isinstance(space, spaces.Dict) else tuple(taken.values())
    values = np.stack([next(columns) for _ in range(size_of(space))], -1)
    values = values.reshape(*values.shape[:-1], *space.shape or ())
    if np.issubdtype(space.dtype, np.floating):
        return values
    # The network gives fractions even for a choice, so the nearest one is taken.
    return np.clip(np.rint(values), *_bounds(space)).astype(space.dtype)


def _bounds(space: Space) -> tuple[Any, Any]:
    if isinstance(space, spaces.Discrete):
        return space.start, int(space.start) + int(space.n) - 1
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    return (space.low, space.high) if isinstance(space, spaces.Box) else (0, 1)
