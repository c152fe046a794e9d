"""`fleet.collect`, with which most of what a `collect` does can be tested on one fleet."""

import threading

import numpy as np
import psutil
import pytest
from gymnasium.wrappers import TimeLimit

import gymfleet
from gymfleet.runs.datasets.dataset import Dataset
from gymfleet.runs.evaluate.stored import read_run
from gymfleet.storage.disk import Disk
from tests.local.commands import Run, descendants
from tests.samples.camera_envs import Arm, Noise
from tests.support.episodes import assert_dataset_replays, open_dataset, read_table
from tests.support.frames import decoded
from tests.support.jobs import write_job
from tests.support.lerobot import assert_rows_as_in_a_plain_loop, read_info, read_rows
from tests.support.paths import EXAMPLES

pytestmark = pytest.mark.slow
POLICY, ARM = "camera_envs:follow", {"factory": "camera_envs:Arm", "instruction": {"info": "words"}}
SLOW_SEED, OTHERS = gymfleet.episode_seed(0, 40), 70


def seeds_of(attempts):
    return [gymfleet.episode_seed(0, attempt) for attempt in attempts]


@pytest.fixture
def through_the_driver(monkeypatch):
    """The sizes of the files that the driver copies."""
    sizes, store_file = [], Dataset.store_file
    monkeypatch.setattr(Dataset, "store_file", lambda *a: (sizes.append(a[2]), store_file(*a)))
    return sizes


