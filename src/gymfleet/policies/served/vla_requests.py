"""What vla-eval's models read in a request. They take zeros for what is missing, and raise nothing."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gymfleet.policies.served.requests import contents, is_frame, is_on_the_arm, is_vector, leaves

_IMAGE_FORMAT = "rgb_hwc_uint8"
_STATE_KEYS = {"state", "states"}


@dataclass(frozen=True)
class Needs:
    """What a server's greeting asks for, and says of its actions."""

    cameras: tuple[str, ...]
    state: bool
    language: bool
    # The options for vla-eval's own benchmark classes.
    params: Mapping[str, Any]
    # vla-eval's name for the meaning of the gripper's action.
    gripper: str

    @classmethod
    def of(cls, greeting: Mapping[str, Any], benchmark: str) -> Self:
        spec, params = greeting.get("observation_spec") or {}, greeting.get("observation_params") or {}
        cameras = tuple(name for name, part in spec.items() if part.get("format") == _IMAGE_FORMAT)
        if params.get("send_wrist_image") and len(cameras) == 1:  # pi0's spec leaves that camera out
            cameras += ("wrist_image",)
        # starVLA's spec always has a state, and vla-eval's LIBERO sends one only for `send_state`.
        state = bool(params.get("send_state")) or ("state" in spec and benchmark != "libero")
        gripper = (greeting.get("action_spec") or {}).get("gripper", {}).get("format", "raw")
        return cls(cameras, state, "language" in spec, params, gripper)

    @property
    def misfit_on_libero(self) -> str:
        """How the greeting shows that the actions are not LIBERO's, and the cure. Empty if it does not."""
        if self.params.get("absolute_action"):
            return "gives absolute poses (absolute_action); serve a model that gives changes of the pose"
        if self.gripper not in ("binary_close_positive", "raw"):
            return (
                f"gives its gripper as {self.gripper}, and LIBERO's is open at -1 and closed at 1; start it "
                "with its settings for LIBERO, such as GR00T's invert_gripper"
            )
        return ""

    def on_libero(self, frames: Mapping[str, Any], state: Any) -> dict[str, Any]:
        """The frames and the state as vla-eval's LIBERO class sends them to this server."""
        wants_wrist = self.params.get("send_wrist_image") or len(self.cameras) > 1
        images = {name: frame for name, frame in frames.items() if wants_wrist or not is_on_the_arm(name)}
        if state is None or not self.state:
            return {"images": images}
        states = state.astype(np.float64)
        rotation, angle = states[3:6], np.linalg.norm(states[3:6])
        if angle > np.pi and not self.params.get("quat_no_antipodal"):
            rotation = rotation * (1 - 2 * np.pi / angle)  # the same turn, the shorter way round
        states[3:6] = rotation.astype(np.float32)
        return {"images": images, "states": states}

    def completed(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """The request with its frames also in `images`, and its only vector also in `state`."""
        parts, added = dict(leaves(request)), dict[str, Any]()
        frames = sorted((name for name, part in parts.items() if is_frame(part)), key=self._camera_rank)
        if frames and not isinstance(request.get("images"), Mapping):
            added["images"] = {name: parts[name] for name in frames}
        vectors = [part for part in parts.values() if is_vector(part)]
        if self.state and len(vectors) == 1 and _STATE_KEYS.isdisjoint(request):
            added["state"] = vectors[0]
        return {**request, **added}

    def unmet(self, request: Mapping[str, Any]) -> str:
        """What the request lacks and how to give it, or nothing."""
        images = request.get("images")
        frames = list(images.values()) if isinstance(images, Mapping) else []
        lacks = []
        if len(frames) < len(self.cameras) or not all(map(is_frame, frames[: len(self.cameras)])):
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
        wanted = "; and for ".join(lacks)
        return f"asks for {wanted}. Or send that from server.adapter. It got {contents(request)}"

    def _camera_rank(self, name: str) -> tuple[bool, int]:
        """Models read cameras by position: the scene's before the arm's, in the order of the greeting."""
        named = self.cameras.index(name) if name in self.cameras else len(self.cameras)
        return is_on_the_arm(name), named


def altered(value: Any) -> Any:
    """Another request that the model is sure to accept, with frames turned over and other numbers."""
    if isinstance(value, Mapping):
        return {key: altered(part) for key, part in value.items()}
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return value / 2 + 0.25
    return value[::-1] if is_frame(value) else value
