"""Several agents in pods, each policy with a pod of its own."""

import json
import shutil
from pathlib import Path

import pettingzoo
import pytest
import yaml

from tests.samples.match_policies import leftmost, plain_game, tower
from tests.support.agent_datasets import read_matches
from tests.support.jobs import job_body
from tests.support.paths import SAMPLES

pytestmark = pytest.mark.long
FOUR = {"type": "pettingzoo", "factory": "pettingzoo.classic.connect_four_v3:env"}
TOWER, LEFTMOST = ({"policy": f"match_policies:{name}", "shared": {}} for name in ("tower", "leftmost"))


def submit(namespace, tmp_path, **work):
    """The image lacks PettingZoo, so its code goes along."""
    project, home = tmp_path / "project", tmp_path / "home"
    unneeded = shutil.ignore_patterns("*.png", "*.ttf", "__pycache__", "test")
    shutil.copytree(Path(pettingzoo.__file__).parent, project / "pettingzoo", ignore=unneeded)
    shutil.copy(SAMPLES / "match_policies.py", project)
    namespace.add_claim("data")
    (project / "job.yaml").write_text(
        yaml.safe_dump(job_body(env=FOUR, output={"claimName": "data"}, **work))
    )
    result = namespace.gymfleet("submit", project / "job.yaml", "--output", home, check=False, timeout=600)
    assert result.returncode == 0, (result, namespace.evidence())
    return result.stdout, home


def test_each_pattern_of_a_collect_is_played_by_its_own_pod(namespace, tmp_path):
    collect = {"episodes": 5, "agents": {"player_1": TOWER, "player_0": LEFTMOST}}
    said, home = submit(namespace, tmp_path, collect=collect)
    actions, returns = plain_game(leftmost, tower)
    played = [
        {name: it.actions.tolist() for name, (_, it) in own.items()} for own in read_matches(home).values()
    ]
    assert played == [actions] * 5
    assert f"player_0 {returns['player_0']}, player_1 {returns['player_1']}" in said


def test_two_shared_policies_play_each_other_and_the_status_has_their_ratings(namespace, tmp_path):
    policies = [TOWER | {"name": "tower"}, LEFTMOST | {"name": "left"}]
    evaluate = {"episodes": 3, "seats": ["player_0", "player_1"], "policies": policies}
    said, home = submit(namespace, tmp_path, evaluate=evaluate)
    [match] = json.loads((home / "summary.json").read_text())["matches"]
    plain = plain_game(tower, leftmost)[1]["player_0"], plain_game(leftmost, tower)[1]["player_1"]
    assert [it["wins"] - it["losses"] for it in match["by_seat"].values()] == [3 * it for it in plain]
    for text in said, namespace.gymfleet("status", "job").stdout:
        assert "RATING (95%)" in text
        assert match["verdict"] in text
    assert " ~ tower -" in namespace.kubectl("get", "rj")
