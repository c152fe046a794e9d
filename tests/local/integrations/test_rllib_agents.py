"""RLlib on envs of several agents. Most tests run its EnvRunner here, on a real simulator without Ray."""

import contextlib
import itertools
import os
import re
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

import gymfleet
from gymfleet.spec.names import SIMULATOR_PYTHON_VARIABLE
from gymfleet.wire.spaces import describe_space
from tests.local.commands import Run, descendants
from tests.local.supervised import fleet_without_ray
from tests.support.jobs import write_job
from tests.support.paths import EXAMPLES
from tests.support.unity import assert_is_one_walkers_episode
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
SMALL = {"fcnet_hiddens": [8]}


def ppo(policies=None, mapping=None):
    from ray.rllib.algorithms.ppo import PPOConfig

    config = PPOConfig().env_runners(num_env_runners=1).rl_module(model_config=SMALL)
    if policies:
        config.multi_agent(policies=set(policies), policy_mapping_fn=lambda agent, *_, **__: mapping(agent))
    return config


@pytest.fixture
def runner_on(monkeypatch):
    """Builds the EnvRunner that `configure` would start on a worker."""
    from gymfleet.integrations.rllib import agents, turns

    with contextlib.ExitStack() as stack:

        def build(config, **spec):
            fleet = stack.enter_context(fleet_without_ray(1, **spec))
            monkeypatch.setattr(turns, "provider_of", lambda _: fleet.provider)
            config.environment(env_config={"task": None, "wait_timeout": 60})
            config.env_runners(num_envs_per_env_runner=fleet.description.envs_per_simulator)
            runner = agents.runner_for(config, fleet.description)(config=config)
            stack.callback(runner.stop)
            return runner

        yield build


def whole_trajectories(chunks):
    """The agent, observations, actions, rewards and last chunk of each trajectory that has ended."""
    parts = defaultdict(list)
    for chunk in chunks:
        for agent, own in getattr(chunk, "agent_episodes", {None: chunk}).items():
            assert len(own.get_extra_model_outputs("action_logp")) == len(own)
            if earlier := parts[chunk.id_, agent]:
                # A recurrent module takes its state from the step before the cut.
                before = own.get_extra_model_outputs("action_logp", -1, neg_index_as_lookback=True)
                assert before == earlier[-1].get_extra_model_outputs("action_logp", -1)
            earlier.append(own)
    return [
        (
            agent,
            np.concatenate([own[0].get_observations()[:1], *(each.get_observations()[1:] for each in own)]),
            np.concatenate([each.get_actions() for each in own]),
            np.concatenate([each.get_rewards() for each in own]),
            own[-1],
        )
        for (_, agent), own in parts.items()
        if own[-1].is_done
    ]


def kill_a_simulator():
    descendants("gymfleet.simulator")[0].kill()


def test_agents_in_turns_get_their_own_steps_however_the_samples_are_cut(runner_on):
    config = ppo(["ab", "c"], lambda agent: "c" if agent == "c" else "ab")
    runner = runner_on(config, env={"factory": "agent_envs:Tolls"}, envsPerSimulator=2)
    chunks = [chunk for steps in [2, 4, 6, 2, 10, 4] * 2 for chunk in runner.sample(num_timesteps=steps)]
    assert runner.get_metrics()["num_env_steps_sampled"] == 56
    by_match = defaultdict(dict)
    for agent, *steps, last in whole_trajectories(chunks):
        assert (last.is_terminated, last.module_id) == (True, "c" if agent == "c" else "ab")
        by_match[last.multi_agent_episode_id][agent] = steps
    assert len(by_match) == 8
    for match in by_match.values():
        seen = {agent: observations.ravel().tolist() for agent, (observations, *_) in match.items()}
        assert seen == {"a": [0, 3, 5, 7], "b": [1, 4], "c": [2, 4, 6, 7]}
        moves = {
            at: action
            for agent, (_, actions, _) in match.items()
            for at, action in zip(seen[agent], actions, strict=False)
        }
        for agent, (*_, rewards) in match.items():
            # The first action also gets what the moves before it have paid.
            ends = [0, *map(int, seen[agent][1:])]
            between = ({*range(at, to)} - {*seen[agent]} for at, to in itertools.pairwise(ends))
            assert rewards.tolist() == [1 + 10 * sum(moves[at] for at in others) for others in between]


