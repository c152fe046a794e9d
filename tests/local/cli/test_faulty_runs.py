"""Whole runs that meet faults: what reaches the dataset, the summary and the reports, and what replays."""

import contextlib
import random
import signal
import subprocess

import psutil
import pytest
import yaml

import gymfleet
from gymfleet import Fault, episode_seed
from gymfleet.runs.datasets.stored import StoredDataset
from gymfleet.storage.disk import Disk
from tests.local.commands import Run, descendants
from tests.samples.unruly_envs import BAD_STEP, Unruly
from tests.support.episodes import (
    assert_dataset_walks_home,
    assert_episodes_replay,
    assert_same_datasets,
    open_dataset,
    read_table,
)
from tests.support.jobs import example, job_body, source_config_map, unruly, write_job, write_slow_walk
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
# By episode: when it misbehaves, how, and the kind of fault.
BAD = {
    1: ("step", "segfault", "crash"),
    4: ("reset", "exception", "exception"),
    5: ("step", "hang_in_c", "hang"),
    9: ("step", "nan", "invalid"),
}


def plan_for(episodes):
    return {f"{when} {episode_seed(0, index)}": how for index, (when, how, _) in episodes.items()}


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """A finished run whose env comes only from a ConfigMap in its manifest."""
    folder = tmp_path_factory.mktemp("faulty")
    job = job_body(
        env=unruly(plan_for(BAD | {12: ("step", "out_of_space", None), 15: ("step", "out_of_space", None)})),
        source={"configMap": "samples"},
        simulatorsPerReplica=2,
        envsPerSimulator=2,
        health={"stepTimeoutSeconds": 1, "maxFailedEpisodes": 4},
        collect={"episodes": 20},
    )
    (folder / "job.yaml").write_text(yaml.safe_dump_all([source_config_map(), job]))
    return folder, Run("job.yaml", "--output=out", "--json", cwd=folder).finish()


def report_of(folder, index):
    attempts = list(StoredDataset.at(Disk(folder / "out")).entries())
    return folder / f"out/faults/{attempts[index].score.fault_report}.json"


def test_episodes_that_always_fault_are_left_out_and_the_others_are_whole(faulty):
    folder, result = faulty
    summary, dataset, table = result.summary, open_dataset(folder / "out"), read_table(folder / "out")
    assert summary["faults"] == {kind: 3 for _, _, kind in BAD.values()}
    assert (summary["episodes"], summary["failed_episodes"]) == (16, 4)
    assert summary["retries"] == sum(int(line["retries"]) for line in table) >= 8
    assert len(list(folder.glob("out/faults/*.json"))) == 12
    for index, line in enumerate(table):
        when, _, kind = BAD.get(index, (None, None, ""))
        assert (line["fault"], int(line["length"])) == (
            kind,
            {"reset": 0, "step": BAD_STEP - 1, None: 6}[when],
        )
        if when:
            assert (line["episode"], Fault.read(report_of(folder, index)).seed) == ("", int(line["seed"]))
    assert [
        (it["id"], it["seed"]) for it in dataset.storage.get_episode_metadata(range(len(dataset)))
    ] == list(enumerate(episode_seed(0, index) for index in range(20) if index not in BAD))
    assert (summary["steps"], dataset.total_steps) == (96, 96)
    assert summary["mean_return"] == pytest.approx(sum(episode.rewards.sum() for episode in dataset) / 16)
    assert "leaves out attempts 1, 4, 5, 9;" in summary["warnings"][0]


def test_values_outside_the_space_bring_one_warning_and_stay(faulty):
    folder, result = faulty
    _, warning = result.summary["warnings"]
    assert "observation['position'][1] is 250.0, above its bound 100.0" in warning
    assert result.stderr.count(warning) == 1
    assert open_dataset(folder / "out")[12 - len(BAD)].observations["position"][BAD_STEP, 1] == 250


@pytest.mark.parametrize(
    ("index", "status", "expected"),
    [
        (1, -signal.SIGSEGV, "in segfault"),
        (4, 1, "It failed again: exception: reset() raised ConnectionError"),
        (9, 1, "It failed again: invalid: after step(), observation['position'][1] is nan"),
    ],
)
def test_a_report_replays_from_any_folder(faulty, index, status, expected):
    result = Run(report_of(faulty[0], index), command="replay", cwd="/").finish()
    assert result.status == status
    assert expected in result.stdout + result.stderr


def test_a_replayed_hang_shows_its_stack_and_stays_for_a_debugger(faulty):
    run = Run(report_of(faulty[0], 5), command="replay", cwd="/")
    try:
        wait_for(lambda: "in hang_in_c" in run.stderr_so_far, "the stack")
        [env] = descendants("gymfleet.simulator.rerun")
        assert f"as process {env.pid}" in run.stderr_so_far
        assert run.process.poll() is None
    finally:
        run.process.kill()
        run.finish()


def test_pdb_stops_where_the_env_raised(faulty):
    run = Run(report_of(faulty[0], 4), "--pdb", command="replay", cwd="/", stdin=subprocess.PIPE)
    run.process.stdin.write(b"p 'seed is %d' % env.seed\n")
    run.process.stdin.close()
    assert f"seed is {episode_seed(0, 4)}" in run.finish().stderr


def test_quitting_pdb_before_a_crash_is_not_taken_for_a_cure(faulty):
    run = Run(report_of(faulty[0], 1), "--pdb", command="replay", cwd="/", stdin=subprocess.DEVNULL)
    result = run.finish()
    assert "Now step 3" in result.stderr
    assert (result.status, result.stdout) == (130, "")


