"""What `configure` makes of a config. Longer training is in ../integrations/test_trainers.py."""

import contextlib

import pytest

from gymfleet.errors import FleetTimeout, UsageError
from tests.support.waiting import wait_for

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


@pytest.mark.long
def test_evaluation_gets_a_runner_and_a_fleet_too_small_for_all_times_out(fleet, config):
    from gymfleet.integrations.rllib import configure

    evaluation = configure(
        config.env_runners(num_env_runners=1).evaluation(evaluation_interval=1), fleet
    ).get_evaluation_config_object()
    assert (evaluation.num_env_runners, evaluation.custom_resources_per_env_runner) == (
        1,
        {fleet.resource: 1},
    )
    with pytest.raises(FleetTimeout, match=r"room for 3 EnvRunners.* hold 2; raise replicas"):
        configure(config.env_runners(num_env_runners=2), fleet, wait_timeout=0.2)


def test_ppo_trains_with_its_runners_on_the_workers(fleet, config):
    from gymfleet.integrations.rllib import configure

    config.env_runners(num_env_runners=1).training(train_batch_size_per_learner=256, num_epochs=1)
    algorithm = configure(config, fleet).build_algo()
    try:
        before = algorithm.get_module().get_state()
        result = algorithm.train()
        after = algorithm.get_module().get_state()
        [workers] = algorithm.env_runner_group.foreach_env_runner(
            lambda runner: runner.env.unwrapped.call("worker"), local_env_runner=False
        )
    finally:
        algorithm.stop()
    assert result["env_runners"]["num_env_steps_sampled_lifetime"] >= 256
    assert any((before[name] != after[name]).any() for name in before)
    assert set(workers) in ({"worker 0"}, {"worker 1"})


def test_simulators_that_others_hold_are_warned_of(fleet, config):
    from gymfleet.integrations.rllib import configure

    with contextlib.closing(fleet.vector_env(4)):
        wait_for(lambda: not fleet.provider.workers.free_simulators(), "Ray to count them as taken")
        with pytest.warns(UserWarning, match="needs 2 simulators of job, and 0 are free"):
            configure(config, fleet)


def test_arguments_of_the_wrong_kind_are_named(fleet, config):
    from gymfleet.integrations.rllib import configure

    for arguments, name in [
        ((type(config), fleet), "config"),
        ((fleet, config), "config"),
        ((config, "job"), "fleet"),
    ]:
        with pytest.raises(TypeError, match=f"^{name} must be"):
            configure(*arguments)
