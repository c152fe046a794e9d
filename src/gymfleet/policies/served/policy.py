"""A served policy as a runner sees it. Each row has a connection of its own, and all are asked at once."""

import contextlib
import copy
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from gymfleet.episodes.batches import SpaceMismatch
from gymfleet.episodes.recording import Recording
from gymfleet.errors import PolicyError
from gymfleet.policies.batched import policy_raised
from gymfleet.policies.interface import AdapterContext, Deadlines, Effort, LoadedPolicy, PolicyOutput
from gymfleet.policies.outage import Outage, PolicyUnavailable
from gymfleet.policies.packing import Endpoint
from gymfleet.policies.served.connection import CallFailed, Connection, Unreachable
from gymfleet.policies.served.openpi import OpenPiConnection
from gymfleet.policies.served.replies import actions_in
from gymfleet.policies.served.vla_eval import VlaEvalConnection
from gymfleet.wire.snapshot import snapshot
from gymfleet.wire.spaces import Space

PROTOCOLS: dict[str, type[Connection]] = {"openpi": OpenPiConnection, "vla-eval": VlaEvalConnection}
MAX_TRIES, MAX_RERUNS = 3, 5
# A Service chooses a pod for each connection, so new ones are made now and then to reach a new replica.
_RECONNECT_SECONDS = 60
_MOST_AT_ONCE = 256


