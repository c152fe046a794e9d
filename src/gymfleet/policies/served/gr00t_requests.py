"""Fits observations and actions to the modality config of a GR00T server."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gymfleet.episodes.batches import SpaceMismatch
from gymfleet.episodes.recording import Recording
from gymfleet.errors import PolicyError
from gymfleet.policies.served.replies import numbers_in
from gymfleet.policies.served.requests import (
    contents,
    frames_and_state,
    is_frame,
    is_on_the_arm,
    is_vector,
    leaves,
)

# The parts of LIBERO's state and action, as NVIDIA's LIBERO env names them.
_LIBERO_PARTS = ["x", "y", "z", "roll", "pitch", "yaw", "gripper"]


@dataclass(frozen=True)
class Modalities:
    """The keys that a model reads and writes. The config does not say how long each is."""

    keys: dict[str, list[str]]
    # The modalities for which the model wants earlier steps too.
    with_history: list[str]
    server: str
    benchmark: str

    @classmethod
    def of(cls, config: Mapping[str, Any], server: str, benchmark: str) -> Self | None:
        """Reads the reply to `get_modality_config`, or returns None if it has another form."""
        keys, with_history = {}, []
        for modality, part in config.items():
            match part:
                case {"as_json": {"modality_keys": list(named), "delta_indices": list(steps)}}:
                    keys[modality] = named
                    if modality in ("video", "state") and steps != [0]:
                        with_history.append(modality)
                case _:
                    return None
        return cls(keys, with_history, server, benchmark)

    def observation_for(self, episode: Recording) -> dict[str, Any]:
        """The observation by modality and key, with one row and one step. Raises PolicyError."""
        observation = episode.observations[-1]
        if not self.keys.get("action"):
            raise self._misfit("has no modality config", observation)
        if self.with_history:
            raise self._misfit(f"reads earlier steps of {' and '.join(self.with_history)}", observation)
        if self.keys.get("language") and episode.instruction is None:
            raise PolicyError(f"{self.server} reads an instruction; set env.instruction")
        parts = dict(leaves(observation))
        vectors = {name: part for name, part in parts.items() if is_vector(part)}
        if self.benchmark == "libero":
            _, state = frames_and_state(observation)
            vectors = (
                {} if state is None else dict(zip(_LIBERO_PARTS, np.split(state, range(1, 7)), strict=True))
            )
        cameras, states = self.keys.get("video", []), self.keys.get("state", [])
        state, video = _matched(states, vectors), dict[str, Any]()
        for on_arm in (False, True):
            frames = {
                name: it for name, it in parts.items() if is_frame(it) and is_on_the_arm(name) == on_arm
            }
            video |= _matched([key for key in cameras if is_on_the_arm(key) == on_arm], frames)
        if len(video) < len(cameras) or len(state) < len(states):
            raise self._misfit(f"reads the cameras {cameras} and the states {states}", observation)
        return {
            "video": {key: frame[None, None] for key, frame in video.items()},
            "state": {key: vector.astype(np.float32)[None, None] for key, vector in state.items()},
            "language": {key: [[episode.instruction]] for key in self.keys.get("language", [])},
        }

    def chunk_of(self, parts: Mapping[str, Any]) -> Any:
        """The parts of the reply's only row, joined in the config's order. Raises SpaceMismatch."""
        keys = _LIBERO_PARTS if self.benchmark == "libero" else self.keys["action"]
        try:
            [chunk] = np.concatenate([numbers_in(parts[key]) for key in keys], axis=2)
        except (KeyError, ValueError):
            wanted = f"{keys}, each of shape (1, steps, size)"
            raise SpaceMismatch(f"the answer must have {wanted}, not {contents(parts)}") from None
        if self.benchmark == "libero":  # the model's gripper is open at 1 and closed at 0
            chunk[:, -1] = np.sign(0.5 - chunk[:, -1])
        return chunk

    def _misfit(self, what: str, observation: Any) -> PolicyError:
        return PolicyError(
            f"{self.server} {what}, so it needs server.adapter; the observation has {contents(observation)}"
        )


def flattened(nested: Mapping[str, Any]) -> dict[str, Any]:
    """The observation as a server with `--use-sim-policy-wrapper` takes it."""
    flat = {f"{kind}.{key}": part for kind in ("video", "state") for key, part in nested[kind].items()}
    return flat | {key: steps[0] for key, steps in nested["language"].items()}


def _matched(keys: list[str], parts: Mapping[str, Any]) -> dict[str, Any]:
    """The parts that have the keys' names, or the only part for the only key. No order is guessed."""
    if len(keys) == len(parts) == 1:
        return dict(zip(keys, parts.values(), strict=True))
    named = {key: [it for path, it in parts.items() if path.rpartition("/")[2] == key] for key in keys}
    return {key: found[0] for key, found in named.items() if len(found) == 1}
