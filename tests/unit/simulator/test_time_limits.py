import gymnasium
import pytest
from gymnasium.wrappers import MaxAndSkipObservation, RecordEpisodeStatistics

from gymfleet.wire.lease_messages import Reset
from tests.unit.simulator.in_process import envs_of, play

ACTION = [0.0]


def pendulum():
    return gymnasium.make("Pendulum-v1")


@pytest.mark.parametrize("steps", [1, 100, 200, 300])
@pytest.mark.parametrize("make", [pendulum, lambda: MaxAndSkipObservation(pendulum())])
def test_the_jobs_limit_replaces_a_factorys(make, steps):
    with envs_of(make, maxEpisodeSteps=steps) as (built, envs):
        episodes = [play(envs, Reset([0], [seed]), lambda _: ACTION) for seed in (0, 1)]
    assert [len(rows) for rows in episodes] == [steps, steps]
    assert episodes[1][-1][2:4] == [False, True]
    assert built.max_episode_steps == steps


def test_the_jobs_limit_replaces_that_of_an_ids_entry_point(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Inner-v0", pendulum)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    with envs_of(id=spec.id, maxEpisodeSteps=300) as (_, envs):
        assert len(play(envs, Reset([0], [0]), lambda _: ACTION)) == 300


def test_a_factorys_statistics_see_the_end_and_its_last_step_is_whole():
    def make():
        return MaxAndSkipObservation(RecordEpisodeStatistics(pendulum()))

    with envs_of(make, maxEpisodeSteps=300) as (_, envs):
        assert play(envs, Reset([0], [0]), lambda _: ACTION)[-1][-1]["episode"]["l"] == 4 * 300


def test_a_factorys_limit_stays_if_the_job_sets_none():
    with envs_of(pendulum) as (_, envs):
        assert len(play(envs, Reset([0], [0]), lambda _: ACTION)) == 200
