"""`fleet.parallel_env` on real simulators."""

import copy

import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import data_equivalence
from mpe2 import simple_tag_v4
from pettingzoo.test import parallel_api_test, parallel_seed_test

from gymfleet.errors import UsageError
from tests.local.commands import descendants
from tests.local.supervised import fleet_without_ray
from tests.samples.agent_envs import Relay

pytestmark = pytest.mark.slow
TAG = {"type": "pettingzoo", "factory": "mpe2.simple_tag_v4:parallel_env"}


def played(env, seed):
    """What a whole episode returns, with actions that follow from the step."""
    results = [copy.deepcopy(env.reset(seed=seed))]
    while env.agents:
        results.append(copy.deepcopy(env.step(dict.fromkeys(env.agents, (len(results) - 1) % 4))))
    return results


def as_floats(results):
    """PettingZoo's rewards may be of any numeric type."""
    return [results[0], *((o, {a: float(r) for a, r in rs.items()}, *rest) for o, rs, *rest in results[1:])]


def test_pettingzoos_own_tests_pass_and_episodes_equal_a_plain_loops():
    with fleet_without_ray(2, env=TAG) as fleet:
        parallel_seed_test(fleet.parallel_env)
        env, plain = fleet.parallel_env(), simple_tag_v4.parallel_env()
        parallel_api_test(env)
        assert data_equivalence(played(env, 3), as_floats(played(plain, 3)), exact=True)
        np.testing.assert_array_equal(env.state(), plain.state())
        assert (env.possible_agents, env.state_space) == (plain.possible_agents, plain.state_space)
        assert env.step({}) == plain.step({})
        assert not env.fault_counts


class TestWithAgentsThatComeAndGo:
    @pytest.fixture(scope="class")
    @staticmethod
    def fleet():
        with fleet_without_ray(1, env={"type": "pettingzoo", "factory": "agent_envs:Relay"}) as fleet:
            yield fleet

    @pytest.fixture
    def env(self, fleet):
        env = fleet.parallel_env()
        yield env
        env.close()

    def test_a_kill_truncates_those_that_play_and_the_next_episode_is_whole(self, env):
        env.set_attr("bonus", 0.5)
        env.reset(seed=1)
        for step in range(3):
            observations, *_ = env.step(dict.fromkeys(env.agents, step % 2))
        del observations["early"]
        latest = copy.deepcopy(observations)
        observations["late"][:] = 0
        [simulator] = descendants("gymfleet.simulator")
        simulator.kill()
        observations, rewards, terminations, truncations, infos = env.step({"steady": 1, "late": 1})
        assert data_equivalence(observations, latest, exact=True)
        each = [(rewards[a], terminations[a], truncations[a], infos[a]) for a in ("steady", "late")]
        assert each == [(0, False, True, {"fault": "crash"})] * 2
        assert (env.agents, env.fault_counts) == ([], {"crash": 1})
        plain = Relay()
        plain.bonus = 0.5
        assert data_equivalence(played(env, 2), played(plain, 2), exact=True)
        env.close()
        assert copy.deepcopy(env).call("bonus") == 0.5

    def test_a_callers_mistake_is_named_and_costs_no_episode(self, fleet, env):
        with pytest.raises(ResetNeeded):
            env.step({"early": 0, "steady": 0})
        env.reset()
        for actions, error, words in [
            ([0, 0], TypeError, "must be a dict by agent"),
            ({"early": 0}, ValueError, "steady must act"),
            ({"early": 0, "steady": 0, "erly": 0}, ValueError, "no agent 'erly'"),
            ({"early": 0, "steady": 4}, ValueError, "the action of steady"),
        ]:
            with pytest.raises(error, match=words):
                env.step(actions)
        assert env.step({"early": 0, "steady": 2, "late": 0})[1] == {"early": 1, "steady": 3}
        assert not env.fault_counts
        with pytest.raises(UsageError, match=r"use fleet\.parallel_env"):
            fleet.env()


@pytest.mark.parametrize(
    ("env", "words"),
    [({"id": "CartPole-v1"}, "needs a PettingZoo env"), ({"factory": "agent_envs:Tolls"}, "take turns")],
)
def test_an_env_of_another_kind_is_refused(env, words):
    with fleet_without_ray(1, env=env) as fleet, pytest.raises(UsageError, match=words):
        fleet.parallel_env()
