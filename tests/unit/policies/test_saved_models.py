import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from gymfleet import PolicyError
from gymfleet.episodes.batches import stack
from gymfleet.episodes.recording import Recording
from gymfleet.policies.loading import unpack
from gymfleet.policies.packing import pack, pack_named

BOX = spaces.Box(-9, 9, (2,), np.float64)


def actions_of(packed, observation_space, action_space):
    """The observations that it was given, and its actions."""
    observation_space.seed(0)
    rows = [observation_space.sample() for _ in range(5)]
    episodes = [Recording(0, 0, slot, [row], infos=[{}]) for slot, row in enumerate(rows)]
    unpack(packed, {None: (observation_space, action_space)}).choose(episodes)
    return stack(observation_space, rows, ""), np.array([episode.planned[0][0] for episode in episodes])


@pytest.mark.parametrize(
    ("algorithm", "env", "options"),
    [("PPO", "Pendulum-v1", {"use_sde": True}), ("SAC", "Pendulum-v1", {}), ("DQN", "Acrobot-v1", {})],
)
def test_a_saved_sb3_model_acts_as_its_predict_does_also_once_its_file_has_gone(
    tmp_path, algorithm, env, options
):
    import stable_baselines3

    model = getattr(stable_baselines3, algorithm)(
        "MlpPolicy", env, policy_kwargs={"net_arch": [8]}, **options
    )
    if algorithm != "PPO":
        model.learn(8)
    model.save(path := tmp_path / "my model.zip")
    packed = pack(path)
    path.unlink()
    observations, actions = actions_of(packed, model.observation_space, model.action_space)
    np.testing.assert_array_equal(actions, model.predict(observations, deterministic=True)[0])


def test_a_model_that_was_trained_on_normalised_observations_needs_their_statistics(tmp_path, monkeypatch):
    from stable_baselines3 import A2C
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    monkeypatch.chdir(tmp_path)
    env = VecNormalize(DummyVecEnv([lambda: gymnasium.make("Pendulum-v1")]))
    model = A2C("MlpPolicy", env).learn(20)
    model.save("model.zip")
    env.save("env.pkl")
    both = env.observation_space, env.action_space
    with pytest.raises(PolicyError, match="trained with VecNormalize; set the option vec_normalize"):
        actions_of(pack_named("model.zip", None, None), *both)
    observations, actions = actions_of(pack_named("model.zip", {"vec_normalize": "env.pkl"}, None), *both)
    np.testing.assert_array_equal(
        actions, model.predict(env.normalize_obs(observations), deterministic=True)[0]
    )


def save_graph(path, rows, name="obs"):
    """Its weights are in a file beside it, as torch exports them."""
    import onnx
    from onnx import helper, numpy_helper

    given, value, actions = (
        helper.make_tensor_value_info(each, onnx.TensorProto.FLOAT, [rows, 2])
        for each in (name, "value", "actions")
    )
    nodes = [helper.make_node("Neg", [name], ["value"]), helper.make_node("MatMul", [name, "w"], ["actions"])]
    weights = numpy_helper.from_array(np.eye(2, dtype=np.float32) * 2, "w")
    graph = helper.make_graph(nodes, "policy", [given], [value, actions], [weights])
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data", size_threshold=0)
    return path


@pytest.mark.parametrize("rows", ["batch", 1])
def test_an_onnx_file_takes_any_number_of_rows(tmp_path, rows):
    observations, actions = actions_of(pack(save_graph(tmp_path / "a.onnx", rows)), BOX, BOX)
    np.testing.assert_array_equal(actions, 2 * observations.astype(np.float32))


def test_an_onnx_files_inputs_are_an_observations_keys_and_its_output_can_be_chosen(tmp_path):
    packed = pack(save_graph(tmp_path / "a.onnx", "batch", "goal"), {"output": "value"})
    observations, actions = actions_of(packed, spaces.Dict(arm=BOX, goal=spaces.Box(0, 1, (2,))), BOX)
    np.testing.assert_array_equal(actions, -observations["goal"])
    with pytest.raises(PolicyError, match="has the inputs goal, and the observation has the keys arm"):
        actions_of(packed, spaces.Dict(arm=BOX), BOX)


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("missing.onnx", None, r"there is no file missing\.onnx"),
        ("text.zip", None, "wasn't a zip-file"),
        ("text.onnx", None, "Protobuf parsing failed"),
        ("text.zip", {"vecNormalize": False}, "did you mean vec_normalize"),
    ],
)
def test_a_file_that_cannot_be_used_is_an_error_with_the_cause(tmp_path, monkeypatch, name, options, words):
    monkeypatch.chdir(tmp_path)
    for file in ("text.zip", "text.onnx"):
        (tmp_path / file).write_text("version https://git-lfs.example/spec/v1")
    with pytest.raises(PolicyError, match=words):
        actions_of(pack(name, options), BOX, BOX)
