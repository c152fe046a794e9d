"""What each call of the API does. A call that is refused changes nothing."""

import hashlib
import json
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any

from gymfleet.external.episode_store import EpisodeStore, OpenEpisode
from gymfleet.external.refusal import Refused, bad_request
from gymfleet.external.spaces import from_json, to_json
from gymfleet.simulator.validity import Invalid, ObservationChecker
from gymfleet.wire.spaces import Space
from gymfleet.wire.values import WireError, encode

Body = dict[str, Any]
Answers = dict[str, tuple[bytes, Body]]
# The fields that each call needs, and those that it may have.
FIELDS = {
    "get_action": (("observation",), ()),
    "log_action": (("observation", "action"), ()),
    "log_returns": (("reward",), ("info",)),
    "end_episode": (("observation",), ("truncated",)),
}
_REMEMBERED_CALLS, _REMEMBERED_STARTS = 64, 10_000
_SHORTEST_START_KEY = 16
_MAX_INFO_BYTES, _MAX_INFO_DEPTH = 2**20, 16


class Call:
    """One call as it has arrived. A retry has the same idempotency `key`, and gets the same answer."""

    def __init__(self, name: str, raw: bytes, key: str | None) -> None:
        self.name, self.raw, self.key = name, raw, key
        self._digest = hashlib.blake2b(raw, digest_size=12, person=name.encode()).digest()

    def earlier_answer(self, answers: Answers) -> Body | None:
        if self.key not in answers:
            return None
        digest, answer = answers[self.key]
        if digest != self._digest:
            raise Refused(409, "key_reused", "this Idempotency-Key was used for another call")
        return answer

    def remember(self, answer: Body, answers: Answers, most: int) -> None:
        if self.key is not None:
            answers[self.key] = self._digest, answer
            if len(answers) > most:
                del answers[next(iter(answers))]


class Calls:
    """Checks each call's body, and applies it to its episode."""

    def __init__(self, store: EpisodeStore, observations: Space, actions: Space, out_of_space: str) -> None:
        self._store, self._observations, self._actions = store, observations, actions
        self._inspector = ObservationChecker(observations, out_of_space)
        self._starts: Answers = {}

    def start(self, call: Call) -> int:
        """Starts an episode, once for each key, and returns its number."""
        if call.key is not None and len(call.key) < _SHORTEST_START_KEY:
            clash = "or two clients could get one episode"
            raise bad_request(
                f"a start's Idempotency-Key must be {_SHORTEST_START_KEY} or more random characters, {clash}"
            )
        training = _flag(_parsed(call.raw, (), ("training_enabled",)), "training_enabled", True)
        if not (answer := call.earlier_answer(self._starts)):
            answer = {"number": self._store.start(training).number}
            call.remember(answer, self._starts, _REMEMBERED_STARTS)
        return int(answer["number"])

    async def on_episode(self, number: int, call: Call) -> Body:
        if episode := self._store.open.get(number):
            # A retry waits here for the call that it repeats.
            async with episode.turn:
                if number in self._store.open:
                    return await self._in_turn(episode, call)
        how, answers = self._store.closed.get(number, ("ended", {}))
        if (answer := call.earlier_answer(answers)) is not None:
            return answer
        if how == "expired":
            cause = "it had no call for env.external.idleSeconds"
            raise Refused(410, "episode_expired", f"this episode has expired, since {cause}; start another")
        raise Refused(409, "episode_ended", "this episode has ended; start another")

    async def _in_turn(self, episode: OpenEpisode, call: Call) -> Body:
        try:
            if (answer := call.earlier_answer(episode.answers)) is None:
                act: Callable[[OpenEpisode, Body], Awaitable[Body]] = getattr(self, f"_{call.name}")
                answer = await act(episode, _parsed(call.raw, *FIELDS[call.name]))
                call.remember(answer, episode.answers, _REMEMBERED_CALLS)
            return answer
        finally:
            episode.used_at = time.monotonic()

    async def _get_action(self, episode: OpenEpisode, body: Body) -> Body:
        observation = self._observation(body)
        self._store.require_room_for_a_step(episode)
        action, extras, episode.state, version = await self._store.ask_policy(episode, observation)
        self._store.add_step(episode, observation, action, version, extras)
        return {"action": to_json(action), "policy_version": version}

    async def _log_action(self, episode: OpenEpisode, body: Body) -> Body:
        observation, action = self._observation(body), _value(self._actions, body, "action")
        self._store.require_room_for_a_step(episode)
        self._store.add_step(episode, observation, action, None, {})
        return {}

    async def _log_returns(self, episode: OpenEpisode, body: Body) -> Body:
        reward, info, step = body["reward"], body.get("info"), episode.latest
        if type(reward) not in (int, float) or abs(reward) > 1e300 or not math.isfinite(step.reward + reward):
            raise bad_request(f"reward must be a finite number, not {reward!r:.60}")
        if not isinstance(info, dict | None):
            raise bad_request(f"info must be an object, not {info!r:.60}")
        info = step.info | (info or {})
        try:
            too_much = _depth(info) > _MAX_INFO_DEPTH or len(encode(info)) > _MAX_INFO_BYTES
        except (WireError, RecursionError):
            too_much = True
        if too_much:
            raise bad_request(
                f"a step's info may hold {_MAX_INFO_BYTES:,} bytes, nested {_MAX_INFO_DEPTH} deep"
            )
        step.reward, step.info = step.reward + reward, info
        return {}

    async def _end_episode(self, episode: OpenEpisode, body: Body) -> Body:
        kept = self._store.end(episode, self._observation(body), _flag(body, "truncated", False))
        return {"steps": episode.steps, "kept": kept}

    def _observation(self, body: Body) -> Any:
        try:
            observation = self._inspector.inspect(_value(self._observations, body, "observation"))
        except Invalid as error:
            raise Refused(422, "not_in_space", str(error)) from None
        if self._inspector.warning:
            self._store.warnings["out of space"] = self._inspector.warning
        return observation


def _value(space: Space, body: Body, name: str) -> Any:
    try:
        return from_json(space, body[name], name)
    except ValueError as error:
        raise Refused(422, "not_in_space", str(error)) from None


def _parsed(raw: bytes, needed: tuple[str, ...], optional: tuple[str, ...]) -> Body:
    try:
        body = json.loads(raw or b"{}")
    except (ValueError, RecursionError) as error:
        raise bad_request(f"the body is not JSON: {error!s:.200}") from None
    if not isinstance(body, dict):
        raise bad_request("the body must be a JSON object")
    if unknown := body.keys() - {*needed, *optional}:
        raise bad_request(
            f"this call has no field {min(unknown)!r:.60}; it has {', '.join(needed + optional)}"
        )
    if missing := [name for name in needed if name not in body]:
        raise bad_request(f"this call needs the field {missing[0]}")
    return body


def _flag(body: Body, name: str, default: bool) -> bool:
    if not isinstance(value := body.get(name, default), bool):
        raise bad_request(f"{name} must be true or false, not {value!r:.60}")
    return value


def _depth(value: Any) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0
