"""The Ray actor that leases a worker's gateway, answers its clients with the policy, and brings episodes."""

import secrets
import time
from dataclasses import dataclass, field
from typing import Any

from gymfleet.episodes.batches import SpaceMismatch
from gymfleet.episodes.extras import join_steps
from gymfleet.episodes.recording import Recording
from gymfleet.errors import FleetError, PolicyError
from gymfleet.leasing.lease import (
    LeasedSimulator,
    Leaving,
    SimulatorGone,
    Unavailable,
    describe,
    require_recipe,
)
from gymfleet.policies.calling import LoadedPolicy, PackedPolicy
from gymfleet.policies.deadline import TimedActor
from gymfleet.policies.stateful import PolicyCopies
from gymfleet.spec.faults import Fault
from gymfleet.wire.messages import AnswerClients, GatewayActivity
from gymfleet.wire.spaces import Space, restore_space
from gymfleet.wire.values import WireError, decode, encode

_SLICE_SECONDS = 0.1


@dataclass
class Haul:
    """What one call brings."""

    gateway: str | None = None
    # By their number in that gateway, encoded.
    episodes: dict[int, bytes] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)
    waiting: str | None = None
    leaving: bool = False
    error: FleetError | None = None


class Responder(TimedActor):
    def __init__(self, recipe_hash: str, client_paths: list[str]) -> None:
        super().__init__(client_paths)
        self._recipe_hash = recipe_hash
        self._lease: LeasedSimulator | None = None
        self._gateway: str | None = None
        self._seen = self._version = 0
        self._unloaded: tuple[int, PackedPolicy] | None = None
        self._chooser: LoadedPolicy | PolicyError | None = None
        self._spaces: tuple[Space, Space] | None = None

    def serve(self, policy: tuple[int, PackedPolicy] | None, delivered: dict[str, int], has_room: bool) -> Haul:
        """A policy comes only when its version is new. `delivered` is by gateway."""
        haul, self._unloaded = Haul(), policy or self._unloaded
        try:
            is_new = not self._lease
            self._prepare(haul)
            answers: dict[int, Any] = {}
            # The policy of a call that waited for its gateway may be old by now.
            deadline = time.monotonic() + (0 if is_new else _SLICE_SECONDS)
            while True:
                left = max(0, deadline - time.monotonic())
                taken, watched = (
                    delivered.get(self._gateway or "", 0),
                    self._copies.slots if self._copies else [],
                )
                traffic = self._ask(AnswerClients(answers, left, taken, self._seen, has_room, watched), haul)
                if self._copies:
                    self._copies.release(traffic.closed)
                if not left:
                    return haul  # questions that are left come again
                answers = self._answer(traffic.questions, haul)
        except Unavailable as reason:
            haul.waiting, haul.leaving = str(reason), isinstance(reason, Leaving)
            haul.faults += reason.news
        except SimulatorGone as gone:
            assert self._lease
            self._lease.close()
            self._lease, self._gateway, self._seen, haul.waiting = (
                None,
                None,
                0,
                "the gateway is being replaced",
            )
            haul.faults.append(gone.fault or Fault(kind="lost", message="the worker's agent has gone"))
        except FleetError as error:
            haul.error, haul.waiting = error, error.message
        return haul

    @property
    def _copies(self) -> PolicyCopies | None:
        return self._chooser.copies if isinstance(self._chooser, LoadedPolicy) else None

    def _prepare(self, haul: Haul) -> None:
        if not self._spaces:
            description = describe()
            require_recipe(description, self._recipe_hash)
            self._policy_seconds = description.policy_seconds
            self._spaces = (
                restore_space(description.observation_space),
                restore_space(description.action_space),
            )
        if self._unloaded:
            (self._version, policy), self._unloaded = self._unloaded, None
            try:
                self._chooser = self.load(policy, self._spaces, self._policy_seconds)
            except PolicyError as error:
                self._chooser = haul.error = error
        if not self._lease:
            self._lease = LeasedSimulator.from_agent()
            haul.faults += self._lease.news

    def _ask(self, request: AnswerClients, haul: Haul) -> GatewayActivity:
        assert self._lease
        assert self._spaces
        traffic = self._lease.ask(request)
        assert isinstance(traffic, GatewayActivity)
        self._gateway = haul.gateway = traffic.gateway
        haul.warnings, haul.leaving = traffic.warnings, traffic.drained
        for self._seen, *episode in traffic.finished:
            haul.episodes[self._seen] = _recorded(*episode).as_episode(*self._spaces).to_bytes()
        return traffic

    def _answer(self, questions: list[list[Any]], haul: Haul) -> dict[int, Any]:
        # A policy that remembers must not be asked twice, as it would be below.
        if not questions or (self._copies and len(questions) > 1):
            return self._answer_singly(questions, haul)
        try:
            answers = self._choose(questions)
            encode(answers)
            return answers
        except (PolicyError, WireError) as error:
            if len(questions) > 1:  # so that one observation that the policy chokes on fails alone
                return self._answer_singly(questions, haul)
            plain = "the policy's actions, extras and state must be plain data"
            haul.error = error if isinstance(error, PolicyError) else PolicyError(f"{plain}: {error}")
            return {questions[0][0]: haul.error.message}

    def _answer_singly(self, questions: list[list[Any]], haul: Haul) -> dict[int, Any]:
        return {n: answer for each in questions for n, answer in self._answer([each], haul).items()}

    def _choose(self, questions: list[list[Any]]) -> dict[int, Any]:
        if isinstance(self._chooser, PolicyError):
            raise self._chooser.with_traceback(None)
        assert self._chooser
        asking = [
            Recording(number, secrets.randbits(62), number, [seen], infos=[info], state=state, start=steps)
            for _, number, seen, info, state, steps in questions
        ]
        choices = zip(questions, *self._chooser(asking), strict=True)
        return {question[0]: [*choice, self._version] for question, *choice in choices}


def _recorded(steps: list[bytes], last_observation: Any, truncated: bool) -> Recording:
    """It gets its index and seed from the sampler."""
    observations, actions, versions, extras, rewards, infos = map(list, zip(*map(decode, steps), strict=True))
    try:
        join_steps(extras, "")
    except SpaceMismatch:  # as when some actions were logged, and have none
        extras = []
    for version, info in zip(versions, infos, strict=True):
        info["logged_action"] = version is None
    oldest = min((version for version in versions if version is not None), default=0)
    observations.append(last_observation)
    return Recording(
        0, 0, 0, observations, actions, rewards, [{}, *infos], extras, not truncated, truncated, oldest
    )
