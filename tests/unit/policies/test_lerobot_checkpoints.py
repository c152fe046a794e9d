"""What gymfleet decides about a LeRobot checkpoint without LeRobot: where it is, and what it gets."""

import importlib.metadata
import re
import sys
import tarfile

import numpy as np
import pytest
from gymnasium import spaces

from gymfleet.client.kube.folder import files_below, select
from gymfleet.episodes.batches import stack, unstack_chunks
from gymfleet.errors import PolicyError
from gymfleet.policies import packing
from gymfleet.policies.loading import unpack
from gymfleet.policies.packing import pack, pack_named
from gymfleet.policies.saved.lerobot_inputs import Inputs, as_actions, require_actions
from gymfleet.policies.saved.lerobot_source import is_checkpoint, is_hub_id
from gymfleet.spec import patterns
from tests.unit.policies.playing import BOX

LAST = "outputs/train/checkpoints/last/pretrained_model"
FILES = {"config.json": b"{}", "model.safetensors": b"weights", "tokenizer/deep/words.json": b"[]"}
STATE, FRAME = "observation.state", (3, 32, 40)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder as LeRobot's trainer leaves it."""
    folder = tmp_path / "project"
    for name, content in FILES.items():
        file = folder / LAST.replace("last", "000100") / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    (folder / LAST).parent.symlink_to("000100")
    monkeypatch.chdir(folder)
    return folder


def refusal(packed):
    with pytest.raises(PolicyError) as error:
        unpack(packed, {None: (BOX, BOX)})
    assert error.value.field == "policy"
    return error.value.message


@pytest.mark.parametrize("name", [LAST, "./model", "/models/act", "lerobot/act", "lerobot/act@v1.0"])
def test_a_manifest_takes_a_path_or_a_hub_id(name):
    assert re.fullmatch(patterns.POLICY, name)


@pytest.mark.parametrize("name", ["my_policies.act", "policies/mine:act", "policies/mine.py:act", "a/b\n"])
def test_a_mistyped_attribute_is_no_path(name):
    assert not re.fullmatch(patterns.POLICY, name)


def test_only_what_cannot_be_a_path_goes_to_the_hub(project):
    for name in ("lerobot/act_aloha", "nvidia/GR00T-N1.5-3B", "outputs/act@main", "me/act@refs/pr/1"):
        assert is_hub_id(name)
    (project / "outputs/act@main").mkdir()
    for name in ("outputs/trian", "otputs/train/last", "./act", "../act", "/act", "me/act/", "me/model.pt"):
        assert not is_hub_id(name)
        assert f"there is no file {name} where the policy loads" in refusal(pack_named(name, None, None))
    assert not is_hub_id("outputs/act@main")


def test_the_folder_above_a_checkpoint_and_a_file_in_it_are_explained(project):
    for name in (LAST.removesuffix("/pretrained_model"), f"{LAST}/model.safetensors"):
        assert "a LeRobot checkpoint's pretrained_model" in refusal(pack_named(name, None, None))
        with pytest.raises(PolicyError, match="a LeRobot checkpoint's pretrained_model"):
            pack(name)


@pytest.mark.parametrize(
    "above", ["outputs/train", "outputs/train/checkpoints", "outputs/train/checkpoints/last"]
)
def test_a_training_runs_folder_leads_to_its_checkpoint(project, above):
    assert refusal(pack_named(above, None, None)).endswith(f"; did you mean {project / LAST}?")


def test_a_path_may_start_in_the_home_folder(project, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    name = f"~/project/{LAST}"
    assert pack(name).files == FILES
    assert refusal(pack_named(name, None, None)).startswith(f"{name} is a LeRobot checkpoint")


def test_a_missing_or_old_lerobot_is_named_with_its_cure(project, monkeypatch):
    monkeypatch.setattr(sys, "version_info", type("Version", (tuple,), {"major": 3, "minor": 11})((3, 11)))
    message = refusal(pack(LAST))
    assert "Python 3.11 has no lerobot; lerobot needs Python 3.12" in message
    assert "extra lerobot" in message
    assert refusal(pack("me/act")).startswith("there is no folder me/act where the policy loads")
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "0.4.4")
    assert "needs lerobot 0.7.1 or later, and the workers' Python 3.11 has lerobot 0.4.4" in refusal(
        pack(LAST)
    )


def test_a_checkpoint_travels_from_python_unless_it_is_large(project, monkeypatch):
    assert pack(LAST).files == FILES
    monkeypatch.setattr(packing, "_MOST_SENT_BYTES", 5)
    packed = pack(LAST)
    assert (packed.policy, packed.files) == (f"{project}/{LAST}/", {})


def test_submit_and_upload_carry_a_checkpoint_through_its_link(project, tmp_path):
    with (tmp_path / "archive").open("w+b") as file:
        select(project).pack(file)
    with tarfile.open(tmp_path / "archive") as archive:
        archive.extractall(tmp_path / "pod")
    assert is_checkpoint(tmp_path / "pod" / LAST)
    assert {name: path.read_bytes() for name, path in files_below(project / LAST).items()} == FILES
    assert not [it for it in select(project, [project / LAST]).entries if it.suffix == ".safetensors"]


def benchmark(size, *cameras):
    pixels = spaces.Dict({name: spaces.Box(0, 255, (32, 40, 3), np.uint8) for name in cameras})
    return spaces.Dict({"state": spaces.Box(-1, 1, (size,), float)} | ({"pixels": pixels} if cameras else {}))


