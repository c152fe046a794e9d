"""A gateway's episodes, and what it has for the sampler. All of it runs in one event loop."""

import asyncio
import contextlib
import itertools
import secrets
import time
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from typing import Any

from gymfleet.external.refusal import Refused
from gymfleet.wire.lease_messages import AnswerClients, GatewayActivity
from gymfleet.wire.progress import CLOSING, EPISODES, HELD, LEAVING, STEPS, Progress
from gymfleet.wire.values import encode

# What a step takes besides its data.
_OVERHEAD_BYTES = 100
MAX_EPISODE_BYTES = 64 * 2**20
# The limit on open and undelivered episodes. Past half, no training episode starts, so open ones can end.
MAX_HELD_BYTES = 512 * 2**20
_REMEMBERED_ENDS = 20_000
_MAX_QUESTIONS, _MAX_SENT_BYTES = 256, 16 * 2**20


@dataclass
class _Step:
    observation: Any
    action: Any
    # None for an action that the client chose.
    policy_version: int | None
    extras: dict[str, Any]
    reward: float
    info: dict[str, Any]


@dataclass(eq=False)
class OpenEpisode:
    """An episode that a client has started and not ended."""

    number: int
    training: bool
    # The episode's calls take turns.
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    used_at: float = field(default_factory=time.monotonic)
    steps: int = 0
    size: int = 0
    state: Any = None
    # By idempotency key: a digest of the call, and its answer.
    answers: dict[str, tuple[bytes, dict[str, Any]]] = field(default_factory=dict)
    # Before the first action, this step gathers what is logged for that one.
    latest: _Step = field(default_factory=lambda: _Step(None, None, None, {}, 0.0, {}))
    _earlier: list[bytes] = field(default_factory=list)

    def add_step(self, observation: Any, action: Any, version: int | None, extras: dict[str, Any]) -> None:
        reward, info = (0.0, {}) if self.steps else (self.latest.reward, self.latest.info)
        self._put_away()
        self.latest = _Step(observation, action, version, extras, reward, info)
        self.steps += 1

    def finish(self) -> list[bytes]:
        """Each step's fields, encoded as a list."""
        self._put_away()
        return self._earlier

    def _put_away(self) -> None:
        if self.training and self.steps:
            self._earlier.append(encode(list(vars(self.latest).values())))
            self.size += len(self._earlier[-1]) + _OVERHEAD_BYTES


