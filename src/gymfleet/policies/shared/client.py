"""A shared policy as a runner sees it."""

import hmac
import pickle
import time
from collections.abc import Mapping, Sequence

from gymfleet.episodes.recording import Recording, unpickled
from gymfleet.leasing.holder import PortAccess
from gymfleet.policies.interface import Effort, LoadedPolicy
from gymfleet.policies.outage import Outage, PolicyUnavailable
from gymfleet.policies.shared.messages import HALF_SECRET_BYTES, Reply, Request
from gymfleet.wire.channel import Channel

_GREETING_SECONDS, _UNREACHABLE_SECONDS = 10, 120


class ReplicaConnection:
    """A runner's one connection, to the replica that its latest order named."""

    def __init__(self) -> None:
        self._replica: PortAccess | None = None
        self._channel: Channel | None = None
        self._outage = Outage(
            _UNREACHABLE_SECONDS, "check that no NetworkPolicy stands between the job's pods"
        )

    def use(self, replica: PortAccess | None) -> None:
        if replica != self._replica:
            self._close()
            self._outage.end()
            self._replica = replica

    def ask(self, request: Request) -> Reply:
        """There is no deadline here: the replica has one, and its end closes the connection."""
        channel = self._channel = self._channel or self._connect()
        try:
            channel.send_bytes(pickle.dumps(request, pickle.HIGHEST_PROTOCOL))
            data = channel.receive_bytes()
        except OSError:
            self._close()
            raise PolicyUnavailable("a replica of the shared policy was lost") from None
        reply: Reply = unpickled(data, "actions and extras")
        return reply

    def _connect(self) -> Channel:
        replica, started = self._replica, time.monotonic()
        if not replica:
            raise PolicyUnavailable("the shared policy has no replica")
        ours, theirs = replica.secret[:HALF_SECRET_BYTES], replica.secret[HALF_SECRET_BYTES:]
        if connection := PortAccess(replica.host, replica.port, ours).dial():
            try:
                connection.settimeout(_GREETING_SECONDS)
                if hmac.compare_digest(connection.recv(len(theirs)), theirs):
                    connection.settimeout(None)
                    self._outage.end()
                    return Channel(connection)
            except TimeoutError:  # it is there, and a model that is loading keeps the GIL
                self._outage.end()
            except OSError:
                pass
            connection.close()
        cause = f"the shared policy at {replica.host}:{replica.port} cannot be reached from a worker"
        raise self._outage.failure(cause, started)

    def _close(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel = None


class SharedPolicy(LoadedPolicy):
    """One version. A replica keeps nothing of an episode, so any other can answer in its place."""

    def __init__(self, connection: ReplicaConnection, version: int, plain_states: bool) -> None:
        self._connection, self._version, self._plain_states = connection, version, plain_states
        self._warnings: dict[str, str] = {}

    @property
    def warnings(self) -> Mapping[str, str]:
        return self._warnings

    def choose(self, episodes: Sequence[Recording]) -> Effort:
        started = time.monotonic()
        reply = self._connection.ask(Request(self._version, list(map(_row, episodes)), self._plain_states))
        if reply.error:
            raise reply.error
        if not reply.planned:
            raise PolicyUnavailable("the shared policy is being updated")
        self._warnings |= reply.warnings
        for episode, planned, has_drawn in zip(episodes, reply.planned, reply.has_drawn, strict=True):
            episode.planned, episode.has_drawn = planned, has_drawn
        return Effort(reply.calls, max(0, time.monotonic() - started - reply.seconds))


def _row(episode: Recording) -> Recording:
    return Recording(
        episode.index,
        episode.seed,
        episode.slot,
        observations=episode.observations[-1:],
        infos=episode.infos[-1:],
        task=episode.task,
        agent=episode.agent,
        instruction=episode.instruction,
        state=episode.state,
        start=episode.start + len(episode.actions),
        has_drawn=episode.has_drawn,
        turn=episode.turn,
        for_training=episode.for_training,
    )
