"""Chunks and instructions, for a policy beside the simulator."""

import numpy as np
import pytest

import gymfleet
from tests.support.planned import assert_as_planned, plain_episode

pytestmark = pytest.mark.slow
REMEMBERING = "model_policies:remembering"


def test_a_chunk_is_carried_out_before_the_policy_is_asked_again_and_its_rest_is_dropped(fleet):
    with fleet.sampler(REMEMBERING, policy_kwargs={}, chunk=3) as sampler:
        episodes = list(sampler.episodes(12))
        assert_as_planned(episodes, 12, chunk=3)
        assert any(len(episode) % 3 for episode in episodes)
        for episode in episodes:
            assert episode.extras["calls"].tolist() == [step // 3 + 1 for step in range(len(episode))]

        sampler.update(lambda observations: np.zeros((len(observations), 2, 2)))
        words = r"with chunk 3, the policy's result must have shape \(\d, at least 3, 2\), not \(\d, 2, 2\)"
        with pytest.raises(gymfleet.PolicyError, match=words):
            list(sampler.episodes(2))


def test_a_chunk_goes_on_in_the_next_fragment_but_not_after_an_update(fleet):
    def constant(value):
        return lambda observations: np.full((len(observations), 4, 2), value, np.float32)

    with fleet.sampler(REMEMBERING, policy_kwargs={}, chunk=4) as sampler:
        fragments = list(sampler.fragments(3, total=120))
        assert max(map(len, fragments)) == 3
        assert any(fragment.start % 4 for fragment in fragments)
        for fragment in fragments:
            actions = plain_episode(fragment.index, 4)[1][fragment.start :][: len(fragment)]
            np.testing.assert_array_equal(fragment.actions, actions)
        for value in (0.25, 0.5):
            version = sampler.update(constant(value))
            for fragment in sampler.fragments(3, total=12):
                assert (fragment.policy_version, set(fragment.actions.flat)) == (version, {value})


@pytest.mark.parametrize("shared", [False, True])
def test_each_task_has_its_instruction_in_the_context_and_in_the_episode(fleet, shared):
    def policy(observations, context):
        return gymfleet.PolicyOutput(np.zeros_like(observations), {"heard": context.instruction})

    with fleet.sampler(policy, shared=shared) as sampler:
        for episode in sampler.episodes(6):
            steps = len(episode)
            told = {"text": "walk home", "info": f"stop after {steps}", "attribute": f"walk {steps} steps"}
            assert episode.instruction == told[episode.task]
            assert list(episode.extras["heard"]) == [told[episode.task]] * steps
