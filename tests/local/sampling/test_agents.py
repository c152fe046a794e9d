"""A sampler on PettingZoo envs."""

import io
import os

import av
import numpy as np
import pytest

import gymfleet
from tests.local.policies.test_served import free_port
from tests.samples import agent_envs
from tests.samples.agent_envs import Counting, any_column, by_parity, chase, flee, game, last_column
from tests.support.jobs import write_job
from tests.support.matches import assert_is_plain_match, with_actions_of, with_policies

pytestmark = pytest.mark.slow
TAG = {"adversary_*": "agent_envs:chase", "agent_*": "agent_envs:flee"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("job")


@pytest.fixture(scope="module")
def fleet(folder, tmp_path_factory):
    tasks = [{"name": name, "kwargs": {"name": name}} for name in ("relay", "tag", "four", "brief")]
    for name in ("tag", "four"):
        kills = str(tmp_path_factory.mktemp(f"kills-{name}"))
        tasks.append({"name": f"{name} with kills", "kwargs": {"name": name, "kills": kills}})
    tasks.append({"name": "nan", "kwargs": {"name": "nan"}})
    env = {"type": "pettingzoo", "factory": "agent_envs:game", "tasks": tasks}
    with gymfleet.launch(write_job(folder, env=env, envsPerSimulator=2, rendering={"width": 24})) as fleet:
        yield fleet


def played(fleet, task, count, *policy, **arguments):
    with fleet.sampler(*policy, task=task, **arguments) as sampler:
        return list(sampler.episodes(count)), sampler


def test_mpe2_equals_a_plain_loop_amid_kills(fleet):
    episodes, sampler = played(fleet, "tag with kills", 8, agents=TAG)
    assert (sampler.fault_counts, sampler.retries >= 2) == ({"crash": 2}, True)
    assert [episode.seed for episode in episodes] == [gymfleet.episode_seed(0, index) for index in range(8)]
    act = with_policies(lambda agent: chase if agent.startswith("adversary") else flee)
    for episode in episodes:
        assert_is_plain_match(episode, game("tag"), act)
        assert (len(episode), episode.truncated) == (12, True)


def test_connect_four_equals_a_plain_loop_amid_kills_and_each_agent_draws_for_itself(fleet):
    team = {"player_0": "agent_envs:any_column", "*": "agent_envs:last_column"}
    episodes, sampler = played(fleet, "four with kills", 8, agents=team)
    assert sampler.fault_counts == {"crash": 2}
    for episode in episodes:
        drawn, by_rule = with_actions_of(episode), with_policies(lambda _: last_column)
        acts = {"player_0": drawn, "player_1": by_rule}
        assert_is_plain_match(episode, game("four"), lambda agent, seen, acts=acts: acts[agent](agent, seen))
        assert episode.agents["player_1"].times[:-1].tolist() == list(range(1, len(episode), 2))
    # Without kills, and whatever the other player draws.
    again, _ = played(fleet, "four", 8, any_column)
    firsts = [[own.actions[:3].tolist() for own in episode.agents.values()] for episode in again]
    assert [first for first, _ in firsts] == [it.agents["player_0"].actions[:3].tolist() for it in episodes]
    assert any(first != second for first, second in firsts)


def test_agents_come_and_go_each_with_its_own_state(fleet):
    def policy(observations, context):
        assert observations.shape[1] == (3 if context.agent[0] == "late" else 2)
        assert context.first.tolist() == [state is None for state in context.state]
        states = [f"{state or name}." for state, name in zip(context.state, context.agent, strict=True)]
        return gymfleet.PolicyOutput(by_parity(observations), {"state": states}, states)

    episodes, _ = played(fleet, "relay", 3, policy)
    for episode in episodes:
        assert_is_plain_match(episode, game("relay"), with_policies(lambda _: by_parity))
        late = episode.agents["late"]
        assert (late.times.tolist(), late.rewards[0] - late.actions[0]) == ([2, 3, 4, 5], 11)
        assert late.extras["state"].tolist() == ["late.", "late..", "late..."]
        assert [len(info) for info in episode.infos] == [2, 2, 3, 3, 2, 2, 1]


def test_policies_that_draw_from_numpys_global_generator_repeat_and_do_not_copy_each_other(fleet):
    def policy(observations):
        return np.random.randint(5, size=len(observations))

    def actions(**arguments):
        [episode], sampler = played(fleet, "tag", 1, policy, **arguments)
        assert not sampler.warnings
        return [own.actions.tolist() for own in episode.agents.values()]

    assert (first := actions()) == actions(shared=True)
    assert len(set(map(tuple, first))) == 4


def test_a_policy_that_remembers_has_a_copy_for_each_agent(fleet):
    episodes, _ = played(fleet, "relay", 3, Counting())
    for own in (own for episode in episodes for own in episode.agents.values()):
        assert own.extras["calls"].tolist() == list(range(1, len(own) + 1))


@pytest.mark.parametrize("task", ["relay", "four"])
def test_random_keeps_to_masks_in_the_info_and_in_the_observation(fleet, task):
    episodes, sampler = played(fleet, task, 30)
    assert not sampler.faults
    for episode in episodes:
        assert_is_plain_match(episode, game(task), with_actions_of(episode))
        # An illegal move in Connect Four would end the game with -1 and 0.
        assert task == "relay" or episode.total_reward == 0


def test_an_agent_that_never_moves_keeps_its_reward(fleet):
    [episode], _ = played(fleet, "brief", 1, lambda observations: np.full(len(observations), 2))
    outcomes = {name: (len(own), own.total_reward) for name, own in episode.agents.items()}
    assert (outcomes, episode.total_reward) == ({"a": (1, 1), "b": (0, 20), "c": (0, 20)}, 41)


def test_a_shared_a_served_and_a_plain_policy_play_together_and_update_replaces_one(fleet):
    def adapter(observation, context, infer):
        infer({"observation": observation[:2], "calls": 0})
        return np.array([int(context.agent[-1])])

    def constant(action):
        loaded = os.getpid(), np.random.default_rng().random()
        return lambda seen: gymfleet.PolicyOutput(np.full(len(seen), action), {"load": [loaded] * len(seen)})

    command = ["python", "policy_servers.py", "openpi"]
    team = {
        "adversary_[12]": {"server": {"protocol": "openpi", "command": command, "port": free_port()}},
        "adversary_0": {"policy": constant, "policy_kwargs": {"action": 3}, "shared": True},
        "agent_*": {"policy": constant, "policy_kwargs": {"action": 4}},
    }
    team["adversary_[12]"]["server"]["adapter"] = adapter
    with fleet.sampler(agents=team, task="tag") as sampler:
        [first] = sampler.episodes(1)
        assert (
            sampler.update(agents={"adversary_0": {"policy": constant, "policy_kwargs": {"action": 0}}}) == 1
        )
        [second] = sampler.episodes(1)
        sampler.update(agents={"agent_*": lambda seen: np.ones(len(seen), int)})
        [third] = sampler.episodes(1)
        for wrong, message in (
            ({"agent_0": flee}, "no pattern 'agent_0'"),
            ({"adversary_[12]": flee}, "server"),
        ):
            with pytest.raises(gymfleet.UsageError, match=message):
                sampler.update(agents=wrong)
        with pytest.raises(gymfleet.UsageError, match="takes only agents="):
            sampler.update(flee)
    actions = [[set(own.actions) for own in episode.agents.values()] for episode in (first, second, third)]
    assert actions == [[{3}, {1}, {2}, {4}], [{0}, {1}, {2}, {4}], [{0}, {1}, {2}, {1}]]
    assert [episode.policy_version for episode in (first, second, third)] == [0, 1, 2]

    def load(episode, agent):
        return episode.agents[agent].extras["load"][0].tolist()

    assert (load(first, "agent_0"), load(second, "adversary_0")) == (
        load(second, "agent_0"),
        load(third, "adversary_0"),
    )
    assert load(first, "agent_0")[0] != load(first, "adversary_0")[0]


@pytest.mark.long
def test_an_episode_that_always_faults_keeps_each_agents_good_steps(fleet):
    with fleet.sampler(task="nan") as sampler:
        [episode] = sampler.episodes(1, max_failed=1)
    ends = {name: (len(own), own.terminated, own.truncated) for name, own in episode.agents.items()}
    assert ends == {"early": (3, True, False), "steady": (3, False, True), "late": (1, False, True)}
    assert "late's observation[0] is nan" in episode.agents["late"].fault.message


def test_a_video_has_a_frame_for_each_step(fleet):
    episodes, _ = played(fleet, "relay", 2, videos=1)
    with av.open(io.BytesIO(episodes[0].video)) as video:
        frames = [frame.to_ndarray(format="gray") for frame in video.decode(video=0)]
    assert [frame.mean(axis=0).argmax() // 3 for frame in frames] == list(range(7))
    assert episodes[1].video is None


def test_an_error_names_the_pattern_of_its_policy(fleet):
    with pytest.raises(gymfleet.PolicyError, match=r"for agent_\*, the policy raised ZeroDivisionError"):
        played(fleet, "tag", 1, agents=TAG | {"agent_*": lambda seen: 1 / 0})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda it: it.sampler(agents={"adversary_*": chase}, task="tag"),
            "no pattern matches the agent agent_0",
        ),
        (lambda it: it.sampler(agents=TAG | {"prey": flee}, task="tag"), "'prey' matches no agent"),
        (lambda it: it.sampler(chase, agents=TAG, task="tag"), "each pattern has its own policy"),
        (lambda it: it.sampler(agents={"*": {"polcy": chase}}, task="tag"), "and not 'polcy'"),
        (lambda it: it.sampler(task="tag").update(agents=TAG), "one policy for all"),
        (lambda it: it.vector_env(1, task="tag"), "use fleet.parallel_env"),
        (lambda it: it.env(task="tag"), "use fleet.parallel_env"),
    ],
)
def test_what_cannot_work_is_refused_at_once(fleet, call, message):
    with pytest.raises(gymfleet.UsageError, match=message):
        call(fleet)


def test_fragments_are_refused(fleet):
    with fleet.sampler(task="tag") as sampler, pytest.raises(gymfleet.UsageError, match="use episodes"):
        next(sampler.fragments(4))


def test_launch_takes_a_callable_that_returns_one(fleet):
    with gymfleet.launch(env=lambda: agent_envs.Tolls()) as other, other.sampler() as sampler:
        [episode] = sampler.episodes(1)
        assert other.agents == list(other.action_space) == ["a", "b", "c"]
    assert_is_plain_match(episode, agent_envs.Tolls(), with_actions_of(episode))
