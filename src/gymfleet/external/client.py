"""The client of a simulator that owns its loop. Its calls are those that RLlib's PolicyClient had."""

import functools
import json
import secrets
import time
from typing import Any, Self
from urllib.parse import quote

import urllib3

from gymfleet.errors import FleetError
from gymfleet.external.spaces import declared_space, from_json, to_json
from gymfleet.process.waiting import backoff
from gymfleet.wire.spaces import Space

_CONNECT_SECONDS, _CONNECTIONS = 5, 32
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_WORTH_ANOTHER_TRY = (502, 503, 504)


class ExternalError(FleetError):
    """A failed call, with the API's `status` and `code`. Without an answer they are None and `no_answer`."""

    status: int | None = None
    code = "no_answer"


class PolicyClient:
    """Gets actions from a job of `env.type: external`, for a simulator that owns its loop.

    Example::

        episode = client.start_episode()
        action = client.get_action(episode, observation)
        client.log_returns(episode, reward)
        client.end_episode(episode, next_observation)

    Threads may share one. A call is tried for `timeout` seconds, and counts only once.
    """

    def __init__(self, url: str, *, token: str, timeout: float = 120) -> None:
        if not (isinstance(url, str) and url.startswith(("http://", "https://"))):
            raise ValueError(f"url must start with http:// or https://, not {url!r:.80}")
        if not (isinstance(token, str) and token.strip().isascii() and token.strip().isprintable()):
            raise ValueError("token must be the job's token, as text")
        self._url, self._timeout = url.rstrip("/"), timeout
        self._headers = {"Authorization": f"Bearer {token.strip()}", "Content-Type": "application/json"}
        self._connections = urllib3.PoolManager(maxsize=_CONNECTIONS, retries=False)
        self._ids_by_name: dict[str, str] = {}

    @functools.cached_property
    def observation_space(self) -> Space:
        """The job's observation space."""
        return declared_space(self._call("GET", "spaces")["observation_space"], "the observation space")

    @functools.cached_property
    def action_space(self) -> Space:
        """The job's action space."""
        return declared_space(self._call("GET", "spaces")["action_space"], "the action space")

    def start_episode(self, episode_id: str | None = None, training_enabled: bool = True) -> str:
        """Begins an episode and returns its id. An id that you choose is known to this client alone."""
        if not isinstance(episode_id, str | None):
            raise TypeError(f"episode_id must be text or None, not {episode_id!r:.60}")
        if episode_id in self._ids_by_name:
            raise ValueError(f"the episode {episode_id!r:.60} is open already")
        started = str(self._call("POST", "episodes", training_enabled=training_enabled)["episode_id"])
        if episode_id is None:
            return started
        self._ids_by_name[episode_id] = started
        return episode_id

    def get_action(self, episode_id: str, observation: Any) -> Any:
        """The policy's action, as the action space has it. The step is recorded."""
        space = self.action_space
        return from_json(
            space, self._on(episode_id, "get_action", observation=observation)["action"], "the action"
        )

    def log_action(self, episode_id: str, observation: Any, action: Any) -> None:
        """Records a step whose action you chose."""
        self._on(episode_id, "log_action", observation=observation, action=action)

    def log_returns(self, episode_id: str, reward: float, info: dict[str, Any] | None = None) -> None:
        """Adds to the reward and the info of the latest step."""
        self._on(episode_id, "log_returns", reward=reward, info=info)

    def end_episode(self, episode_id: str, observation: Any, truncated: bool = False) -> None:
        """Ends the episode at this observation. It has terminated unless it is `truncated`."""
        self._on(episode_id, "end_episode", observation=observation, truncated=truncated)
        self._ids_by_name.pop(episode_id, None)

    def close(self) -> None:
        """Closes the connections. Episodes that are still open expire."""
        self._connections.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _on(self, episode_id: str, call: str, **fields: Any) -> Any:
        known = quote(str(self._ids_by_name.get(episode_id, episode_id)), safe="")
        try:
            return self._call("POST", f"episodes/{known}/{call}", **fields)
        except ExternalError as error:
            if error.status == 410:
                self._ids_by_name.pop(episode_id, None)
            raise

    def _call(self, method: str, path: str, **fields: Any) -> Any:
        body = json.dumps(to_json(fields)).encode() if fields else None
        headers = self._headers | {"Idempotency-Key": secrets.token_hex(12)}
        deadline, failures = time.monotonic() + self._timeout, 0
        # urllib3's retries count tries, and this needs a deadline.
        while True:
            left = max(deadline - time.monotonic(), _FIRST_PAUSE)
            try:
                limits = urllib3.Timeout(connect=min(left, _CONNECT_SECONDS), read=left)
                reply = self._connections.request(
                    method, f"{self._url}/v1/{path}", body, headers=headers, timeout=limits
                )
                if reply.status < 300:
                    return reply.json()
                error = _refusal(reply.status, reply.data)
            except (urllib3.exceptions.HTTPError, ValueError) as cause:
                error = ExternalError(f"{self._url} gave no answer within {self._timeout:g} s: {cause}")
            failures += 1
            pause = backoff(failures, _FIRST_PAUSE, _LONGEST_PAUSE)
            if error.status not in (None, *_WORTH_ANOTHER_TRY) or time.monotonic() + pause > deadline:
                raise error
            time.sleep(pause)


def _refusal(status: int, body: bytes) -> ExternalError:
    try:
        said = json.loads(body)
        message, code = said["error"], said["code"]
    except (ValueError, KeyError, TypeError):
        message = f"status {status} from something that is not a gateway: {body!r:.200}"
        code = "not_a_gateway"
    error = ExternalError(message)
    error.status, error.code = status, code
    return error