@dataclass
class _Session:
    """What belongs to one slot."""

    connection: Connection | None = None
    # The episode that the connection has begun.
    episode: Recording | None = None
    # Calls that failed since one was answered, and episodes that were lost since one ended.
    failures: int = 0
    reruns: int = 0

    def close(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection = self.episode = None


class ServedPolicy(LoadedPolicy):
    """A call that fails leaves its episode as it was, so it can be made again."""

    def __init__(
        self,
        server: Endpoint,
        adapter: Callable[..., Any] | None,
        action_space: Space,
        chunk: int | None,
        deadlines: Deadlines,
    ) -> None:
        self._server, self._protocol, self._adapter = server, PROTOCOLS[server.protocol], adapter
        self._action_space, self._chunk = action_space, chunk
        self._deadline = deadlines(server.call_seconds)
        self._sessions: dict[int, _Session] = {}
        self._threads = ThreadPoolExecutor(_MOST_AT_ONCE)
        self._outage = Outage(
            server.start_seconds, "if it is only slow to start, raise server.startTimeoutSeconds"
        )

    def choose(self, episodes: Sequence[Recording]) -> Effort:
        started = time.monotonic()
        with self._deadline:
            outcomes = list((self._threads.map if len(episodes) > 1 else map)(self._try, episodes))
        failed = [(e, it) for e, it in zip(episodes, outcomes, strict=True) if isinstance(it, Exception)]
        if not any(isinstance(outcome, Unreachable) for outcome in outcomes):
            self._outage.end()
        if failed:
            raise self._without_key(self._failure(failed, started))
        return Effort(0, min(outcome for outcome in outcomes if not isinstance(outcome, Exception)))

    def finish(self, episodes: Sequence[Recording]) -> None:
        for episode in episodes:
            session = self._sessions.get(episode.slot)
            if not (session and session.connection and session.episode is episode):
                continue
            session.episode, session.reruns = None, 0
            with contextlib.suppress(CallFailed):  # the next call finds that out
                session.connection.end(episode)
            if time.monotonic() - session.connection.opened_at > _RECONNECT_SECONDS:
                session.close()

    def _try(self, episode: Recording) -> float | Exception:
        """Returns the seconds that it queued at the server, or what went wrong."""
        session = self._sessions.setdefault(episode.slot, _Session())
        if self._protocol.remembers and session.episode and session.episode is not episode:
            session.close()  # that one was cut off
        try:
            connection = session.connection = session.connection or self._protocol(self._server)
            if session.episode is not episode:
                connection.begin(episode)
                session.episode = episode
            connection.queued_seconds = 0
            self._ask(episode, connection)
        except (CallFailed, Unreachable, PolicyError) as error:
            session.close()
            return error
        session.failures = 0
        return connection.queued_seconds

    def _ask(self, episode: Recording, connection: Connection) -> None:
        if self._adapter:
            context = _context(episode)
            output = _through(self._adapter, episode, context, connection)
        else:
            context, output = None, _as_it_is(episode, connection)
        if not (output.extras is None or isinstance(output.extras, Mapping)):
            raise PolicyError(f"the adapter's extras must be a dict, not a {type(output.extras).__name__}")
        try:
            actions = actions_in(output.actions, self._action_space, self._chunk)
        except SpaceMismatch as error:
            raise CallFailed(
                f"gave no usable action{', through the adapter' * bool(self._adapter)}: {error}"
            ) from None
        extras = snapshot(dict(output.extras or {}), copy.deepcopy)
        episode.planned = [(action, extras, output.state) for action in actions]
        if context:
            episode.rng = context.rng

    def _failure(self, failed: list[tuple[Recording, Exception]], started: float) -> Exception:
        name, forgotten = self._server.name, []
        for episode, error in failed:
            if isinstance(error, PolicyError):
                return error
            session = self._sessions[episode.slot]
            if self._protocol.remembers and not episode.is_new:
                forgotten.append(episode)
                session.reruns += 1
            if isinstance(error, CallFailed):
                session.failures += 1
                if session.failures >= MAX_TRIES or session.reruns >= MAX_RERUNS:
                    tries = max(session.failures, session.reruns)
                    return PolicyError(
                        f"{name} failed {tries} times; at last it {error}", details=error.details
                    )
        calls = [error for _, error in failed if isinstance(error, CallFailed)]
        if not (calls or forgotten):
            return self._outage.failure(f"{name} takes no connection: {failed[0][1]}", started)
        cause = calls[0] if calls else "takes no connection"
        return PolicyUnavailable(f"{name} {cause}", forgotten, any(call.timed_out for call in calls))

    def _without_key(self, error: Exception) -> Exception:
        hide = self._server.without_key
        if isinstance(error, PolicyError):
            return PolicyError(hide(error.message), error.field, hide(error.details))
        error.args = (hide(str(error)),)
        return error


def _context(episode: Recording) -> AdapterContext:
    """Of copies, since the adapter may change them before its call fails."""
    return AdapterContext(
        episode=episode.index,
        state=copy.deepcopy(episode.state),
        first=episode.is_new,
        info=snapshot(episode.infos[-1], copy.deepcopy),
        rng=copy.deepcopy(episode.rng),
        task=episode.task,
        instruction=episode.instruction,
    )


def _through(
    adapter: Callable[..., Any], episode: Recording, context: AdapterContext, connection: Connection
) -> PolicyOutput:
    failures: list[CallFailed] = []

    def infer(request: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(request, Mapping):
            raise TypeError(f"infer takes a dict, not a {type(request).__name__}")
        try:
            return connection.infer(dict(request))
        except CallFailed as failure:
            failures.append(failure)
            raise

    try:
        result = adapter(snapshot(episode.observations[-1], copy.deepcopy), context, infer)
    except (Exception, SystemExit) as error:
        if not failures:
            raise policy_raised(f"the adapter of {connection.server.name}", error) from None
    if failures:  # also if the adapter has caught it, since a late reply would answer the next request
        raise failures[0]
    return result if isinstance(result, PolicyOutput) else PolicyOutput(result)


def _as_it_is(episode: Recording, connection: Connection) -> PolicyOutput:
    observation = episode.observations[-1]
    request = dict(observation) if isinstance(observation, Mapping) else {"observation": observation}
    if episode.instruction is not None:
        request[connection.instruction_key] = episode.instruction
    reply = connection.infer(request)
    if "actions" not in reply:
        raise CallFailed(f"answered with the keys {list(reply)!s:.200}, and no actions; set server.adapter")
    return PolicyOutput(reply["actions"])
