"""One episode does not touch another."""

from collections import Counter

import gymnasium
import numpy as np
import pytest

import gymfleet
from tests.local.supervised import fleet_without_ray
from tests.samples.sharing_envs import Marked, Ramp
from tests.support.episodes import NewForEachEpisode, assert_episodes_replay, assert_identical
from tests.support.jobs import write_job
from tests.support.waiting import wait_for


def sample(name, **more):
    return {"factory": f"sharing_envs:{name}", **more}


@pytest.mark.parametrize("observe", ["state", "both"])
def test_each_lease_gets_envs_that_were_never_reset_and_have_their_own_arguments(observe):
    env = sample("Playlist", kwargs={"scenes": [0, 1, 2, 3, 4, 5, 6]})
    with fleet_without_ray(1, env=env, envsPerSimulator=2, rendering={"observe": observe}) as fleet:
        for _ in range(2):
            envs = fleet.vector_env(2)
            assert [envs.reset()[1]["scene"].tolist() for _ in range(2)] == [[0, 0], [1, 1]]
            envs.close()


def test_a_wrappers_statistics_hold_nothing_of_the_trial():
    plain = gymnasium.wrappers.NormalizeReward(Marked())
    with fleet_without_ray(
        1, env=sample("Marked", wrappers=[{"factory": "gymnasium.wrappers:NormalizeReward"}])
    ) as fleet:
        ours = fleet.env()
        for env in (ours, plain):
            env.reset(seed=4)
        assert ours.step(np.zeros(1))[1] == plain.step(np.zeros(1))[1]


def test_the_trial_leaves_no_mark_in_the_process_either():
    with fleet_without_ray(1, env=sample("CountsInItsClass")) as fleet:
        assert fleet.env().reset()[1]["resets"] == 1


def test_an_env_does_not_get_the_physics_client_that_another_has_left_open():
    with fleet_without_ray(1, env=sample("FirstClient", tasks=[{"name": "a"}, {"name": "b"}])) as fleet:
        for _ in range(2):
            with fleet.env() as env:
                assert [env.reset(seed=seed)[1]["bodies"] for seed in range(3)] == [1, 1, 1]


