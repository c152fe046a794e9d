"""The runner that leases a gateway: it answers the clients' questions, and takes their ended episodes."""

import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Any

from gymfleet.episodes.batches import SpaceMismatch, join_steps
from gymfleet.episodes.recording import Recording
from gymfleet.episodes.timing import Timing
from gymfleet.errors import PolicyError
from gymfleet.external.plan import GatewayOrder, GatewayReport
from gymfleet.leasing.lease import LeasedSimulator
from gymfleet.leasing.tasks import success_rule_of
from gymfleet.policies.interface import ONE_CALL, Effort, LoadedPolicy
from gymfleet.policies.routing import not_plain_data
from gymfleet.sampling.orders import Order, Report
from gymfleet.sampling.runner import Runner
from gymfleet.sampling.simulator import Simulator
from gymfleet.wire.lease_messages import AnswerClients, GatewayActivity
from gymfleet.wire.messages import Description
from gymfleet.wire.values import WireError, decode, encode

_ORDER_SECONDS = 0.1
POLICY_EXTRAS = "policy_extras"
"""The key in a step's info that has its extras, in an episode whose steps differ in them."""


class GatewayRunner(Runner):
    """Tells the clients when the policy fails, and goes on, since a later policy may serve them."""

    _report_type = GatewayReport
    _needs_plain_states = True  # the gateway keeps each episode's state

    def _simulator_for(self, description: Description) -> Simulator:
        return GatewaySimulator(description, self._policy)

    def _load_policy(self, version: int, simulator: Simulator, report: Report) -> LoadedPolicy:
        try:
            return ErrorsAsActions(super()._load_policy(version, simulator, report))
        except PolicyError as error:
            report.error = error
            return ErrorsAsActions(error)


class ErrorsAsActions(LoadedPolicy):
    """A row on which the policy fails gets the PolicyError as its action, and the other rows go on."""

    def __init__(self, policy: LoadedPolicy | PolicyError) -> None:
        """If the policy could not be loaded, every row gets that error."""
        self._policy = policy
        self.copies = None if isinstance(policy, PolicyError) else policy.copies

    @property
    def warnings(self) -> Mapping[str, str]:
        return {} if isinstance(self._policy, PolicyError) else self._policy.warnings

    def choose(self, episodes: Sequence[Recording]) -> Effort:
        if isinstance(self._policy, PolicyError):
            return _fail(episodes, self._policy)
        # A policy that remembers must not be asked twice, so it gets no batch that could fail.
        if len(episodes) == 1 or not self.copies:
            try:
                effort = self._policy.choose(episodes)
                encode([list(episode.planned[0]) for episode in episodes])
                return effort
            except (PolicyError, WireError) as error:
                if len(episodes) == 1:
                    return _fail(episodes, error if isinstance(error, PolicyError) else not_plain_data(error))
        return Effort(sum(self.choose([episode]).calls for episode in episodes))


def _fail(episodes: Sequence[Recording], error: PolicyError) -> Effort:
    for episode in episodes:
        episode.planned = [(error, {}, None)]
    return ONE_CALL


class GatewaySimulator(Simulator):
    """A gateway as the runner's loop sees it. A question that is left unanswered comes again."""

    @property
    def has_work(self) -> bool:
        return self._time_is_left and self._lease.takes_episodes

    def attach(self, lease: LeasedSimulator) -> None:
        super().attach(lease)
        self._gateway: str | None = None
        self._last_seen = 0
        # The policy of an order that has waited for its gateway may be old by now, so it answers nobody.
        self._deadline = 0.0

    def note_times(self, timing: Timing) -> None:
        """The envs are the clients', and the gateway's time goes into waiting for them."""

    def accept(self, order: Order) -> None:
        self._order = order
        self._questions: list[list[Any]] = []
        self._error: PolicyError | None = None
        self._deadline = time.monotonic() + _ORDER_SECONDS
        self._time_is_left = True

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
                self._error = action
                answers[question[0]] = action.message
            else:
                answers[question[0]] = [action, extras, state, self._policy.latest]
        assert isinstance(self._order, GatewayOrder)
        seconds = max(0, self._deadline - time.monotonic())
        delivered = self._order.delivered.get(self._gateway or "", 0)
        copies = self._policy.copies
        watched = copies.slots if copies else []
        activity = self._lease.ask(
            AnswerClients(answers, seconds, delivered, self._last_seen, self._order.has_room, watched)
        )
        assert isinstance(activity, GatewayActivity)
        self._gateway, self._questions = activity.gateway, activity.questions
        self._time_is_left = seconds > 0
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
        assert isinstance(report, GatewayReport)
        report.gateway = self._gateway
        report.error = report.error or self._error


def _recording(number: int, steps: list[bytes], last_observation: Any, truncated: bool) -> Recording:
    """Decodes an ended episode. Its index is its number in the gateway, until the plan gives it one."""
    observations, actions, versions, extras, rewards, infos = map(list, zip(*map(decode, steps), strict=True))
    for version, info in zip(versions, infos, strict=True):
        info["logged_action"] = version is None
        info.pop(POLICY_EXTRAS, None)  # a client must not pass its own action off as the policy's
    try:
        join_steps(extras, "")
    except SpaceMismatch:  # as when some actions were logged, and have none
        for own, info in zip(extras, infos, strict=True):
            if own:
                info[POLICY_EXTRAS] = own
        extras = []
    oldest = min((version for version in versions if version is not None), default=0)
    observations.append(last_observation)
    return Recording(
        number, 0, 0, observations, actions, rewards, [{}, *infos], extras, not truncated, truncated, oldest
    )
