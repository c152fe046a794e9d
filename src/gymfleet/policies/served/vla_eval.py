"""The protocol of vla-eval's model server. It remembers one episode for each connection."""

import contextlib
import io
import re
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from gymfleet.episodes.recording import Recording
from gymfleet.episodes.score import has_succeeded
from gymfleet.errors import PolicyError
from gymfleet.policies.served.connection import CallFailed, ErrorReply, array_from
from gymfleet.policies.served.replies import numbers_in
from gymfleet.policies.served.requests import frames_and_state
from gymfleet.policies.served.vla_requests import Needs, altered
from gymfleet.policies.served.websocket import WebsocketConnection

_VERSION = 1
_ARRAY, _IMAGE = "__ndarray__", "__image__"
_LIBERO_TASK = re.compile(r"(spatial|object|goal|long|90)-(\d+)")


class VlaEvalConnection(WebsocketConnection):
    """Frames go as plain arrays, which costs less than the PNG that vla-eval's own runner makes."""

    remembers = True
    instruction_key = "task_description"
    _sequence = 0
    # The number of the last observation that has got its action.
    _answered = -1

    def begin(self, episode: Recording) -> None:
        name = episode.task or episode.instruction or ""
        task = {"name": name, "episode_idx": episode.index, "seed": episode.seed}
        if self.benchmark == "libero" and (named := _LIBERO_TASK.fullmatch(name)):
            suite = "libero_" + named[1].replace("long", "10")  # DB-CogACT takes its chunk's size from this
            task = {
                "name": episode.instruction,
                "suite": suite,
                "task_id": int(named[2]),
                "episode_idx": episode.number,
            }
        self._start = {"task": task}
        self._post("episode_start", self._start)

    def request_for(self, episode: Recording) -> dict[str, Any]:
        return self._needs.completed(super().request_for(episode))

    def actions_of(self, reply: Mapping[str, Any]) -> Any:
        if self.benchmark != "libero":
            return super().actions_of(reply)
        if "action" in reply:
            reply = {"actions": reply["action"], **reply}
        actions = numbers_in(super().actions_of(reply))
        # vla-eval's LIBERO class opens or closes the gripper fully. A NaN stays, to be refused.
        grippers = actions[..., -1:]
        grippers[...] = np.where(grippers == 0, 1, np.sign(grippers))
        return actions

    def infer(self, request: Mapping[str, Any]) -> dict[str, Any]:
        if unmet := self._needs.unmet(request):
            raise PolicyError(f"{self.server.name} {unmet}")
        if self.server.one_at_a_time is None:
            self.server.one_at_a_time = self._names_one_memory or self._shows_one_memory(request)
        return self._ask(request)

    def end(self, episode: Recording) -> None:
        metrics = {"success": has_succeeded(episode)}
        self._post("episode_end", {"metrics": metrics, "steps": episode.start + len(episode.rewards)})
        if self.server.one_at_a_time:
            self._greet()  # the next episode may begin on another connection

    def _benchmark_request(self, episode: Recording) -> dict[str, Any]:
        frames, state = frames_and_state(episode.observations[-1])
        if self.benchmark != "libero":
            return {"images": frames, "states": state, **self._instruction(episode)}
        if misfit := self._needs.misfit_on_libero:
            raise PolicyError(f"{self.server.name} {misfit}, or convert its actions in server.adapter")
        return self._needs.on_libero(frames, state) | self._instruction(episode)

    def _shows_one_memory(self, request: Mapping[str, Any]) -> bool:
        """Whether another connection changes the actions on this one. A model that draws cannot show that."""

        def actions(connection: VlaEvalConnection, sent: Mapping[str, Any] = request) -> bytes:
            reply = connection._ask(sent)
            return self._packed(reply.get("actions", reply))

        def restart(connection: VlaEvalConnection) -> None:
            connection._post("episode_end", {})
            connection._post("episode_start", self._start)
            connection._greet()

        alone = [actions(self), actions(self)]
        restart(self)
        repeats = all(actions(self) == earlier for earlier in alone)
        restart(self)
        if not repeats:
            return False
        with contextlib.closing(VlaEvalConnection(self.server, self.benchmark)) as other:
            other._post("episode_start", self._start)
            actions(other, altered(request))
            disturbed = [actions(self)]
            restart(other)
            disturbed.append(actions(self))
            other._post("episode_end", {})
            other._greet()
        restart(self)
        return disturbed != alone

    def _ask(self, request: Mapping[str, Any]) -> dict[str, Any]:
        match self._exchange("observation", request):
            case {"type": "action", "payload": dict(reply)}:
                self._answered = self._sequence
                return reply
            case other:
                raise CallFailed(f"sent {other!r:.200} instead of an action")

    def _greet(self) -> None:
        """Also serves to wait until the server has dealt with all earlier messages."""
        match self._exchange("hello", {"protocol_version": _VERSION, "harness_version": "gymfleet"}):
            case {"type": "hello", "payload": {"protocol_version": version}} if version != _VERSION:
                raise PolicyError(
                    f"{self.server.name} speaks version {version!r:.20}, and gymfleet {_VERSION}"
                )
            case {"type": "hello", "payload": dict(greeting)}:
                self._note_greeting(greeting)
                self._needs = Needs.of(greeting, self.benchmark)
                self._names_one_memory = _names_one_memory(greeting)
            case _:
                raise PolicyError(
                    f"{self.server.name} does not greet as vla-eval does; check server.protocol"
                )

    def _exchange(self, kind: str, payload: Mapping[str, Any]) -> dict[Any, Any]:
        """Sends a message and returns its answer. A second action for an observation is skipped."""
        self._post(kind, payload)
        while True:
            match message := self._map_in(self._receive()):
                case {"type": "error", "payload": {"error": cause}}:
                    raise ErrorReply(str(cause))
                case {"type": "action", "seq": self._answered}:
                    continue
                case {"type": "action", "seq": sequence} if sequence != self._sequence:
                    raise CallFailed(
                        "sent an action for an earlier observation; turn its continuous inference off"
                    )
            return message

    def _post(self, kind: str, payload: Mapping[str, Any]) -> None:
        self._sequence += 1
        self._send({"type": kind, "payload": payload, "seq": self._sequence, "timestamp": time.time()})

    def _encode_array(self, value: Any) -> Any:
        return {_ARRAY: True, "dtype": value.dtype.str, "shape": value.shape, "data": value.tobytes()}

    def _decode(self, fields: dict[Any, Any]) -> Any:
        if _IMAGE in fields and fields["format"] != "raw":
            return np.array(Image.open(io.BytesIO(fields["data"])))
        is_array = _ARRAY in fields or _IMAGE in fields
        return array_from(fields["data"], fields["dtype"], fields["shape"]) if is_array else fields


def _names_one_memory(greeting: Mapping[str, Any]) -> bool:
    """Whether it is one of vla-eval's own servers that reset their model whenever any episode begins."""
    match greeting:
        case {"model_server": "MmeVlaModelServer", "observation_params": {"send_video_history": True}}:
            return True
    # LeRobot's keeps a memory only with `use_select_action`, which its greeting does not show.
    return greeting.get("model_server") == "LeRobotModelServer"