def test_frames_and_attributes_of_neighbours_that_share_an_array_stay_apart(tmp_path, monkeypatch):
    (tmp_path / "canvas.py").write_text(
        "import numpy as np, sharing_envs\n"
        "class Canvas(sharing_envs.Marked):\n"
        "    canvas = np.zeros(2)\n"
        "    def render(self):\n"
        "        self.canvas[:] = self.mark\n"
        "        return self.canvas\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with fleet_without_ray(1, env={"factory": "canvas:Canvas"}, envsPerSimulator=3) as fleet:
        envs = fleet.vector_env(3)
        marks = envs.reset(seed=1)[0][:, 1]
        assert [frame[0] for frame in envs.render()] == marks.tolist()


@pytest.mark.slow
def test_pybullet_episodes_are_a_new_envs_in_a_sampler_and_a_used_ones_in_lock_step(tmp_path):
    def push():
        return gymnasium.make("panda_gym:PandaPush-v3")

    def policy(observations, context):
        reach = observations["achieved_goal"] - observations["observation"][:, :3] - [0, 0, 0.02]
        noise = np.array([rng.uniform(-0.5, 0.5, 3) for rng in context.rng])
        return np.clip(10 * reach + noise, -1, 1).astype(np.float32)

    tasks = [{"name": "push", "id": "panda_gym:PandaPush-v3"}, {"name": "ramp"}]
    with gymfleet.launch(write_job(tmp_path, env=sample("Ramp", tasks=tasks))) as fleet:
        with fleet.sampler(policy, task="push") as sampler:
            pushes = list(sampler.episodes(8))
        assert_episodes_replay(NewForEachEpisode(push), pushes)
        with fleet.sampler(task="ramp") as sampler:
            assert_episodes_replay(NewForEachEpisode(Ramp), list(sampler.episodes(4)))
        used, differs = push(), False
        with fleet.env(task="push") as ours:
            for episode in pushes[:3]:
                assert_identical(ours.reset(seed=episode.seed)[0], used.reset(seed=episode.seed)[0])
                for action in episode.actions:
                    assert_identical(last := ours.step(action)[0], used.step(action)[0])
                differs |= (last["observation"] != episode.observations["observation"][-1]).any()
        assert differs, "these episodes would not show a contact that is left over"


@pytest.mark.slow
def test_with_one_env_a_simulator_tasks_share_no_process_or_folder_and_are_rarely_rebuilt(tmp_path):
    tasks = [{"name": f"task {colour}", "kwargs": {"colour": colour}} for colour in range(4)]
    env = sample("OneContext", kwargs={"build_seconds": 0.1}, tasks=tasks)
    with (
        gymfleet.launch(write_job(tmp_path, env=env, simulatorsPerReplica=2)) as fleet,
        fleet.sampler() as sampler,
    ):
        episodes = list(sampler.episodes(200))
        fragments = list(sampler.fragments(100, total=600))
    assert [episode.index for episode in episodes] == list(range(200))
    for pieces in (episodes, fragments):
        for piece in pieces:
            assert {(i["colour"], i["open_now"], i["writers"]) for i in piece.infos} == {
                (piece.index % 4, 1, 1)
            }
        assert len({(piece.infos[0]["pid"], piece.infos[0]["builds"]) for piece in pieces}) < len(pieces) / 4
    assert len({fragment.task for fragment in fragments}) > 1


@pytest.mark.slow
def test_with_a_simulator_for_each_task_every_batch_has_all_tasks_and_none_is_rebuilt(tmp_path):
    tasks = [{"name": f"task {colour}", "kwargs": {"colour": colour}} for colour in range(2)]
    manifest = write_job(tmp_path, env=sample("OneContext", tasks=tasks), simulatorsPerReplica=2)
    with gymfleet.launch(manifest) as fleet, fleet.sampler() as sampler:
        wait_for(lambda: len({f.infos[0]["pid"] for f in sampler.fragments(3, total=6)}) == 2, "both runners")
        batches = [list(sampler.fragments(30, total=60)) for _ in range(10)]
        sampler.close()
        # With one simulator taken, the other has both tasks.
        with fleet.env() as taken, fleet.sampler() as second:
            taken.reset()
            wait_for(
                lambda: any(f.task == "task 1" for f in second.fragments(30, total=60)), "the second task"
            )
            wait_for(
                lambda: any(f.task == "task 0" for f in second.fragments(30, total=60)), "the first task"
            )
    for batch in batches:
        assert Counter(fragment.task for fragment in batch) == {"task 0": 10, "task 1": 10}
    assert len({(f.infos[0]["pid"], f.infos[0]["builds"]) for batch in batches for f in batch}) == 2


@pytest.mark.slow
def test_a_policy_with_reset_begins_each_episode_anew_and_sees_one_at_a_time(tmp_path):
    manifest = write_job(tmp_path, env=sample("Marked"), envsPerSimulator=4)
    with gymfleet.launch(manifest) as fleet, fleet.sampler("sharing_envs:chunked") as sampler:
        pieces = [*sampler.episodes(12), *sampler.fragments(2, total=24)]
        sampler.update("sharing_envs:chunked.__call__")
        pieces += sampler.episodes(5)
        # One that comes in the middle of an episode would lack its memory of it, so it waits for the next.
        begun = list(sampler.fragments(1, total=1, start=100))
        sampler.update("sharing_envs:chunked")
        pieces += (after := list(sampler.fragments(1, total=4)))
    assert [(f.index, f.policy_version) for f in begun + after] == [(100, 1)] * 3 + [(101, 2)] * 2
    assert len(pieces) > 12 + 12 + 5
    for piece in pieces:
        assert piece.actions[:, 0].tolist() == piece.observations[:-1, 1].tolist()
