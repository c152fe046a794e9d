import subprocess

import numpy as np
import pytest
from gymnasium import spaces

from gymfleet import FleetError
from gymfleet.storage.disk import RESERVE_BYTES
from tests.support.datasets import episode, folder_at, write
from tests.support.episodes import open_dataset, read_table
from tests.support.machine import cannot_run


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", tmp_path], capture_output=True
    ).returncode:
        cannot_run("mounting a small disk needs root")
    yield tmp_path
    subprocess.run(["umount", tmp_path], check=True)


@pytest.mark.parametrize("reserve", [RESERVE_BYTES, -(2**40)], ids=["seen coming", "as under a quota"])
def test_a_disk_that_fills_leaves_a_whole_dataset_that_resumes(small_disk, monkeypatch, reserve):
    monkeypatch.setattr("gymfleet.storage.disk.RESERVE_BYTES", reserve)
    space = spaces.Box(0, 255, (128, 128, 3), np.uint8)
    with pytest.raises(FleetError, match="No space left on device"):
        write(small_disk, (episode(index, space, [{}] * 11) for index in range(30)), space)
    lengths = [len(each) for each in open_dataset(small_disk)]
    assert lengths == [10] * len(read_table(small_disk))
    assert len(lengths) >= 8

    subprocess.run(["mount", "-o", "remount,size=64m", small_disk], check=True)
    rest = (episode(index, space, [{}] * 11) for index in range(len(lengths), 30))
    write(small_disk, rest, space, resume="asked")
    assert [len(each) for each in open_dataset(small_disk)] == [10] * 30


def test_a_read_only_disk_is_called_that(small_disk):
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    with pytest.raises(FleetError, match="Read-only file system"):
        folder_at(small_disk / "out")
