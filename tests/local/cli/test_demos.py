"""The README's example of LeRobot demonstrations, with one episode for each task."""

import pytest

from tests.local.commands import Run
from tests.support.lerobot import read_rows
from tests.support.paths import EXAMPLES

pytestmark = pytest.mark.slow


@pytest.mark.usefixtures("xvfb")
def test_each_task_has_an_episode_that_succeeded_with_two_cameras(tmp_path):
    result = Run(EXAMPLES / "lerobot-demos.yaml", "--episodes=2", "--output=demos", cwd=tmp_path).finish()
    assert result.status == 0, result.stderr
    ends = [row for row in read_rows(tmp_path / "demos") if row["next.done"]]
    assert sorted((row["task"], row["next.success"]) for row in ends) == [
        ("Open the drawer", True),
        ("Push the puck to the goal", True),
    ]
    for camera in ("topview", "gripperPOV"):
        assert ends[0][f"observation.images.{camera}"].shape == (128, 128, 3)
