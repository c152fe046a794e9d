"""The real `lerobot`, with its reader, its tools and its trainer, on datasets that real runs have made."""

import json
import pickle
import shutil
import subprocess

import numpy as np
import pytest

import gymfleet
from tests.local.commands import Run
from tests.local.jobs.test_collect import ARM, POLICY, seeds_of
from tests.support.datasets import files_in, write
from tests.support.episodes import read_table
from tests.support.jobs import write_job
from tests.support.lerobot import (
    CAMERAS,
    assert_rows_as_in_a_plain_loop,
    lerobot_prefix,
    options,
    played,
    read_info,
)
from tests.support.paths import ROOT, SAMPLES
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.long]
# LeRobot encodes at CRF 30. Neighbouring steps differ by 25.
LOSS = 12


@pytest.fixture
def lerobot(network, tmp_path):
    """Runs the real package's Python."""
    with network.opened():
        prefix = lerobot_prefix()
    env = {"HOME": str(tmp_path), "HF_HUB_OFFLINE": "1", "LD_LIBRARY_PATH": str(prefix / "lib")}
    return lambda *arguments: subprocess.run([prefix / "bin/python", *arguments], env=env, check=True)


def with_frames_as_ours(rows):
    return [row | {key: np.moveaxis(row[key], 0, 2) for key in CAMERAS} for row in rows]


def test_it_reads_every_row_after_a_kill_and_after_the_resume(tmp_path, lerobot):
    job = write_job(
        tmp_path,
        env=ARM | {"kwargs": {"seconds": 0.1}},
        simulatorsPerReplica=2,
        collect={"episodes": 40, "policy": POLICY},
    )
    out = tmp_path / "out"

    def assert_reads(backend):
        count, saved = read_info(out)["total_episodes"], tmp_path / backend
        lerobot(SAMPLES / "lerobot_reader.py", out / "data", backend, saved)
        rows, mean_action = pickle.loads(saved.read_bytes())
        assert all(row["is_pad"] == [False, row["next.done"]] for row in rows)
        assert_rows_as_in_a_plain_loop(with_frames_as_ours(rows), seeds_of(range(count)))
        assert mean_action == pytest.approx(np.mean([row["action"] for row in rows], axis=0))
        return count

    run = Run(job, "--format", "lerobot", "--output", out, cwd=tmp_path)
    wait_for(lambda: (out / "episodes.csv").exists() and len(read_table(out)) >= 5, "five episodes")
    run.process.kill()
    run.finish()
    assert 5 <= assert_reads("pyav") < 40
    assert (
        Run(job, "--format", "lerobot", "--output", out, "--resume", "--json", cwd=tmp_path).finish().summary
    )
    assert assert_reads("torchcodec") == 40


@pytest.mark.timeout(1200)
def test_it_appends_re_encodes_merges_trims_and_trains(tmp_path, lerobot):
    # Two simulators take turns at the episodes, which finish out of order. Two runs make two commits.
    out, arguments = tmp_path / "out", {"format": "lerobot", "resume": True}
    env = ARM | {"kwargs": {"seconds": 0.05}}
    with gymfleet.launch(write_job(tmp_path, env=env, simulatorsPerReplica=2, envsPerSimulator=2)) as fleet:
        for episodes in (6, 12):
            fleet.collect(POLICY, episodes=episodes, output=out, **arguments)
        for name in ("appended", "re-encoded", "relabelled", "measured"):
            shutil.copytree(out, tmp_path / name)
        lerobot(SAMPLES / "lerobot_tools.py", tmp_path)
        for name in ("appended", "re-encoded", "relabelled", "measured"):
            before = files_in(tmp_path / name)
            with pytest.raises(gymfleet.UsageError, match="another program has changed"):
                fleet.collect(POLICY, episodes=14, output=tmp_path / name, **arguments)
            assert files_in(tmp_path / name) == before
    ours = seeds_of(range(12))
    merged = [*ours, *ours[:2], *ours]
    expected = {
        "appended": [*ours, *ours[:2]],
        "re-encoded": ours,
        "trimmed": ours[1::2],
        "merged": merged,
        "merged and trimmed": merged[1:],
    }
    found = pickle.loads((tmp_path / "rows").read_bytes())
    for name, seeds in expected.items():
        for backend in ("pyav", "torchcodec"):
            assert_rows_as_in_a_plain_loop(with_frames_as_ours(found[name, backend]), seeds, LOSS)
    assert read_info(tmp_path / "re-encoded")["features"][CAMERAS[0]]["info"]["video.codec"] == "av1"

    tiny = "dim_model=32 dim_feedforward=32 n_heads=2 n_encoder_layers=1 chunk_size=2 n_action_steps=2"
    settings = f"{tiny} type=act use_vae=false pretrained_backbone_weights=null device=cpu push_to_hub=false"
    lerobot(
        *("-m", "lerobot.scripts.lerobot_train", "--steps=4", "--batch_size=4", "--num_workers=0"),
        *("--dataset.repo_id=local/test", f"--dataset.root={out}/data", f"--output_dir={tmp_path}/trained"),
        *(f"--policy.{setting}" for setting in settings.split()),
    )
    progress = tmp_path / "trained/checkpoints/last/training_state/training_step.json"
    assert json.loads(progress.read_text())["step"] == 4


def test_a_dataset_of_format_2_takes_its_tools_once_it_has_been_resumed(tmp_path, lerobot):
    out = shutil.copytree(ROOT / "tests/stored/dataset-2-lerobot-cut-short", tmp_path / "out")
    write(out, [played(3)], **options("asked"))
    lerobot(SAMPLES / "lerobot_tools.py", tmp_path, "old")
    rows = pickle.loads((tmp_path / "rows").read_bytes())["mended", "pyav"]
    assert_rows_as_in_a_plain_loop(with_frames_as_ours(rows), [0, 2, 3] * 2, LOSS)
