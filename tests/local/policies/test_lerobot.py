"""LeRobot checkpoints as policies, with gymfleet installed in LeRobot's Python 3.12."""

import json
import os
import subprocess

import minari
import pytest
import yaml

from tests.local.commands import Run
from tests.support.episodes import read_table
from tests.support.hub import MODEL, serving_hub
from tests.support.jobs import job_body
from tests.support.lerobot import lerobot_prefix
from tests.support.paths import ROOT, SAMPLES

pytestmark = pytest.mark.slow
LAST = "outputs/train/checkpoints/last/pretrained_model"
_TINY = "dim_model=32 dim_feedforward=32 n_heads=2 n_encoder_layers=1 chunk_size=20 n_action_steps=10"
_FROM_PYTHON = """
import json, sys, gymfleet
with gymfleet.launch({"env": {"benchmark": "pusht", "maxEpisodeSteps": 10}, "envsPerSimulator": 2}) as fleet:
    fleet.evaluate(json.loads(sys.argv[1]), episodes=2, trajectories=True, output="from-python")
"""


class User:
    """Runs the programs of LeRobot's Python in one folder, with a Hub of its own."""

    def __init__(self, prefix, folder, hub):
        self.folder, self.hub, self._bin = folder / "project", hub, prefix / "bin"
        self.folder.mkdir()
        # Sums come out alike only with as many threads.
        self._env = {"LD_LIBRARY_PATH": str(prefix / "lib"), "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
        self._env |= hub.variables(folder / "cache")

    def python(self, *arguments):
        command = [self._bin / "python", *map(str, arguments)]
        subprocess.run(command, cwd=self.folder, env=os.environ | self._env, check=True)

    def gymfleet(self, *flags, **spec):
        (self.folder / "job.yaml").write_text(yaml.safe_dump(job_body(**spec)))
        program = self._bin / "gymfleet"
        return Run("job.yaml", *flags, cwd=self.folder, env=self._env, program=program).finish()

    def lerobot_eval(self, checkpoint, *arguments):
        """Makes a checkpoint with random weights, if there is none."""
        result = self.folder.with_name("theirs")
        self.python(SAMPLES / "lerobot_policies.py", result, checkpoint, *arguments)
        return json.loads(result.read_text())

    def assert_played(self, output, policy, theirs, tolerance=0):
        rows = [row for row in read_table(self.folder / output) if row["policy"] == policy]
        rows.sort(key=lambda row: int(row["seed"]))
        [data] = (self.folder / output / "trajectories" / policy).glob("**/data")
        dataset = minari.MinariDataset(data)
        stored = dataset.storage.get_episode_metadata(range(len(dataset)))
        by_seed = dict(zip((about["seed"] for about in stored), dataset, strict=True))
        for row, expected in zip(rows, theirs, strict=True):
            ours = by_seed[expected["seed"]]
            for mine, their in zip(ours.actions.tolist(), expected["actions"], strict=True):
                assert mine == pytest.approx(their, rel=0, abs=tolerance)
            assert int(row["seed"]) == expected["seed"]
            assert float(row["return"]) == pytest.approx(sum(expected["rewards"]), abs=1e-4 + tolerance)
            assert json.loads(row["success"].lower()) == expected["success"]

    def record(self, output):
        return json.loads((self.folder / output / "scores/code.json").read_text())[-1]


@pytest.fixture
def user(network, tmp_path):
    with network.opened():
        prefix = lerobot_prefix()
    with serving_hub() as hub:
        yield User(prefix, tmp_path, hub)


def test_a_checkpoint_by_its_path_plays_as_in_lerobot_eval(user):
    folder = user.folder / "outputs/train/checkpoints/000100/pretrained_model"
    theirs = user.lerobot_eval(folder, 2, "--env.episode_length=10")
    folder.parent.with_name("last").symlink_to("000100")
    evaluate = {
        "episodes": 2,
        "videos": 0,
        "trajectories": True,
        "policies": [{"name": "act", "policy": LAST}],
    }
    env = {"benchmark": "pusht", "maxEpisodeSteps": 10}
    assert user.gymfleet("--output", "out", "--json", env=env, evaluate=evaluate).summary
    user.assert_played("out", "act", theirs)
    assert f"{LAST}/model.safetensors" in user.record("out")["used by"]["the policy act"]
    assert not user.hub.asked


@pytest.mark.long
def test_a_pattern_finds_the_trainers_checkpoints_beside_its_link(user):
    checkpoints = user.folder / "outputs/train/checkpoints"
    theirs = user.lerobot_eval(checkpoints / "000100/pretrained_model", 2, "--env.episode_length=10")
    (checkpoints / "last").symlink_to("000100")
    policy = {"name": "act", "checkpoints": LAST.replace("last", "*")}
    evaluate = {"episodes": 2, "videos": 0, "policies": [policy]}
    env = {"benchmark": "pusht", "maxEpisodeSteps": 10}
    curve = user.gymfleet("--output", "out", "--json", env=env, evaluate=evaluate).summary["curves"]["act"]
    mean_return = sum(sum(it["rewards"]) for it in theirs) / 2
    assert (curve["steps"], curve["mean_return"]) == ([100], [pytest.approx(mean_return, abs=1e-4)])


@pytest.mark.long
def test_every_kind_of_checkpoint(user):
    user.python("-m", "pytest", "--noconftest", "-q", ROOT / "tests/local/policies/lerobot_cases.py")


@pytest.mark.long
def test_a_hub_id_is_shared_and_its_revision_is_recorded(user, tmp_path):
    theirs = user.lerobot_eval(tmp_path / "first", 2, "--env.episode_length=10")
    commit = user.hub.push(tmp_path / "first")
    policies = [{"name": "act", "policy": MODEL, "shared": {"maxBatch": 1}}]
    spec = {"env": {"benchmark": "pusht", "maxEpisodeSteps": 10}, "envsPerSimulator": 2}
    spec["evaluate"] = {"episodes": 2, "videos": 0, "trajectories": True, "policies": policies}
    assert user.gymfleet("--output", "out", "--json", **spec).summary
    user.assert_played("out", "act", theirs)
    assert user.record("out")[f"the revision of {MODEL} in the policy act"] == commit

    (tmp_path / "second").symlink_to("first")
    user.hub.push(tmp_path / "second")
    resumed = user.gymfleet("--output", "out", "--resume", "--episodes", "3", **spec)
    assert f"the revision of {MODEL} in the policy act has changed" in resumed.stderr
    assert len(read_table(user.folder / "out")) == 2


@pytest.mark.long
def test_the_command_takes_a_pinned_hub_id_and_explains_a_wrong_one(user, tmp_path):
    user.lerobot_eval(tmp_path / "first", 1, "--env.episode_length=1")
    commit = user.hub.push(tmp_path / "first")
    user.hub.push(tmp_path / "nothing")
    env = {"benchmark": "pusht", "maxEpisodeSteps": 10}
    flags = ("--episodes", "1", "--output", "out", "--json", "--policy")
    wrong = user.gymfleet(*flags, "me/tiny-atc", env=env)
    assert "there is no folder me/tiny-atc" in wrong.stderr
    assert "the Hugging Face Hub gave no checkpoint of that name" in wrong.stderr
    assert user.gymfleet(*flags, f"{MODEL}@{commit}", env=env).summary["episodes"] == 1


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_collect_train_and_evaluate(user):
    (user.folder / "expert.py").write_text(
        "def act(observations, context):\n    return [info['block_pose'][:2] for info in context.info]\n"
    )
    env, collect = {"benchmark": "pusht"}, {"episodes": 2, "policy": "expert:act"}
    assert user.gymfleet(
        "--format", "lerobot", "--output", "demos", "--json", env=env, collect=collect
    ).summary
    settings = f"{_TINY} type=act pretrained_backbone_weights=null device=cpu push_to_hub=false"
    user.python(
        *("-m", "lerobot.scripts.lerobot_train", "--steps=4", "--batch_size=4", "--num_workers=0"),
        *("--dataset.repo_id=me/demos", "--dataset.root=demos/data", "--output_dir=outputs/train"),
        *(f"--policy.{setting}" for setting in settings.split()),
    )
    theirs = user.lerobot_eval(LAST, 2, '--rename_map={"observation.image": "observation.images.top"}')
    assert [len(episode["actions"]) for episode in theirs] == [300, 300]

    evaluate = {"episodes": 2, "trajectories": True, "policies": [{"name": "act", "policy": LAST}]}
    assert user.gymfleet("--output", "out", "--json", env=env, evaluate=evaluate).summary
    user.assert_played("out", "act", theirs)

    # With nothing to keep or film, only one frame in ten is drawn.
    evaluate |= {"trajectories": False, "videos": 0}
    assert user.gymfleet("--output", "unread", "--json", env=env, evaluate=evaluate).summary
    drawn, unread = ([row["return"] for row in read_table(user.folder / it)] for it in ("out", "unread"))
    assert unread == drawn
    assert any(map(float, drawn))


@pytest.mark.long
def test_a_checkpoint_travels_from_python(user):
    theirs = user.lerobot_eval("checkpoint", 2, "--env.episode_length=10")
    policies = {
        "first": "checkpoint",
        "second": "checkpoint",
        "shared": {"policy": "checkpoint", "shared": True},
    }
    user.python("-c", _FROM_PYTHON, json.dumps(policies))
    for name in policies:
        # A batch of two rounds otherwise than one row.
        user.assert_played("from-python", name, theirs, tolerance=0.01)
