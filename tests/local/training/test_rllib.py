"""What `configure` makes of a config. Training with one is in ../test_trainers.py."""

import pytest

from gymfleet.errors import UsageError

pytestmark = pytest.mark.slow


@pytest.fixture
def config():
    from ray.rllib.algorithms.ppo import PPOConfig

    return PPOConfig()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda c: c.api_stack(enable_env_runner_and_connector_v2=False), "current API stack"),
        (lambda c: c.multi_agent(policies={"one", "other"}), "one agent each"),
        (lambda c: c.env_runners(num_envs_per_env_runner=3), "envs of one worker, which are 2; lower it"),
    ],
)
def test_what_a_fleet_cannot_do_is_refused(fleet, config, change, words):
    from gymfleet.integrations.rllib import configure

    with pytest.raises(UsageError, match=words):
        configure(change(config), fleet)


def test_evaluation_gets_a_runner_and_a_fleet_too_small_for_all_is_told(fleet, config):
    from gymfleet.integrations.rllib import configure

    config.env_runners(num_env_runners=2).evaluation(evaluation_interval=1)
    with pytest.warns(UserWarning, match="room for 3 EnvRunners.* hold 2; raise replicas"):
        evaluation = configure(config, fleet).get_evaluation_config_object()
    assert (evaluation.num_env_runners, evaluation.custom_resources_per_env_runner) == (
        1,
        {fleet.resource: 1},
    )
