"""A gateway, to which simulators call in. It keeps their episodes, and hands each over when it has ended."""

import secrets
import time
from typing import Any

from gymfleet.episodes.batches import SpaceMismatch, join_steps
from gymfleet.episodes.recording import Recording
from gymfleet.errors import PolicyError
from gymfleet.leasing.lease import LeasedSimulator
from gymfleet.leasing.tasks import success_rule_of
from gymfleet.sampling.orders import Order, Report
from gymfleet.sampling.simulator import Simulator
from gymfleet.wire.messages import AnswerClients, GatewayActivity
from gymfleet.wire.values import decode

_ORDER_SECONDS = 0.1


class GatewaySimulator(Simulator):
    """A question that one order leaves unanswered comes again in the next."""

    @property
    def has_work(self) -> bool:
        return self._time_is_left and self._lease.takes_episodes

    def attach(self, lease: LeasedSimulator) -> None:
        super().attach(lease)
        self._gateway: str | None = None
        self._last_seen = 0
        # The policy of an order that has waited for its gateway may be old by now, so it answers nobody.
        self._deadline = 0.0

    def accept(self, order: Order) -> None:
        self._order = order
        self._questions: list[list[Any]] = []
        self._error: PolicyError | None = None
        self._deadline, self._time_is_left = time.monotonic() + _ORDER_SECONDS, True

    def needing_actions(self) -> list[Recording]:
        return [
            Recording(
                number,
                secrets.randbits(62),
                slot=number,
                observations=[observation],
                infos=[info],
                policy_version=self._policy.latest,
                instruction=self._description.instructions.get(None),
                state=state,
                start=steps,
            )
            for _, number, observation, info, state, steps in self._questions
        ]

    def step(self, episodes: list[Recording], most: int) -> tuple[list[Recording], int]:
        answers: dict[int, Any] = {}
        for question, episode in zip(self._questions, episodes, strict=True):
            action, extras, state = episode.planned[0]
            if isinstance(action, PolicyError):
                self._error, answers[question[0]] = action, action.message
            else:
                answers[question[0]] = [action, extras, state, self._policy.latest]
        seconds, copies = max(0, self._deadline - time.monotonic()), self._policy.copies
        delivered, watched = self._order.delivered.get(self._gateway or "", 0), copies.slots if copies else []
        activity = self._lease.ask(
            AnswerClients(answers, seconds, delivered, self._last_seen, self._order.has_room, watched)
        )
        assert isinstance(activity, GatewayActivity)
        self._gateway, self._questions, self._time_is_left = activity.gateway, activity.questions, seconds > 0
        self._lease.warnings, self._lease.leaving = activity.warnings, activity.drained
        if copies:
            copies.release(activity.closed)
        if activity.finished:
            self._last_seen = activity.finished[-1][0]
        ended = [_recording(*finished) for finished in activity.finished]
        for episode in ended:
            episode.instruction = self._description.instructions.get(None)
            episode.success_rule = success_rule_of(self._description, None)
        return ended, 1

    def add_to(self, report: Report) -> None:
        report.gateway, report.error = self._gateway, report.error or self._error


def _recording(number: int, steps: list[bytes], last_observation: Any, truncated: bool) -> Recording:
    """Its index is its number in the gateway, until the sampler gives it an index and a seed."""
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
        number, 0, 0, observations, actions, rewards, [{}, *infos], extras, not truncated, truncated, oldest
    )
