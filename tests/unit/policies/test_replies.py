import numpy as np
import pytest
from gymnasium import spaces

from gymfleet.episodes.batches import SpaceMismatch, unstack_chunks
from gymfleet.errors import PolicyError
from gymfleet.policies.served.replies import actions_in
from tests.support.episodes import assert_identical

ARM = spaces.Box(-1, 1, (2,))
PARTS = spaces.Dict(arm=ARM, rest=spaces.Tuple([spaces.Discrete(3)]))
CHUNK = np.arange(6, dtype=np.float32).reshape(3, 2)


@pytest.mark.parametrize(
    ("answer", "space", "chunk", "expected"),
    [
        (CHUNK[0], ARM, None, [CHUNK[0]]),
        (CHUNK, ARM, None, [CHUNK[0]]),
        (CHUNK, ARM, 2, [CHUNK[0], CHUNK[1]]),
        (np.float32(2), spaces.Discrete(3), None, [np.int64(2)]),
        ([2, 1, 0], spaces.Discrete(3), None, [np.int64(2)]),
        ([0, 1, 0], spaces.Discrete(3), 2, [np.int64(0), np.int64(1)]),
        ({"arm": CHUNK, "rest": ([2, 1, 0],)}, PARTS, 1, [{"arm": CHUNK[0], "rest": (np.int64(2),)}]),
    ],
)
def test_an_answer_is_one_action_or_a_chunk(answer, space, chunk, expected):
    assert_identical(actions_in(answer, space, chunk), expected)


@pytest.mark.parametrize(
    ("answer", "space", "chunk", "words"),
    [
        (CHUNK[0], ARM, 2, r"\(at least 2, 2\), not \(2,\); .* needs no chunk"),
        (None, ARM, None, "not None"),
        ([np.nan, 0], ARM, None, "holds nan"),
        (0.5, spaces.Discrete(3), None, "must hold integers"),
        ([0.0, -1.5, 2.5], spaces.Discrete(3), None, "must hold integers"),
        (257.0, spaces.MultiBinary(1), None, "must have shape"),
        ([257.0], spaces.MultiBinary(1), None, "257"),
        ({"arm": CHUNK}, PARTS, None, "keys"),
    ],
)
def test_any_other_answer_is_refused(answer, space, chunk, words):
    with pytest.raises(SpaceMismatch, match=words):
        actions_in(answer, space, chunk)


@pytest.mark.parametrize(
    ("answer", "space"),
    [
        ([0, 0, 1], spaces.Discrete(3)),
        (np.float32([0, 0.25, 0.75]), spaces.Discrete(3)),
        ([[0, 1], [0, 1]], spaces.MultiDiscrete([2, 2])),
        ({"arm": CHUNK[0], "rest": ([0.0, 1.0, 0.0],)}, PARTS),
    ],
)
@pytest.mark.parametrize("chunk", [None, 1])
def test_a_one_hot_answer_is_not_read_as_a_chunk(answer, space, chunk):
    with pytest.raises(PolicyError, match=r"one-hot.*argmax in server\.adapter, or set chunk"):
        actions_in(answer, space, chunk)


def test_a_batch_of_chunks_keeps_the_layout_of_its_space():
    batch = {"arm": np.stack([CHUNK, -CHUNK]), "rest": (np.array([[0, 1, 2], [2, 1, 0]]),)}
    first, second = unstack_chunks(PARTS, batch, 2, 2, "it")
    assert len(first) == len(second) == 2
    assert_identical(second[1], {"arm": -CHUNK[1], "rest": (np.int64(1),)})
