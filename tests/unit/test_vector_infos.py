import numpy as np
from gymnasium.vector import VectorEnv
from hypothesis import given
from hypothesis import strategies as st

from gymfleet.client.lockstep.infos import batch_alike
from tests.support.episodes import assert_identical
from tests.unit.test_wire import repeatable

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