def test_a_replay_with_mended_code_passes(faulty, tmp_path):
    write_job(tmp_path)
    code = tmp_path / "unruly_envs.py"
    code.write_text(code.read_text().replace("ctypes.string_at(0)", "pass"))
    result = Run(report_of(faulty[0], 1), f"--source={tmp_path}", command="replay", cwd="/").finish()
    assert (result.status, result.stdout[:26]) == (0, "It did not fail this time.")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{}", "is not a fault report"),
        (Fault(kind="lost", message="").model_dump_json(), "is of a lost worker"),
        (Fault(kind="lost", message="", format=2).model_dump_json(), "needs a newer gymfleet"),
        (
            Fault(kind="crash", message="", recipe={}, seed=1, steps=10**6).model_dump_json(),
            "more actions than a report holds",
        ),
    ],
    ids=["other file", "lost", "newer", "too long"],
)
def test_what_cannot_be_replayed_says_why(tmp_path, text, expected):
    (tmp_path / "report").write_text(text)
    result = Run("report", command="replay", cwd=tmp_path).finish()
    assert result.status == 2
    assert expected in result.last_line


@pytest.mark.long
def test_a_sampler_recycles_flags_and_stops_past_the_limit_and_when_nothing_starts(tmp_path):
    env = unruly(plan_for({7: ("step", "exception", None), 8: ("step", "nan", None)}))
    manifest = write_job(tmp_path, env=env, health={"recycle": {"afterEpisodes": 3}})
    with gymfleet.launch(manifest) as fleet, fleet.sampler() as sampler:
        episodes = []
        with pytest.raises(gymfleet.EnvError, match=r"maxFailedEpisodes.*is nan \(episode 8, seed"):
            episodes.extend(sampler.episodes(10))
        *whole, flagged = episodes
        assert_episodes_replay(Unruly(), whole)
        assert [episode.infos[0]["resets"] for episode in whole] == [1, 2, 3, 1, 2, 3, 1]
        assert len({episode.infos[0]["pid"] for episode in whole}) == 3
        assert (flagged.index, flagged.fault.kind, flagged.retries, flagged.truncated) == (
            7,
            "exception",
            2,
            True,
        )
        assert flagged.fault in sampler.faults
        assert sampler.fault_counts == {"exception": 3, "invalid": 3}

        (tmp_path / "unruly_envs.py").write_text("raise OSError('the licence has expired')")
        with pytest.raises(gymfleet.EnvError, match=r"no simulator stays alive: .*the licence has expired"):
            list(sampler.episodes(100))


def test_a_killed_simulator_runner_and_worker_change_no_episode(tmp_path):
    job, hurry = write_slow_walk(tmp_path, 300)
    run = Run(job, "--output=out", "--json", cwd=tmp_path)

    def written():
        assert run.process.poll() is None, run.stderr_so_far
        return len(read_table(tmp_path / "out")) if (tmp_path / "out/episodes.csv").exists() else 0

    def await_more():
        before = written()
        # More than can have been on their way when the last victim died.
        wait_for(lambda: written() > before + 8, "more episodes")

    for victim in ("gymfleet.simulator", "ray::Runner", "gymfleet.agent"):
        await_more()
        [process] = descendants(victim)
        process.kill()
    hurry()
    summary = run.finish().summary
    assert (summary["faults"].keys(), summary["failed_episodes"]) == ({"crash", "lost"}, 0)
    assert summary["retries"] > 0
    assert_dataset_walks_home(tmp_path / "out", 300)


@pytest.mark.long
def test_500_episodes_amid_random_kills_equal_those_of_an_undisturbed_run(tmp_path):
    env = example("panda-reach.yaml")["spec"]["env"] | {"kwargs": {"max_episode_steps": 6}}
    collect = {"episodes": 500, "policy": "sample_policies:random_above_the_table"}
    args = (write_job(tmp_path, env=env, collect=collect), "--json")
    run = Run(*args, "--replicas=2", "--output=disturbed", cwd=tmp_path, env={"PACE": "0.005"})
    table, chance = tmp_path / "disturbed/episodes.csv", random.Random(0)

    def runners():
        return descendants("ray::Runner")

    def written():
        return len(table.read_text().splitlines()) if table.exists() else 0

    def kill_one(victim):
        for process in chance.sample(candidates := descendants(victim), min(1, len(candidates))):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    # However fast the machine, these two come while both workers are in episodes.
    wait_for(lambda: written() and len(runners()) == 2, "both workers to be at work")
    kill_one("gymfleet.simulator")
    wait_for(lambda: list(tmp_path.glob("disturbed/faults/*.json")), "the crash to be reported")
    for agent in descendants("gymfleet.agent"):
        agent.kill()
    for _ in range(6):
        before = written()
        wait_for(lambda: written() > before or run.process.poll() is not None, "more episodes")  # noqa: B023
        kill_one(chance.choice(["gymfleet.simulator"] * 3 + ["gymfleet.agent"]))
    summary = run.finish().summary
    assert summary["faults"].keys() == {"crash", "lost"}
    assert (summary["episodes"], summary["failed_episodes"]) == (500, 0)
    assert summary["retries"] > 0

    calm = Run(*args, "--replicas=1", "--output=calm", cwd=tmp_path).finish().summary
    assert calm["faults"] == {}
    assert_same_datasets(tmp_path / "disturbed", tmp_path / "calm")
