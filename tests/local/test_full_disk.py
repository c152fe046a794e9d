import subprocess

import numpy as np
import pytest
from gymnasium import spaces

from gymfleet import FleetError
from gymfleet.collect.dataset import require_free
from tests.support.datasets import episode, write
from tests.support.episodes import open_dataset, read_table
from tests.support.machine import cannot_run


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", tmp_path], capture_output=True
    ).returncode:
        cannot_run("mounting a small disk needs root")
    yield tmp_path
    subprocess.run(["umount", tmp_path], check=True)


def test_a_disk_that_fills_ends_the_run_with_a_whole_dataset(small_disk):
    space = spaces.Box(0, 255, (128, 128, 3), np.uint8)
    with pytest.raises(FleetError, match="No space left on device"):
        write(small_disk, (episode(index, space, [{}] * 11) for index in range(100)), space)
    lengths = [len(each) for each in open_dataset(small_disk)]
    assert lengths == [10] * len(read_table(small_disk))
    assert lengths


def test_a_read_only_disk_is_called_that(small_disk):
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    with pytest.raises(FleetError, match="Read-only file system"):
        require_free(small_disk / "out")