class TestOnOneFleet:
    @pytest.fixture(scope="class")
    @classmethod
    def gate(cls, tmp_path_factory):
        return tmp_path_factory.mktemp("gate")

    @pytest.fixture(scope="class")
    @classmethod
    def fleet(cls, tmp_path_factory, gate):
        """Episode 40 ends only once 70 others have. A test that needs fewer is not slowed."""
        kwargs = {"gate": str(gate), "slow_seed": SLOW_SEED, "others": OTHERS}
        env = ARM | {"kwargs": kwargs, "tasks": [{"name": "near"}, {"name": "far", "kwargs": {"reach": 0.3}}]}
        # A stored job cannot have both `shared` and `collect`, and must still be read for a resume.
        spec = {"simulatorsPerReplica": 2, "rendering": {"width": 48}, "shared": {}}
        job = write_job(tmp_path_factory.mktemp("job"), env=env, **spec)
        with gymfleet.launch(job) as fleet:
            yield fleet

    @pytest.mark.timeout(120)
    def test_a_long_episode_holds_up_no_other_and_workers_write_for_themselves(
        self, fleet, gate, tmp_path, through_the_driver
    ):
        for marker in gate.iterdir():
            marker.unlink()
        summary = fleet.collect(POLICY, episodes=OTHERS + 1, output=tmp_path)
        dataset = open_dataset(tmp_path)
        assert (summary["episodes"], len(dataset[40]) > 8) == (OTHERS + 1, True)
        assert [it["seed"] for it in dataset.storage.get_episode_metadata(range(71))] == seeds_of(range(71))
        assert [e.observations["joints"][0, 0] for e in dataset] == [
            Arm().reset(seed=s)[0]["joints"][0] for s in seeds_of(range(71))
        ]
        assert len(through_the_driver) < len(list(tmp_path.glob("data/parts/*")))

    @pytest.mark.timeout(120)
    def test_nor_does_it_in_a_sampler_whose_memory_is_full(self, fleet, gate, monkeypatch):
        monkeypatch.setattr("gymfleet.sampling.schedule.MAX_BUFFERED_BYTES", 1)
        for marker in gate.iterdir():
            marker.unlink()
        with fleet.sampler(POLICY) as sampler:
            episodes = list(sampler.episodes(OTHERS + 1))
        assert [e.seed for e in episodes] == seeds_of(range(71))
        assert [e.observations["joints"][0, 0] for e in episodes] == [
            Arm().reset(seed=e.seed)[0]["joints"][0] for e in episodes
        ]

    def test_only_successes_are_kept_evenly_as_lerobot_and_a_resume_adds_more(self, fleet, tmp_path):
        arguments = {"output": tmp_path, "format": "lerobot", "keep": "successes", "videos": 2}
        with pytest.raises(
            gymfleet.FleetError, match=r"of 6 episodes succeeded in \d attempts.*max_attempts"
        ):
            fleet.collect(POLICY, episodes=6, max_attempts=6, **arguments)
        with pytest.raises(gymfleet.UsageError, match="pass resume=True"):
            fleet.collect(POLICY, episodes=6, **arguments)
        summary = fleet.collect(POLICY, episodes=6, resume=True, **arguments)
        draws = [Arm().reset(seed=seed)[0]["joints"][0] for seed in seeds_of(range(40))]
        firsts = [
            [a for a in range(task, 40, 2) if draws[a] < reach][:3] for task, reach in enumerate((0.5, 0.3))
        ]
        expected = sorted(firsts[0] + firsts[1])
        assert [int(line["attempt"]) for line in read_table(tmp_path)] == expected
        assert_rows_as_in_a_plain_loop(read_rows(tmp_path), seeds_of(expected))
        assert read_info(tmp_path)["fps"] == 1 / Arm.dt != Arm.metadata["render_fps"]
        attempts = sum(own[-1] // 2 + 1 for own in firsts)
        assert (summary["episodes"], summary["attempts"], summary["success_rate"]) == (
            6,
            attempts,
            6 / attempts,
        )
        assert [len(scores) for scores in read_run(Disk(tmp_path)).scores.values()] == [attempts]
        assert (
            len(decoded((tmp_path / "videos/episode-0001.mp4").read_bytes())[0])
            == int(read_table(tmp_path)[1]["length"]) + 1
        )

    def test_another_callable_does_not_resume(self, fleet, tmp_path):
        def constant(value):
            return lambda observations: np.full((len(observations["joints"]), 2), value, np.float32)

        fleet.collect(constant(0), episodes=1, output=tmp_path)
        with pytest.raises(gymfleet.UsageError, match=r"made with spec\.collect\.policyKwargs"):
            fleet.collect(constant(1), episodes=2, output=tmp_path, resume=True)
        assert fleet.collect(constant(0), episodes=2, output=tmp_path, resume=True)["episodes"] == 2


@pytest.mark.parametrize("steps", [300, pytest.param(5000, marks=pytest.mark.long)])
def test_a_large_episode_goes_through_the_driver_in_pieces_and_fills_no_process(
    tmp_path, monkeypatch, through_the_driver, steps
):
    # As with a volume that only the driver has.
    monkeypatch.setattr("gymfleet.runs.folder.Folder.for_workers", (Disk(tmp_path / "elsewhere"), "token"))
    env, first, peak, done = (
        {"factory": "camera_envs:Noise", "maxEpisodeSteps": steps},
        {},
        {},
        threading.Event(),
    )

    def watch():
        while not done.wait(0.05):
            for process in (psutil.Process(), *descendants()):
                try:
                    peak[process] = max(peak.get(process, 0), process.memory_info().rss)
                except psutil.NoSuchProcess:
                    continue
                first.setdefault(process, peak[process])

    with gymfleet.launch(write_job(tmp_path, env=env)) as fleet:
        (watcher := threading.Thread(target=watch)).start()
        try:
            fleet.collect(episodes=1, output=tmp_path / "out")
        finally:
            done.set()
            watcher.join()
    assert max(peak[process] - first[process] for process in peak) < 300 * 2**20
    assert through_the_driver[0] > steps * 224 * 224 * 3
    assert not (tmp_path / "elsewhere").exists()
    assert_dataset_replays(TimeLimit(Noise(), steps), tmp_path / "out", 1)


@pytest.mark.long
@pytest.mark.usefixtures("xvfb")
def test_the_example_gives_demonstrations_of_both_tasks_with_two_cameras(tmp_path):
    summary = Run(EXAMPLES / "lerobot-demos.yaml", "--output", "out", "--json", cwd=tmp_path).finish().summary
    last = [row for row in read_rows(tmp_path / "out") if row["next.done"]]
    assert (
        sorted(row["task"] for row in last if row["next.success"])
        == ["Open the drawer"] * 6 + ["Push the puck to the goal"] * 6
    )
    assert {last[0][f"observation.images.{name}"].shape for name in ("topview", "gripperPOV")} == {
        (128, 128, 3)
    }
    assert (read_info(tmp_path / "out")["fps"], summary["warnings"]) == (80, [])
