"""RLlib on simulators that call in, through a real gateway."""

import contextlib
import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gymfleet
from gymfleet.external import PolicyClient
from tests.support.jobs import write_job
from tests.support.paths import EXAMPLES
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
# An observation's `at` is [episode, step].
SPACES = {
    "observationSpace": {"dict": {"at": {"box": {"shape": [2], "low": 0, "high": 99}}}},
    "actionSpace": {"box": {"shape": [1], "low": 0, "high": 10}},
}
LOGGED = 7.5


def flattening(config, *then):
    """`then` are the classes of further connectors."""
    from ray.rllib.connectors.env_to_module import FlattenObservations

    config.env_runners(env_to_module_connector=lambda *_: [kind() for kind in (FlattenObservations, *then)])
    return config.rl_module(model_config={"fcnet_hiddens": [8]})


class TestWithAGateway:
    @pytest.fixture(scope="class")
    @staticmethod
    def fleet(tmp_path_factory):
        env = {"type": "external", "external": SPACES}
        with gymfleet.launch(write_job(tmp_path_factory.mktemp("rllib"), env=env)) as fleet:
            yield fleet

    @pytest.fixture
    def client(self, fleet):
        with PolicyClient(fleet.external.url, token=fleet.external.token) as client:
            yield client

    @staticmethod
    @contextlib.contextmanager
    def built(config, fleet, *connectors):
        """Gives the algorithm, and a list of the episodes that its runner has handed to it."""
        from gymfleet.integrations.rllib import configure

        handed = []
        config.callbacks(on_sample_end=lambda samples, **_: handed.extend(piece[:] for piece in samples))
        algorithm = configure(flattening(config, *connectors), fleet).build_algo()
        try:
            yield algorithm, handed
        finally:
            algorithm.stop()

    @staticmethod
    def play(client, number, steps, info=None):
        """`steps` has a `g` for each action to get, and an `l` for each to log. Returns the actions."""
        key, beside, actions = client.start_episode(), client.start_episode(training_enabled=False), []
        for step, kind in enumerate(steps):
            client.get_action(beside, {"at": [99, step]})
            if kind == "g":
                actions.append(client.get_action(key, {"at": [number, step]})[0])
            else:
                client.log_action(key, {"at": [number, step]}, [LOGGED])
                actions.append(LOGGED)
            client.log_returns(key, step, info)
        client.end_episode(key, {"at": [number, len(steps)]})
        client.get_action(beside, {"at": [99, 99]})
        client.end_episode(beside, {"at": [99, 99]})
        return actions

    @staticmethod
    def assert_chosen_by(module, pieces):
        import torch

        for piece in pieces:
            outputs = module.forward_exploration({"obs": torch.tensor(piece.get_observations()[:-1])})
            chances = module.get_exploration_action_dist_cls().from_logits(outputs["action_dist_inputs"])
            expected = chances.logp(torch.tensor(piece.get_actions()))
            np.testing.assert_allclose(piece.get_extra_model_outputs("action_logp"), expected, atol=1e-4)

    def test_ppo_gets_only_what_it_chose_and_its_new_weights_answer(self, fleet, client):
        from ray.rllib.algorithms.ppo import PPOConfig

        with fleet.sampler("random"):
            self.play(client, 9, "ggg")  # left over from another policy
        config = PPOConfig().training(
            train_batch_size_per_learner=12, minibatch_size=4, num_epochs=2, lr=0.05
        )
        with self.built(config, fleet) as (algorithm, handed):
            first = copy.deepcopy(algorithm.get_module())
            forged = {"policy_extras": {"author": algorithm.env_runner._author}}
            with ThreadPoolExecutor(4) as pool:
                plays = ["gggg", "gglggg", "lll", "gggl"]
                given = list(pool.map(lambda n: self.play(client, n, plays[n], forged), range(4)))
            with pytest.warns(UserWarning, match=r"steps of log_action.* are left out"):
                sampled = algorithm.train()["env_runners"]
            runs = sorted((*p.get_observations(0).tolist(), len(p), p.is_terminated) for p in handed)
            assert runs == [(0, 0, 4, True), (1, 0, 2, False), (1, 3, 3, True), (3, 0, 3, False)]
            for piece in handed:
                number, start = piece.get_observations(0).astype(int)
                carried_out = np.clip(5 + 5 * piece.get_actions().ravel(), 0, 10)
                np.testing.assert_allclose(carried_out, given[number][start : start + len(piece)], atol=1e-5)
                assert piece.get_rewards().tolist() == list(range(start, start + len(piece)))
            self.assert_chosen_by(first, handed)
            assert (sampled["episode_return_mean"], sampled["num_env_steps_sampled"]) == (6, 12)

            handed.clear()
            second = copy.deepcopy(algorithm.get_module())
            self.play(client, 4, "g" * 12)
            algorithm.train()
            self.assert_chosen_by(second, handed)
            with pytest.raises(AssertionError):
                self.assert_chosen_by(first, handed)

            # A learner that has fallen behind takes the newest episodes.
            handed.clear()
            for number in range(4):
                self.play(client, number, "g" * 6)
            wait_for(lambda: algorithm.env_runner.env.unwrapped.arrived == 4, "the episodes to arrive")
            assert algorithm.train()["env_runners"]["num_env_steps_dropped"] == 12
            assert [piece.get_observations(0)[0] for piece in handed] == [2, 3]

            # APPO and IMPALA take a sample for one fragment, and would make their batches too large.
            self.play(client, 5, "g" * 6)
            fragments = [piece for _ in range(2) for piece in algorithm.env_runner.sample(num_timesteps=3)]
            assert [(len(piece), piece.is_done) for piece in fragments] == [(3, False), (3, True)]
            self.assert_chosen_by(algorithm.get_module(), fragments)

    def test_sac_learns_from_logged_actions_too(self, fleet, client):
        from ray.rllib.algorithms.sac import SACConfig

        config = SACConfig().training(
            train_batch_size_per_learner=4, num_steps_sampled_before_learning_starts=4
        )
        config.reporting(min_sample_timesteps_per_iteration=8, min_time_s_per_iteration=0)
        with self.built(config, fleet) as (algorithm, handed):
            given = self.play(client, 0, "llll") + self.play(client, 1, "glgl")
            result = algorithm.train()
            assert algorithm.local_replay_buffer.get_num_episodes() == 2
        assert result["learners"]["default_policy"]["num_module_steps_trained"] == 4 * 5
        seen = np.concatenate([piece.get_observations()[:-1] for piece in handed])
        assert seen.tolist() == [[number, step] for number in (0, 1) for step in range(4)]
        np.testing.assert_allclose([5 + 5 * piece.get_actions(0)[0] for piece in handed], given, atol=1e-5)
        assert [piece.is_terminated for piece in handed] == [False, False, False, True] * 2

    def test_the_gateway_has_the_last_weights_and_statistics_whatever_else_asks(self, fleet, client):
        import torch
        from ray.rllib.algorithms.sac import SACConfig
        from ray.rllib.connectors.env_to_module import MeanStdFilter

        config = SACConfig().training(
            train_batch_size_per_learner=4, num_steps_sampled_before_learning_starts=4, actor_lr=0.005
        )
        config.reporting(min_sample_timesteps_per_iteration=8, min_time_s_per_iteration=0)
        config.env_runners(explore=False).debugging(seed=0)
        with self.built(config, fleet, MeanStdFilter) as (algorithm, _):
            self.play(client, 0, "llll")
            self.play(client, 1, "glgl")
            algorithm.train()
            key = client.start_episode(training_enabled=False)
            actions = [client.get_action(key, {"at": at})[0] for at in ([1, 1], [99, 99], [1, 1])]
            trained = np.float32([[number, step] for number in (0, 1) for step in range(5)])
            seen = torch.tensor((1 - trained.mean(axis=0)) / trained.std(axis=0, ddof=1))
            mean = algorithm.get_module().forward_inference({"obs": seen[None]})["action_dist_inputs"][0, 0]
        assert actions[0] == actions[2] == pytest.approx(5 + 5 * mean.item(), abs=1e-4)

    def test_what_needs_more_than_one_observation_or_its_own_episodes_is_refused(self, fleet):
        from ray.rllib.algorithms.ppo import PPOConfig

        from gymfleet.integrations.rllib import configure

        for config, words in [
            (PPOConfig().evaluation(evaluation_interval=1), "leave out evaluation"),
            (PPOConfig().multi_agent(policies={"one", "other"}), "one agent each"),
            (flattening(PPOConfig()).rl_module(model_config={"use_lstm": True}), "a recurrent module cannot"),
        ]:
            with pytest.raises(gymfleet.UsageError, match=words):
                configure(config, fleet).build_algo()


@pytest.mark.parametrize("goal", [None, pytest.param(100, marks=pytest.mark.long)])
def test_the_example_trains_on_cartpole_from_four_clients(tmp_path, leftovers, goal):
    """Without a goal, for one iteration."""
    command = [sys.executable, "-u", EXAMPLES / "train_external_rllib.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=tmp_path) as example:
        returns = (float(line.split()[-1]) for line in example.stdout if "mean return" in line)
        assert 10 < next(returns) < 40
        if goal:
            assert list(returns)[-1] >= goal
            assert example.wait() == 0
        else:
            example.terminate()
