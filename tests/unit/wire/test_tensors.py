"""Real tensors of torch and JAX, wherever a policy or an env can hand one over."""

import copy
import importlib
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from gymfleet.episodes.batches import SpaceMismatch, split_rows, stack, unstack, unstack_chunks
from gymfleet.simulator.validity import Invalid
from gymfleet.wire.lease_messages import Reset, Results, Step
from gymfleet.wire.messages import from_bytes
from gymfleet.wire.values import copied
from tests.unit.simulator.in_process import envs_of

BOX = spaces.Box(-1, 1, (2,))
ROWS = [[0.5, -0.25], [0.125, 1.0]]
pytestmark = pytest.mark.slow


@pytest.fixture
def torch():
    return importlib.import_module("torch")  # late, since every run collects this file


@pytest.fixture
def jnp():
    return importlib.import_module("jax.numpy")


@pytest.fixture(params=["torch", "bfloat16", "gradient", "jax", "jax bfloat16", "numpy bfloat16"])
def tensor(request, torch, jnp):
    return {
        "torch": torch.tensor,
        "bfloat16": lambda values: torch.tensor(values, dtype=torch.bfloat16),
        "gradient": lambda values: torch.tensor(values, requires_grad=True) * 1,
        "jax": jnp.array,
        "jax bfloat16": lambda values: jnp.array(values, jnp.bfloat16),
        "numpy bfloat16": lambda values: np.array(values, jnp.bfloat16),
    }[request.param]


def assert_plain(got, expected):
    assert isinstance(got, np.ndarray | np.generic)
    assert (got.dtype, got.tolist()) == (np.float32, expected)


def test_a_policys_actions_chunks_and_extras(tensor):
    for batch in (tensor(ROWS), list(map(tensor, ROWS))):
        assert_plain(unstack(BOX, batch, 2, "")[1], ROWS[1])
    assert_plain(unstack(spaces.Dict(arm=BOX), {"arm": tensor(ROWS)}, 2, "")[0]["arm"], ROWS[0])
    assert_plain(unstack_chunks(BOX, tensor([ROWS]), 1, 2, "")[0][1], ROWS[1])
    assert_plain(split_rows({"value": tensor(ROWS)}, 2, "")[1]["value"], ROWS[1])


def test_one_action_for_a_lock_step_env(tensor):
    assert_plain(stack(BOX, [tensor(ROWS[0])], ""), ROWS[:1])


def test_a_tensor_is_still_checked(tensor):
    with pytest.raises(SpaceMismatch, match="holds nan"):
        unstack(BOX, tensor([[np.nan, 0.0]]), 1, "")


def test_a_list_of_states_keeps_its_tensors_without_their_gradients(torch, jnp):
    state = torch.tensor(ROWS[0], requires_grad=True) * 1, jnp.ones(2)
    [(hidden, key)] = copy.deepcopy(split_rows([state], 1, ""))
    assert (type(hidden), hidden.requires_grad, hidden.tolist()) == (torch.Tensor, False, ROWS[0])
    assert isinstance(key, jnp.ndarray)


class OnTensors(gymnasium.Env):
    observation_space, action_space = spaces.Dict(arm=BOX), spaces.Discrete(2)

    def __init__(self, tensor):
        self.tensor = tensor

    def reset(self, **_):
        return {"arm": self.tensor(ROWS[0])}, {"goal": self.tensor(ROWS[1])}

    def step(self, action):
        arm = self.tensor(ROWS[1] if action < 2 else [np.nan, 0.0])
        reward, terminated, truncated = map(self.tensor, ([0.5], 1.0, [0.0]))
        return {"arm": arm}, reward, terminated, truncated, {"log": {"success": self.tensor(1.0)}}


def test_all_that_an_env_returns(tensor):
    with envs_of(lambda: OnTensors(tensor)) as (_, envs):
        [[start, first_info]], [[observation, *outcome, info]] = (
            from_bytes(Results(envs.run(request), {}).to_bytes()).rows
            for request in (Reset([0], [0]), Step([0], [0]))
        )
        assert not envs.warnings()
        with pytest.raises(Invalid, match="is nan"):
            envs.run(Step([0], [2]))
    assert_plain(start["arm"], ROWS[0])
    assert_plain(first_info["goal"], ROWS[1])
    assert_plain(observation["arm"], ROWS[1])
    assert_plain(info["log"]["success"], 1)
    assert outcome == [0.5, True, False]


def test_a_tensor_keeps_a_type_that_numpy_has(torch):
    got = copied([torch.tensor([True]), torch.tensor([2**60 + 1]), torch.tensor([0.1], dtype=torch.float64)])
    assert [(part.dtype, *part) for part in got] == [(bool, True), (np.int64, 2**60 + 1), (np.float64, 0.1)]


def test_a_tensor_that_is_no_array_gets_a_stand_in(torch):
    assert copied(torch.eye(2).to_sparse(), lambda _: "stand-in") == "stand-in"


def test_neither_library_is_imported():
    code = (
        "import sys; from gymfleet.wire.tensors import as_array, without_tensors\n"
        "without_tensors([as_array([1]), object()]); assert not {'torch', 'jax'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