class EpisodeStore:
    """The open episodes, the questions for the policy, and the episodes to deliver."""

    def __init__(self, settings: dict[str, Any], progress: Progress) -> None:
        self._settings, self._header = settings, progress.header
        self.gateway = secrets.token_hex(4)
        self.warnings: dict[str, str] = {}
        self.open: dict[int, OpenEpisode] = {}
        # How each closed episode ended, and the answers that a retry of its last call would want.
        self.closed: OrderedDict[int, tuple[str, dict[str, Any]]] = OrderedDict()
        self._episode_numbers, self._question_numbers = itertools.count(1), itertools.count(1)
        self._questions: dict[int, tuple[list[Any], asyncio.Future[Any]]] = {}
        self._finished: deque[tuple[list[Any], int]] = deque()
        self._finished_count = self._held = 0
        self._news = asyncio.Event()

    def start(self, training: bool) -> OpenEpisode:
        if self._header[CLOSING]:
            raise Refused(503, "draining", "this worker is stopping; call again, to reach another")
        most = self._settings["max_open_episodes"]
        if len(self.open) >= most:
            cure = "end some, or raise env.external.maxOpenEpisodes"
            raise Refused(429, "too_many_episodes", f"this worker has {most:,} open episodes; {cure}")
        if training:
            self._require_room(MAX_HELD_BYTES // 2)
        episode = OpenEpisode(next(self._episode_numbers), training)
        self.open[episode.number] = episode
        self._header[EPISODES] += 1
        self._count_held()
        return episode

    def require_room_for_a_step(self, episode: OpenEpisode) -> None:
        if episode.size > MAX_EPISODE_BYTES:
            limit = f"{MAX_EPISODE_BYTES // 2**20} MiB"
            raise Refused(
                413, "episode_too_long", f"this episode holds over {limit}; end it, and start another"
            )
        if episode.training:
            self._require_room(MAX_HELD_BYTES)

    def add_step(self, episode: OpenEpisode, *step: Any) -> None:
        before = episode.size
        episode.add_step(*step)
        self._held += episode.size - before
        self._header[STEPS] += 1

    async def ask_policy(self, episode: OpenEpisode, observation: Any) -> list[Any]:
        """Waits for the action, the extras, the state and the policy's version."""
        number, answer = next(self._question_numbers), asyncio.get_running_loop().create_future()
        question = [number, episode.number, observation, episode.latest.info, episode.state, episode.steps]
        self._questions[number] = question, answer
        self._news.set()
        seconds = self._settings["action_timeout_seconds"]
        try:
            result = await asyncio.wait_for(answer, seconds)
        except TimeoutError:
            cause = "is a sampler or a collect running for this job?"
            raise Refused(
                503, "no_policy", f"no policy gave an action within {seconds:g} s; {cause}"
            ) from None
        finally:
            del self._questions[number]
        if isinstance(result, str):
            raise Refused(500, "policy_failed", result)
        return list(result)

    def end(self, episode: OpenEpisode, observation: Any, truncated: bool) -> bool:
        """Closes the episode, and returns whether it goes to the sampler."""
        self._close(episode, "ended")
        if not (episode.training and episode.steps):
            self._count_held()
            return False
        self._finished_count += 1
        self._finished.append(
            ([self._finished_count, episode.finish(), observation, truncated], episode.size)
        )
        self._held += episode.size
        self._news.set()
        return True

    def expire(self) -> None:
        seconds = self._settings["idle_seconds"]
        for episode in [e for e in self.open.values() if time.monotonic() - e.used_at > seconds]:
            if not episode.turn.locked():
                self._close(episode, "expired")
                if episode.training and episode.steps:
                    self.warnings["expired"] = (
                        f"an episode expired after {seconds:g} s without a call (env.external.idleSeconds)"
                    )
        self._count_held()

    async def serve(self, request: AnswerClients) -> GatewayActivity:
        """Takes a runner's answers. A question is sent until answered, so none is lost with a runner."""
        for number, result in request.answers.items():
            if number in self._questions and not self._questions[number][1].done():
                self._questions[number][1].set_result(result)
        while self._finished and self._finished[0][0][0] <= request.delivered:
            self._held -= self._finished.popleft()[1]
        self._count_held()
        self._news.clear()
        if request.seconds and not (self._unanswered() or self._unseen(request)):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), request.seconds)
        drained = bool(self._header[LEAVING]) and not self._header[HELD]
        closed = [number for number in request.watched if number not in self.open]
        questions, finished = self._unanswered(), self._unseen(request)
        return GatewayActivity(self.gateway, questions, finished, dict(self.warnings), drained, closed)

    def _count_held(self) -> None:
        """Tells the agent how many episodes are here, since a worker that is told to stop stays for them."""
        self._header[HELD] = len(self.open) + len(self._finished)

    def _unanswered(self) -> list[list[Any]]:
        waiting = (question for question, answer in self._questions.values() if not answer.done())
        return list(itertools.islice(waiting, _MAX_QUESTIONS))

    def _unseen(self, request: AnswerClients) -> list[list[Any]]:
        first = max(0, len(self._finished) - (self._finished_count - request.seen))
        episodes, room = [], _MAX_SENT_BYTES * request.has_room
        for episode, size in itertools.islice(self._finished, first, None):
            if room <= 0:
                break
            episodes.append(episode)
            room -= size
        return episodes

    def _close(self, episode: OpenEpisode, how: str) -> None:
        del self.open[episode.number]
        self._held -= episode.size
        episode.answers.clear()
        self.closed[episode.number] = how, episode.answers
        if len(self.closed) > _REMEMBERED_ENDS:
            self.closed.popitem(last=False)

    def _require_room(self, most: int) -> None:
        if self._held > most:
            cure = "the trainer must take its episodes, or clients end theirs"
            raise Refused(
                429, "buffer_full", f"this worker holds {self._held // 2**20} MiB of episodes; {cure}"
            )