def test_a_kill_truncates_a_match_also_after_one_of_its_agents_has_terminated(runner_on):
    runner = runner_on(ppo(["all"], lambda _: "all"), env={"factory": "agent_envs:Tolls"})
    chunks = runner.sample(num_timesteps=5)
    kill_a_simulator()
    chunks += runner.sample(num_timesteps=8)
    ends = [
        (agent, len(actions), last.is_terminated) for agent, _, actions, _, last in whole_trajectories(chunks)
    ]
    assert sorted(ends[:3]) == [("a", 3, False), ("b", 1, True), ("c", 2, False)]
    assert sorted(ends[3:]) == [("a", 3, True), ("b", 1, True), ("c", 3, True)]
    assert runner.env.fault_counts == {"crash": 1}
    assert [len(episode) for episode in runner.sample(num_episodes=2)] == [7, 7]


def test_agents_with_other_spaces_come_and_go(runner_on):
    from ray.rllib.connectors.connector_v2 import ConnectorV2
    from ray.rllib.utils.replay_buffers import MultiAgentEpisodeReplayBuffer

    class ByParity(ConnectorV2):
        """Relay forbids every other action."""

        def __call__(self, *, batch, episodes, **_):
            for key, [action] in batch["actions"].items():
                time = next(episode.env_t for episode in episodes if episode.id_ == key[0])
                batch["actions"][key] = [action // 2 * 2 + time % 2]
            return batch

    config = ppo(["late", "others"], lambda agent: "late" if agent == "late" else "others")
    config.env_runners(module_to_env_connector=lambda *_: ByParity())
    runner = runner_on(config, env={"factory": "agent_envs:Relay"})
    chunks = [chunk for steps in (4, 4, 2, 2) for chunk in runner.sample(num_timesteps=steps)]
    trajectories = whole_trajectories(chunks)
    times = sorted((agent, observations[:, 0].tolist()) for agent, observations, *_ in trajectories)
    assert times == sorted([("early", [0, 1, 2, 3]), ("late", [2, 3, 4, 5]), ("steady", list(range(7)))] * 2)
    for agent, _, actions, rewards, _ in trajectories:
        assert (rewards - actions - 1).tolist() == [10 * (agent == "late"), *[0] * (len(actions) - 1)]
    # DQN and SAC join the chunks again. The second match is cut just as `late` comes.
    buffer = MultiAgentEpisodeReplayBuffer()
    for chunk in chunks:
        buffer.add(chunk)
    assert [len(match.agent_episodes["late"]) for match in buffer.episodes] == [3, 3]


def test_dict_observations_are_refused_until_they_are_flattened_as_the_error_says(runner_on):
    from ray.rllib.connectors.env_to_module import FlattenObservations

    config, env = ppo(["all"], lambda _: "all"), {"factory": "pettingzoo.classic.connect_four_v3:env"}
    with pytest.raises(gymfleet.UsageError, match=r"has Dict .* FlattenObservations\(multi_agent=True\)"):
        runner_on(config, env=env)
    config.env_runners(env_to_module_connector=lambda *_: FlattenObservations(multi_agent=True))
    assert sum(map(len, runner_on(config, env=env).sample(num_timesteps=5))) == 5


def test_ppo_trains_two_policies_on_mpe2_with_its_runner_on_a_worker(tmp_path):
    from gymfleet.integrations.rllib import configure

    env = {"type": "pettingzoo", "factory": "mpe2.simple_tag_v4:parallel_env"}
    with gymfleet.launch(write_job(tmp_path, env=env, envsPerSimulator=2)) as fleet:
        with pytest.raises(gymfleet.UsageError, match=r"has the agents adversary_0, .* multi_agent"):
            configure(ppo(), fleet)
        with pytest.raises(gymfleet.UsageError, match=r"agent_0 is mapped to 'agent', .* \['adversary'\]"):
            configure(ppo(["adversary"], lambda agent: agent.partition("_")[0]), fleet)
        with pytest.raises(gymfleet.UsageError, match=r"adversary_0 has no policy .* policy_mapping_fn"):
            configure(ppo().multi_agent(policies={"one", "other"}), fleet)
        config = ppo(["adversary", "agent"], lambda agent: agent.partition("_")[0])
        config.training(train_batch_size_per_learner=100, minibatch_size=50, num_epochs=1)
        algorithm = configure(config, fleet).build_algo()
        try:
            before = {name: algorithm.get_module(name).get_state() for name in config.policies}
            before = {name: {key: it.copy() for key, it in state.items()} for name, state in before.items()}
            result = algorithm.train()["env_runners"]
            assert algorithm.env_runner.env is None
            for name, state in before.items():
                assert any(
                    (it != state[key]).any() for key, it in algorithm.get_module(name).get_state().items()
                )
        finally:
            algorithm.stop()
    assert (result["num_episodes"], result["episode_len_mean"]) == (4, 25)
    assert result["module_episode_returns_mean"].keys() == {"adversary", "agent"}


@pytest.mark.long
def test_the_example_learns_mpe2_while_a_simulator_is_killed(tmp_path, leftovers):
    env = {"XDG_CACHE_HOME": str(tmp_path)}
    run = Run(EXAMPLES / "train-rllib-agents.yaml", "--json", "--verbose", cwd=tmp_path, env=env)
    wait_for(lambda: "steps 1000," in run.stderr_so_far or run.process.poll() is not None, "a round", 400)
    kill_a_simulator()
    finished = run.finish()
    assert finished.summary["exit_status"] == 0
    assert "the simulator was killed by signal 9" in finished.stderr
    returns = list(map(float, re.findall(r"mean return (\S+)", finished.stderr)))
    assert sum(returns[:3]) / 3 < -50 < -45 <= returns[-1]


def scene(agents, *args):
    """A job whose agents each decide at their own rate."""
    player = {"executable": str(EXAMPLES / "unity/stand_in_player.py")}
    player["args"] = [f"--agents={agents}", "--staggered", *args]
    return {"env": {"type": "unity", "unity": player}, "envsPerSimulator": agents}


def test_a_module_of_the_users_own_may_read_dict_observations():
    from ray.rllib.core.rl_module import RLModule, RLModuleSpec

    from gymfleet.integrations.rllib.agents import SharedPolicyRunner, runner_for

    own = [describe_space(Dict(ray=Box(0, 1))), describe_space(Box(0, 1))]
    walkers = SimpleNamespace(agents={"Walker": own}, seats=["Walker"])
    with pytest.raises(gymfleet.UsageError, match=r"FlattenObservations\(\)"):
        runner_for(ppo(), walkers)
    assert runner_for(ppo().rl_module(rl_module_spec=RLModuleSpec(RLModule)), walkers) is SharedPolicyRunner


def test_behaviours_share_a_policy_only_if_their_spaces_are_equal():
    from gymfleet.integrations.rllib.agents import SharedPolicyRunner, runner_for

    def teams(*sizes):
        boxes = [Box(-np.ones(size, "f"), np.arange(size, dtype="f")) for size in sizes]
        agents = {f"Player?team={team}": [describe_space(box)] * 2 for team, box in enumerate(boxes)}
        return SimpleNamespace(agents=agents, seats=list(agents))

    assert runner_for(ppo(), teams(4, 4)) is SharedPolicyRunner
    with pytest.raises(gymfleet.UsageError, match=r"agents Player\?team=0, Player\?team=1; .* multi_agent"):
        runner_for(ppo(), teams(4, 5))


@pytest.mark.parametrize("is_shared", [True, False])
def test_each_agent_of_a_scene_gets_the_actions_that_its_policy_chose(runner_on, python_310, is_shared):
    if is_shared:
        config, spec = ppo(), scene(3)
    else:
        config = ppo(["Walker", "Goalie"], lambda behavior: behavior.partition("?")[0])
        spec = scene(3, "--goalies=1", "--group")
    runner = runner_on(config, variables={SIMULATOR_PYTHON_VARIABLE: python_310}, **spec)
    chunks = [chunk for _ in range(10) for chunk in runner.sample(num_timesteps=5)]
    kill_a_simulator()
    chunks += [chunk for _ in range(10) for chunk in runner.sample(num_timesteps=5)]
    ids, cut = set(), 0
    for agent, observations, actions, rewards, last in whole_trajectories(chunks):
        if last.get_infos(-1).get("fault"):
            assert (last.is_terminated, last.is_truncated) == (False, True)
            cut += 1
            continue
        ids.add(observations[0, 0])
        assert is_shared or last.module_id == ("Goalie" if observations[0, 0] == 102 else "Walker")
        moves, of_group = actions.clip(-1, 1).sum(axis=1), 0.25 * (agent == "Walker?team=0")
        ends = last.is_terminated, last.is_truncated
        assert_is_one_walkers_episode(observations[:, :4], moves, rewards - of_group, *ends)
    assert (ids, cut > 0, runner.env.fault_counts) == ({100, 101, 102}, True, {"crash": 1})
    # The first three to begin, although the quickest agent ends several meanwhile.
    runner.get_metrics()
    first = whole_trajectories(runner.sample(num_episodes=3))
    assert sorted(observations[0, 0] for _, observations, *_ in first) == [100, 101, 102]
    counted = runner.get_metrics()
    assert counted["num_episodes"] == 3
    assert counted["num_env_steps_sampled"] == sum(len(actions) for _, _, actions, *_ in first)


@pytest.mark.parametrize("goal", [None, pytest.param(3.0, marks=pytest.mark.long)])
def test_ppo_trains_one_policy_for_twelve_agents_on_each_of_two_workers(python_310, tmp_path, goal):
    """A walker's return is where it ends: from -6 to 4, and 3 or more at the goal."""
    from gymfleet.integrations.rllib import configure

    spec = scene(12)
    spec["env"]["python"] = python_310
    with gymfleet.launch(write_job(tmp_path, **spec, replicas=2)) as fleet:
        with pytest.raises(gymfleet.UsageError, match="multiple of 12, not 5"):
            configure(ppo().env_runners(num_envs_per_env_runner=5), fleet)
        # The seed fixes which way the untrained network leans.
        config = ppo().env_runners(num_env_runners=2).debugging(seed=0)
        config.training(
            train_batch_size_per_learner=480, minibatch_size=120, num_epochs=8, lr=0.01, gamma=0.9
        )
        algorithm = configure(config, fleet).build_algo()
        try:
            first = latest = algorithm.train()["env_runners"]
            while goal and latest["episode_return_mean"] < goal and algorithm.iteration < 30:
                latest = algorithm.train()["env_runners"]
            workers = algorithm.env_runner_group.foreach_env_runner(
                lambda _: os.environ["GYMFLEET_WORKER"], local_env_runner=False
            )
            assert algorithm.env_runner.env is None
        finally:
            algorithm.stop()
    assert sorted(workers) == ["worker 0", "worker 1"]
    assert first["num_env_steps_sampled"] >= 480
    assert first["episode_return_mean"] < 2.25
    assert not goal or latest["episode_return_mean"] >= goal
