import numpy as np
import pytest
from gymnasium import spaces

from gymfleet import PolicyError
from gymfleet.policies.packing import pack
from tests.unit.policies.playing import BOX, actions_of

WIDE = spaces.Box(-99, 99, (2,))


def save_graph(path, batch_axes, name="obs", weights=((2, 0), (0, 2))):
    """Its weights are in a file beside it, as torch exports them."""
    import onnx
    from onnx import helper, numpy_helper

    given, value, actions = (
        helper.make_tensor_value_info(each, onnx.TensorProto.FLOAT, [*batch_axes, size])
        for each, size in ((name, len(weights)), ("value", len(weights)), ("actions", len(weights[0])))
    )
    nodes = [helper.make_node("Neg", [name], ["value"]), helper.make_node("MatMul", [name, "w"], ["actions"])]
    stored = numpy_helper.from_array(np.array(weights, np.float32), "w")
    graph = helper.make_graph(nodes, "policy", [given], [value, actions], [stored])
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data", size_threshold=0)
    return path


@pytest.mark.parametrize("rows", [["batch"], [1], [3], []], ids=str)
def test_an_onnx_file_takes_any_number_of_rows(tmp_path, rows):
    observations, actions = actions_of(pack(save_graph(tmp_path / "a.onnx", rows)), BOX, WIDE)
    np.testing.assert_array_equal(actions, 2 * observations.astype(np.float32))


def test_an_onnx_files_inputs_are_an_observations_keys_and_its_output_can_be_chosen(tmp_path):
    packed = pack(save_graph(tmp_path / "a.onnx", ["batch"], "goal"), {"output": "value"})
    observations, actions = actions_of(packed, spaces.Dict(arm=BOX, goal=spaces.Box(0, 1, (2,))), BOX)
    np.testing.assert_array_equal(actions, -observations["goal"])
    with pytest.raises(PolicyError, match="has the inputs goal, and the observation has the keys arm"):
        actions_of(packed, spaces.Dict(arm=BOX), BOX)


def test_a_graph_for_other_observations_is_refused(tmp_path):
    with pytest.raises(PolicyError, match=r"has shape \[1, 2\], and the observation space has shape \(3,\)"):
        actions_of(pack(save_graph(tmp_path / "a.onnx", [1])), spaces.Box(0, 1, (3,)), BOX)


def test_clipping_can_be_left_to_the_env_and_hides_no_wrong_shape(tmp_path):
    path = save_graph(tmp_path / "a.onnx", ["batch"])
    observations, actions = actions_of(pack(path, {"bounds": "ignore"}), BOX, BOX)
    np.testing.assert_array_equal(actions, 2 * observations.astype(np.float32))
    assert abs(actions).max() > 9
    with pytest.raises(PolicyError, match=r"must have shape \(5, 3, 2\)"):
        actions_of(pack(path), BOX, spaces.Box(-1, 1, (3, 2)))


@pytest.mark.parametrize(
    ("benchmark", "options", "is_clipped"),
    [("aloha/insertion", None, False), ("aloha/insertion", {"bounds": "clip"}, True), ("libero", None, True)],
)
def test_alohas_joint_angles_are_clipped_only_on_request(tmp_path, benchmark, options, is_clipped):
    packed = pack(save_graph(tmp_path / "a.onnx", ["batch"]), options)
    _, actions = actions_of(packed, BOX, spaces.Box(-1, 1, (2,)), env={"benchmark": benchmark})
    assert (abs(actions).max() == 1) == is_clipped


def export(module, path):
    """As Stable-Baselines3's guide does."""
    import torch

    torch.onnx.export(module, torch.zeros(1, 3), path, input_names=["input"], dynamo=False)
    return path


@pytest.mark.filterwarnings("ignore")
def test_an_export_of_ppo_is_clipped_as_by_predict(tmp_path):
    import torch
    from stable_baselines3 import PPO

    class Exported(torch.nn.Module):
        def __init__(self, policy):
            super().__init__()
            self.policy = policy

        def forward(self, observations):
            return self.policy(observations, deterministic=True)

    model = PPO("MlpPolicy", "Pendulum-v1", seed=0)
    model.policy.action_net.weight.data *= 1500
    packed = pack(export(Exported(model.policy), tmp_path / "ppo.onnx"))
    observations, actions = actions_of(packed, model.observation_space, model.action_space, 40)
    np.testing.assert_allclose(actions, model.predict(observations, deterministic=True)[0], atol=1e-4)
    assert 0 < (abs(actions) == 2).sum() < 40


@pytest.mark.filterwarnings("ignore")
def test_an_export_that_ends_in_tanh_is_refused_until_told_to_scale_and_then_acts_as_predict(tmp_path):
    from stable_baselines3 import TD3

    model = TD3("MlpPolicy", "Pendulum-v1", buffer_size=1, seed=0)
    path, both = export(model.actor, tmp_path / "td3.onnx"), (model.observation_space, model.action_space)
    with pytest.raises(PolicyError, match=r"ends in tanh.*set the option bounds to scale"):
        actions_of(pack(path), *both)
    observations, actions = actions_of(pack(path, {"bounds": "scale"}), *both)
    np.testing.assert_allclose(actions, model.predict(observations, deterministic=True)[0], atol=1e-5)
    _, unscaled = actions_of(pack(path), both[0], spaces.Box(-1, 1, (1,)))
    np.testing.assert_allclose(2 * unscaled, actions, atol=1e-5)
