"""What vla-eval's models read in a request. They take zeros for what is missing, and raise nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

_IMAGE_FORMAT = "rgb_hwc_uint8"
_STATE_KEYS = {"state", "states"}
_ON_THE_ARM = ("wrist", "hand", "gripper")


@dataclass(frozen=True)
class Needs:
    """What a server's greeting asks for."""

    cameras: tuple[str, ...]
    state: bool
    language: bool

    @classmethod
    def of(cls, greeting: Mapping[str, Any]) -> Self:
        spec, params = greeting.get("observation_spec") or {}, greeting.get("observation_params") or {}
        cameras = tuple(name for name, part in spec.items() if part.get("format") == _IMAGE_FORMAT)
        if params.get("send_wrist_image") and len(cameras) == 1:  # pi0's spec leaves that camera out
            cameras += ("wrist_image",)
        return cls(cameras, "state" in spec or bool(params.get("send_state")), "language" in spec)

    def completed(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """The request with its frames also in `images`, and its only vector also in `state`."""
        parts, added = dict(_leaves(request)), dict[str, Any]()
        frames = sorted((name for name, part in parts.items() if _is_frame(part)), key=self._camera_rank)
        if frames and not isinstance(request.get("images"), Mapping):
            added["images"] = {name: parts[name] for name in frames}
        vectors = [part for part in parts.values() if isinstance(part, np.ndarray) and part.ndim == 1]
        if self.state and len(vectors) == 1 and _STATE_KEYS.isdisjoint(request):
            added["state"] = vectors[0]
        return {**request, **added}

    def unmet(self, request: Mapping[str, Any]) -> str:
        """What the request lacks and how to give it, or nothing."""
        images = request.get("images")
        frames = list(images.values()) if isinstance(images, Mapping) else []
        lacks = []
        if len(frames) < len(self.cameras) or not all(map(_is_frame, frames[: len(self.cameras)])):
            lacks.append(
                f"a frame for each of {', '.join(self.cameras)} in the dict `images`, as uint8 of shape "
                "(height, width, 3): add cameras to the observation, or start the server with fewer"
            )
        if self.state and _STATE_KEYS.isdisjoint(request):
            lacks.append("`state`: give the observation that key")
        if self.language and "task_description" not in request:
            lacks.append("`task_description`: set env.instruction")
        if not lacks:
            return ""
        held = ", ".join(f"{name} ({_kind(part)})" for name, part in _leaves(request))
        return f"asks for {'; and for '.join(lacks)}. Or send that from server.adapter. It got {held:.500}"

    def _camera_rank(self, name: str) -> tuple[bool, int]:
        """Models read cameras by position: the scene's before the arm's, in the order of the greeting."""
        named = self.cameras.index(name) if name in self.cameras else len(self.cameras)
        return any(word in name.lower() for word in _ON_THE_ARM), named


def altered(value: Any) -> Any:
    """Another request that the model is sure to accept, with frames turned over and other numbers."""
    if isinstance(value, Mapping):
        return {key: altered(part) for key, part in value.items()}
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return value / 2 + 0.25
    return value[::-1] if _is_frame(value) else value


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each value in nested dicts and tuples, with its path."""
    if isinstance(value, Mapping | tuple):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(part, f"{name}/{key}" if name else str(key))
    else:
        yield name, value


def _is_frame(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.shape[2:] == (3,)


def _kind(value: Any) -> str:
    return f"{value.dtype} {list(value.shape)}" if isinstance(value, np.ndarray) else type(value).__name__
