import numpy as np
import pytest
from gymnasium.vector import VectorEnv
from hypothesis import given
from hypothesis import strategies as st

from gymfleet.vector.infos import batch_alike
from gymfleet.vector.vector_env import FleetVectorEnv
from tests.support.episodes import assert_identical
from tests.unit.wire.test_wire import repeatable

VALUES = st.sampled_from(
    [1, True, 0.5, np.float64(2.5), np.float32(3), np.int8(4), np.True_, np.array(True), np.ones(2), "a", {}]
)
KEYS = st.lists(st.sampled_from(["a", "b", "_a", "final_obs", 1]), unique=True, max_size=2)


def by_gymnasium(infos):
    envs, batch = VectorEnv(), {}
    envs.num_envs = len(infos)
    for number, info in enumerate(infos):
        envs._add_info(batch, info, number)
    return batch


@repeatable
@given(KEYS, st.lists(VALUES, min_size=2, max_size=2), st.lists(VALUES, min_size=2, max_size=2))
def test_a_batch_of_infos_is_gymnasiums_or_is_left_to_it(keys, first, second):
    one, other = (dict(zip(keys, values, strict=False)) for values in (first, second))
    for infos in ([one, one], [one, other], [one, {}], [{}, one]):
        if (batch := batch_alike(infos)) is not None:
            assert_identical(batch, by_gymnasium(infos))


def test_the_usual_infos_are_batched():
    infos = [{"success": 0.0, "reward": np.float64(1), "is_success": np.array(False), "lives": 3}] * 2
    infos[1] = infos[1] | {"reward": 0.5}
    assert_identical(batch_alike(infos), by_gymnasium(infos))


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([0, 0.75], float),
        ([True, 3], int),
        ([np.int8(1), 300], int),
        ([np.float32(0.5), 0.1], float),
        ([np.float32(0.5), 0.25], np.float32),
        ([1, 2**63], np.uint64),
        ([2**63, 2**63], np.uint64),
        ([-1, 2**63], object),
        ([0.5, 2**53 + 1], object),
        ([1, "a"], object),
        ([0.5, None], object),
        ([np.ones(2, int), np.full(2, 0.5)], float),
        ([np.ones(2), np.ones(3)], object),
        ([np.ones(2), 5], object),
    ],
)
def test_no_envs_value_is_changed_to_fit_anothers(values, dtype):
    envs, batch = FleetVectorEnv.__new__(FleetVectorEnv), {}
    envs.num_envs = 3
    for number, value in enumerate(values):
        envs._add_info(batch, {"inner": {"it": value}}, number)
    column = batch["inner"]["it"]
    assert column.dtype == dtype
    assert [np.asarray(each).tolist() for each in column[:2]] == [
        np.asarray(each).tolist() for each in values
    ]