def matched(wanted, space, name=None, **given):
    """Two observations, and their features."""
    batch = stack(space, [space.sample(), space.sample()], "")
    given = {f"observation.{feature}": keys for feature, keys in given.items()}
    features = Inputs("model", wanted, space, given, name).of(batch)
    assert all(it.dtype == (np.uint8 if it.ndim == 4 else np.float32) for it in features.values())
    return batch, features


@pytest.mark.parametrize(
    ("name", "cameras"),
    [
        ("libero/spatial", {"images.image": "agentview", "images.image2": "wrist"}),
        ("libero", {"images.image": "agentview", "images.wrist_image": "wrist"}),
        ("libero/long", {"images.agentview": "agentview", "images.wrist": "wrist"}),
        ("metaworld/mt50", {"image": "corner2"}),
        ("pusht", {"image": "top"}),
        ("pusht", {"images.top": "top"}),
        ("aloha/insertion", {"images.top": "top"}),
    ],
)
def test_a_benchmarks_cameras_have_lerobots_names_and_those_of_a_dataset(name, cameras):
    wanted = {f"observation.{feature}": FRAME for feature in cameras} | {STATE: (8,)}
    batch, features = matched(wanted, benchmark(8, *cameras.values(), "other"), name)
    assert features.keys() == wanted.keys()
    np.testing.assert_array_equal(features[STATE], batch["state"].astype(np.float32))
    for feature, camera in cameras.items():
        np.testing.assert_array_equal(features[f"observation.{feature}"], batch["pixels"][camera])


def test_only_meta_worlds_state_is_cut_to_four_numbers():
    wanted = {STATE: (4,), "observation.environment_state": (39,)}
    batch, features = matched(wanted, benchmark(39), "metaworld/mt10")
    np.testing.assert_array_equal(features[STATE], batch["state"][:, :4].astype(np.float32))
    np.testing.assert_array_equal(
        features["observation.environment_state"], batch["state"].astype(np.float32)
    )
    assert matched({STATE: (39,)}, benchmark(39), "metaworld/mt10")[1][STATE].shape == (2, 39)
    with pytest.raises(PolicyError, match=r"takes observation.state \[4\], .* observation.state \[39\]"):
        matched({STATE: (4,)}, benchmark(39), "libero")


def test_any_env_has_the_features_of_its_dataset():
    grey = spaces.Box(0, 1, (1, 32, 40))
    space = spaces.Dict(camera=grey, grip=spaces.Discrete(3), joints=spaces.Box(-1, 1, (2, 2)))
    batch, features = matched({"observation.images.camera": FRAME, STATE: (5,)}, space)
    assert features[STATE][1].tolist() == [batch["grip"][1], *batch["joints"][1].ravel()]
    for channel in range(3):
        frames = features["observation.images.camera"][..., channel]
        np.testing.assert_array_equal(frames, np.rint(batch["camera"][:, 0] * 255))


def test_the_keys_of_lerobots_own_envs_need_no_names():
    vector = spaces.Box(-1, 1, (2,))
    space = spaces.Dict(agent_pos=vector, environment_state=vector, pixels=benchmark(1, "a")["pixels"]["a"])
    wanted = {"observation.image": FRAME, STATE: (2,), "observation.environment_state": (2,)}
    batch, features = matched(wanted, space)
    for feature, key in zip(wanted, ("pixels", "agent_pos", "environment_state"), strict=True):
        np.testing.assert_array_equal(features[feature], batch[key])


def test_a_mismatch_lists_both_sides_and_the_option_features_mends_it():
    wanted = {"observation.images.front": (3, 64, 64), "observation.images.side": FRAME, STATE: (2,)}
    space = benchmark(2, "front", "top")
    with pytest.raises(PolicyError) as error:
        matched(wanted, space)
    assert error.value.message == (
        "model does not fit the env in observation.images.front, observation.images.side. It takes "
        "observation.images.front [3, 64, 64], observation.images.side [3, 32, 40], observation.state [2], "
        "and the env gives observation.images.front [3, 32, 40], observation.images.top [3, 32, 40], "
        "observation.state [2]; set rendering.observe, cameras, width and height as in training, or name the "
        "observation's keys in the option features (it has pixels.front, pixels.top, state), with [] for a "
        "feature that the training data lacked"
    )
    batch, features = matched(wanted, space, **{"images.front": "pixels.front", "images.side": "pixels.top"})
    np.testing.assert_array_equal(features["observation.images.side"], batch["pixels"]["top"])
    _, features = matched(wanted, space, **{"images.front": "pixels.front", "images.side": []})
    assert features.keys() == {"observation.images.front", STATE}
    with pytest.raises(PolicyError, match=r"has no feature observation\.images\.sdie; it takes"):
        matched(wanted, space, **{"images.sdie": "pixels.top"})


def test_actions_are_split_as_a_dataset_joined_them_and_choices_are_rounded():
    parts = spaces.Tuple([spaces.MultiBinary(1), spaces.MultiDiscrete([2, 3])])
    space = spaces.Dict(arm=spaces.Box(-1, 1, (2,)), gear=spaces.Discrete(3, start=1), more=parts)
    require_actions("model", 6, space)
    numbers = np.array([[[0.5, -2, 1.6, 0.4, 7, -1], [0, 0, -5, 3, 0.4, 1.7]]], np.float32)
    [chunk] = unstack_chunks(space, as_actions(space, numbers), 1, 2, "")
    found = [np.hstack([it["arm"], it["gear"], *it["more"]]).tolist() for it in chunk]
    assert found == [[0.5, -2, 2, 0, 1, 0], [0, 0, 1, 1, 0, 2]]
    with pytest.raises(PolicyError, match="gives actions of 7 numbers"):
        require_actions("model", 7, space)
