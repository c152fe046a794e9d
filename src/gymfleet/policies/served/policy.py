"""A served policy as a runner sees it. Each row has a connection of its own, and all are asked at once."""

import contextlib
import copy
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

from gymfleet.episodes.batches import SpaceMismatch
from gymfleet.episodes.recording import Recording
from gymfleet.errors import PolicyError
from gymfleet.policies.batched import policy_raised
from gymfleet.policies.generators import SeededCalls
from gymfleet.policies.interface import AdapterContext, Effort, LoadedPolicy, PolicyOutput
from gymfleet.policies.outage import Outage, PolicyUnavailable
from gymfleet.policies.packing import Endpoint
from gymfleet.policies.served.connection import CallFailed, Connection, ErrorReply, OutOfStep, Unreachable
from gymfleet.policies.served.gr00t import Gr00tConnection
from gymfleet.policies.served.openpi import OpenPiConnection
from gymfleet.policies.served.replies import actions_in
from gymfleet.policies.served.requests import contents
from gymfleet.policies.served.vla_eval import VlaEvalConnection
from gymfleet.wire.snapshot import snapshot
from gymfleet.wire.spaces import Space
from gymfleet.wire.tensors import without_gradients, without_tensors

PROTOCOLS: dict[str, type[Connection]] = {
    "openpi": OpenPiConnection,
    "vla-eval": VlaEvalConnection,
    "gr00t": Gr00tConnection,
}
MAX_TRIES, MAX_RERUNS = 3, 5
# How long a server may go on failing after those. A wrong request fails for ever, so this is short.
SPELL_SECONDS = 30
# A Service chooses a pod for each connection, so new ones are made now and then to reach a new replica.
_RECONNECT_SECONDS = 60
_MOST_AT_ONCE = 256
_GREETING_SECONDS = 10


class _Unusable(CallFailed):
    """The server works, and its answer is no action. Waiting would not change that."""


