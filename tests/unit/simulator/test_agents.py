"""PettingZoo envs in a simulator."""

import numpy as np
import pytest

from gymfleet.simulator.problems import RecipeError
from gymfleet.simulator.validity import Invalid
from gymfleet.wire.lease_messages import AccessAttribute, Reset, Step
from gymfleet.wire.spaces import restore_space
from tests.samples.agent_envs import Relay, Tolls
from tests.unit.simulator.in_process import envs_of

RESET = Reset([0], [7], independent=True)


def events(envs, action=lambda step: step % 2):
    """For each step: each reported agent's reward, with T if it terminated and X if it was truncated."""
    [[_, info]], told, ended = envs.run(RESET), [], False
    while not ended:
        acting = {name: action(len(told)) for name, event in info["agents"].items() if not any(event[1:3])}
        [[observations, reward, terminated, truncated, info]] = envs.run(Step([0], [acting]))
        assert observations.keys() == info["agents"].keys()
        assert reward == sum(event[0] for event in info["agents"].values())
        marked = (f"{name}={r:g}{'T' * t}{'X' * x}" for name, (r, t, x, _) in info["agents"].items())
        told.append(" ".join(marked))
        ended = terminated or truncated
    return told, "truncated" if truncated else "terminated"


def test_agents_come_and_go_with_their_own_spaces():
    with envs_of(Relay) as (built, envs):
        assert list(built.agents) == ["early", "steady", "late", "absent"]
        assert [restore_space(actions).n for _, actions in built.agents.values()] == [4, 4, 6, 4]
        assert not built.in_turns
        steps = ["early=1 steady=1", "early=2 steady=2 late=10", "early=1T steady=1 late=1"]
        assert events(envs) == ([*steps, "steady=2 late=2", "steady=1 late=1T", "steady=2T"], "terminated")


def test_in_turns_an_agent_gets_all_rewards_since_its_last_move():
    with envs_of(Tolls, type="pettingzoo") as (built, envs):
        assert built.in_turns
        moves = ["b=10", "c=20", "a=21", "b=21T c=11", "a=11", "c=11", "a=11T c=1T"]
        assert events(envs, lambda step: 1) == (moves, "terminated")


@pytest.mark.parametrize(
    ("make", "last"), [(Relay, "early=1T steady=1X late=1X"), (Tolls, "a=11X b=1X c=1X")]
)
def test_the_step_limit_truncates_every_agent_with_what_it_is_owed(make, last):
    with envs_of(make, maxEpisodeSteps=3) as (built, envs):
        told, end = events(envs)
        assert (built.max_episode_steps, len(told), told[-1], end) == (3, 3, last, "truncated")


@pytest.mark.parametrize(
    ("flaw", "message"),
    [
        ("nan", r"late's observation\[0\] is nan"),
        ("reward", "for steady, the reward is inf"),
        ("silent", "steady has no observation"),
        ("early", "early has come back after its end"),
        ("stranger", "'stranger' is not in possible_agents"),
    ],
)
def test_a_bad_value_names_its_agent(flaw, message):
    with envs_of(Relay, kwargs={"flaw": flaw}) as (_, envs), pytest.raises(Invalid, match=message):
        events(envs)


def test_attributes_reach_the_env_below_pettingzoos_wrappers():
    wrappers = [{"factory": "pettingzoo.utils.wrappers:BaseParallelWrapper"}]
    with envs_of(Relay, wrappers=wrappers, resetAttributes={"bonus": 0.5}) as (_, envs):
        assert events(envs)[0][0] == "early=1.5 steady=1.5"
        assert envs.access_attributes(AccessAttribute([0], "get", ["time"]))[0][1] == 6


def test_agents_that_observe_pixels_keep_their_masks():
    factory = "pettingzoo.classic.connect_four_v3:env"
    with envs_of(rendering={"observe": "pixels", "width": 32, "height": 24}, factory=factory) as (
        built,
        envs,
    ):
        [[observations, info]] = envs.run(RESET)
        assert (
            restore_space(built.agents["player_1"][0]).shape == observations["player_0"].shape == (24, 32, 3)
        )
        assert np.array_equal(info["agents"]["player_0"][3]["action_mask"], np.ones(7))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"factory": "pettingzoo:ParallelEnv"}, "must list its agents"),
        ({"id": "pettingzoo.classic:tictactoe_v3"}, "a PettingZoo env is made by a factory"),
        ({"type": "pettingzoo", "factory": "gymnasium:Env"}, "must return PettingZoo's .* returned a Env"),
        ({"make": Relay, "wrappers": [{"factory": "builtins:str"}]}, "must return PettingZoo's"),
        ({"factory": "mpe2.simple_tag_v4:parallel_env", "kwargs": {"cycles": 3}}, "no such argument$"),
    ],
)
def test_what_is_no_usable_env_of_pettingzoo_is_refused(env, message):
    with pytest.raises(RecipeError, match=message), envs_of(**env):
        pass
