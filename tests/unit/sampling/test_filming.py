"""A match is filmed only if it goes for each agent as it did when it was scored."""

import pytest

from gymfleet.episodes.score import Score
from gymfleet.episodes.success import USUAL_RULE
from gymfleet.sampling.filming import NotFilmed, film
from gymfleet.wire.lease_messages import Render
from tests.samples.agent_envs import Relay
from tests.unit.simulator.in_process import envs_of

ACTIONS = [{"early": 0, "steady": 0}, {"early": 1, "steady": 3}]
SCORE = Score(None, 0, 7, length=2, total_reward=18, returns={"early": 3, "steady": 5, "late": 10})


class Cheering(Relay):
    def step(self, actions):
        *parts, infos = super().step(actions)
        return *parts, infos | {"steady": infos["steady"] | {"won": True}}


class InProcess:
    def __init__(self, envs):
        self._envs = envs

    def run(self, request):
        return self._envs.render(request) if isinstance(request, Render) else self._envs.run(request)


def filmed(score, actions=ACTIONS, rule=USUAL_RULE):
    with envs_of(Cheering, {"width": 24}, maxEpisodeSteps=2) as (_, envs):
        return film(InProcess(envs), score, actions, rule, 5, compare_start=False)


def test_success_is_read_from_the_same_agents_info():
    assert b"ftyp" in filmed(SCORE._replace(success=True), rule=("steady.won", None))


def test_another_winner_with_the_same_sum_is_not_filmed():
    with pytest.raises(NotFilmed, match=r"scored with .* 5 for early.* again with .* 3 for early"):
        filmed(SCORE._replace(returns={"early": 5, "steady": 3, "late": 10}))


def test_another_order_of_turns_is_not_filmed():
    with pytest.raises(NotFilmed, match="other agents had to act"):
        filmed(SCORE, [{"early": 0}])