@dataclass
class _Session:
    """What belongs to one slot."""

    connection: Connection | None = None
    # The episode that the connection has begun.
    episode: Recording | None = None
    # The times of calls that failed since one was answered, and of episodes lost since one ended.
    failures: list[float] = field(default_factory=list)
    reruns: list[float] = field(default_factory=list)

    def has_failed_for(self, seconds: float) -> bool:
        """Whether its tries or its reruns ran out that long ago."""
        ran_out = self.failures[MAX_TRIES - 1 : MAX_TRIES] + self.reruns[MAX_RERUNS - 1 : MAX_RERUNS]
        return any(time.monotonic() - then >= seconds for then in ran_out)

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
        deadline: contextlib.AbstractContextManager[Any],
        benchmark: str | None = None,
    ) -> None:
        self._server, self._protocol, self._adapter = server, PROTOCOLS[server.protocol], adapter
        self._action_space, self._chunk = action_space, chunk
        self._deadline = deadline
        self._benchmark = (benchmark or "").partition("/")[0]
        self._sessions: dict[int, _Session] = {}
        self._latest: Recording | None = None
        self._seeded = SeededCalls()
        self._threads = ThreadPoolExecutor(_MOST_AT_ONCE)
        self._outage = Outage(
            server.start_seconds, "if it is only slow to start, raise server.startTimeoutSeconds"
        )

    @property
    def warnings(self) -> Mapping[str, str]:
        return self._seeded.warnings

    @property
    def _remembers(self) -> bool:
        """Whether the server may lose its memory of an episode when a call fails."""
        return self._protocol.remembers or bool(self._server.one_at_a_time)

    def choose(self, episodes: Sequence[Recording]) -> Effort:
        started = time.monotonic()
        if self._server.one_at_a_time is None and len(episodes) > 1:
            self.choose(episodes[:1])  # a probe needs the server to itself
            self._require_no_overlap(episodes)
            return self.choose(episodes[1:])
        self._require_no_overlap(episodes)
        self._latest = episodes[-1]
        if self._adapter:
            self._seeded.before(episodes)
        with self._deadline:
            outcomes = list((self._threads.map if len(episodes) > 1 else map)(self._try, episodes))
        self._seeded.after()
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
            session.episode, session.reruns = None, []
            with contextlib.suppress(CallFailed):  # the next call finds that out
                session.connection.end(episode)
            if time.monotonic() - session.connection.opened_at > _RECONNECT_SECONDS:
                session.close()

    def _require_no_overlap(self, episodes: Sequence[Recording]) -> None:
        """The agents of a scene play together, whatever a runner would like."""
        is_alone = len(episodes) == 1 and (episodes[0].is_new or episodes[0] is self._latest)
        if self._server.one_at_a_time and not is_alone:
            raise PolicyError(
                f"{self._server.name} needs one episode at a time, and this env runs several; use an env "
                "with one agent, or set server.oneEpisodeAtATime to false if the server keeps no memory"
            )

    def _try(self, episode: Recording) -> float | Exception:
        """Returns the seconds that it queued at the server, or what went wrong."""
        session = self._sessions.setdefault(episode.slot, _Session())
        if self._remembers and session.episode and session.episode is not episode:
            session.close()  # that one was cut off
        try:
            connection = session.connection or self._protocol(self._server, self._benchmark)
            session.connection = connection
            if session.episode is not episode:
                connection.begin(episode)
                session.episode = episode
            connection.queued_seconds = 0
            self._ask(episode, connection)
        except (CallFailed, Unreachable, PolicyError) as error:
            session.close()
            return error
        session.failures = []
        return connection.queued_seconds

    def _ask(self, episode: Recording, connection: Connection) -> None:
        context = _context(episode) if self._adapter else None
        try:
            if self._adapter and context:
                output = _through(self._adapter, episode, context, connection)
            else:
                reply = _infer(connection, connection.request_for(episode))
                output = PolicyOutput(connection.actions_of(reply))
            if not (output.extras is None or isinstance(output.extras, Mapping)):
                raise PolicyError(
                    f"the adapter's extras must be a dict, not a {type(output.extras).__name__}"
                )
            usual = connection.chunks.get(self._benchmark, 1)
            actions = actions_in(output.actions, self._action_space, self._chunk, usual)
        except SpaceMismatch as error:
            raise _Unusable(
                f"gave no usable action{', through the adapter' * bool(self._adapter)}: {error}"
            ) from None
        extras = snapshot(without_tensors(dict(output.extras or {})), copy.deepcopy)
        state = without_gradients(output.state)
        episode.planned = [(action, extras, state) for action in actions]
        if context:
            episode.rng = context.rng

    def _failure(self, failed: list[tuple[Recording, Exception]], started: float) -> Exception:
        name, forgotten = self._server.name, []
        for episode, error in failed:
            if isinstance(error, PolicyError):
                return error
            session = self._sessions[episode.slot]
            if (self._remembers or isinstance(error, OutOfStep)) and not episode.is_new:
                forgotten.append(episode)
                session.reruns.append(time.monotonic())
            if isinstance(error, CallFailed):
                session.failures.append(time.monotonic())
                may_pass = not isinstance(error, _Unusable)
                if session.has_failed_for(min(SPELL_SECONDS, self._server.start_seconds) if may_pass else 0):
                    tries = max(len(session.failures), len(session.reruns))
                    return PolicyError(
                        f"{name} failed {tries} times; at last it {error}", details=error.details
                    )
        calls = [error for _, error in failed if isinstance(error, CallFailed)]
        if not (calls or forgotten):
            return self._outage.failure(f"{name} takes no connection: {failed[0][1]}", started)
        cause = calls[0] if calls else "takes no connection"
        timed_out = self._server.url if any(call.timed_out for call in calls) else ""
        return PolicyUnavailable(f"{name} {cause}", forgotten, timed_out)

    def _without_key(self, error: Exception) -> Exception:
        hide = self._server.without_key
        if isinstance(error, PolicyError):
            return PolicyError(hide(error.message), error.field, hide(error.details))
        error.args = (hide(str(error)),)
        return error


def steady_greeting(server: Endpoint) -> dict[str, str] | None:
    """The fields that two greetings in a row agree on, or None if the server does not answer just now."""
    server = replace(server, timeout_seconds=min(server.timeout_seconds, _GREETING_SECONDS))
    greetings = []
    try:
        for _ in range(2):
            PROTOCOLS[server.protocol](server).close()
            greetings.append(server.greeting.items())
    except (Unreachable, PolicyError):
        return None
    return dict(greetings[0] & greetings[1])


def _context(episode: Recording) -> AdapterContext:
    """The context holds copies, since the adapter may change them before its call fails."""
    return AdapterContext(
        episode=episode.index,
        state=copy.deepcopy(episode.state),
        first=episode.is_new,
        info=snapshot(episode.infos[-1], copy.deepcopy),
        rng=copy.deepcopy(episode.rng),
        task=episode.task,
        instruction=episode.instruction,
        agent=episode.agent,
    )


def _through(
    adapter: Callable[..., Any], episode: Recording, context: AdapterContext, connection: Connection
) -> PolicyOutput:
    failures: list[Exception] = []

    def infer(request: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(request, Mapping):
            raise TypeError(f"infer takes a dict, not a {type(request).__name__}")
        try:
            return _infer(connection, without_tensors(dict(request)))
        except (CallFailed, Unreachable, PolicyError) as failure:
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


def _infer(connection: Connection, request: Mapping[str, Any]) -> dict[str, Any]:
    """One call. A server's error seldom says more than a key's name, so ours adds what it was sent."""
    try:
        return connection.infer(request)
    except ErrorReply as error:
        raise CallFailed(f"{error}; it was sent {contents(request)}", error.details) from None
