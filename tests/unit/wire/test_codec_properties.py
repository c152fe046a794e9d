"""Any space, nested at random, and its samples cross the wire intact. Damaged bytes are only ever refused."""

import contextlib
import os

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from gymfleet.simulator.validity import ObservationChecker
from gymfleet.wire.actions import pack_actions, unpack_actions
from gymfleet.wire.lease_messages import Results, Step
from gymfleet.wire.messages import from_bytes
from gymfleet.wire.progress import Progress
from gymfleet.wire.spaces import describe_space, restore_space
from gymfleet.wire.values import WireError, decode, encode
from tests.support.episodes import assert_identical
from tests.unit.wire.test_wire import repeatable

SHAPES = hnp.array_shapes(min_dims=0, max_dims=3, max_side=3)
FLOATS = st.sampled_from([np.float16, np.float32, np.float64])
INTEGERS = st.sampled_from([np.int8, np.uint8, np.int16, np.uint32, np.int64])
BOXES = st.builds(
    spaces.Box, st.sampled_from([-np.inf, -2]), st.sampled_from([np.inf, 3]), SHAPES, FLOATS
) | st.builds(spaces.Box, st.just(0), st.integers(1, 100), SHAPES, INTEGERS)
DISCRETE = st.builds(spaces.Discrete, st.integers(1, 9), start=st.integers(-5, 5))
# Graph.sample() ignores a Discrete's start.
GRAPH_FEATURES = BOXES | st.builds(spaces.Discrete, st.integers(1, 9))
LEAVES = st.one_of(
    BOXES,
    DISCRETE,
    st.builds(spaces.MultiDiscrete, st.lists(st.integers(1, 5), min_size=1, max_size=3), INTEGERS),
    st.builds(spaces.MultiBinary, st.integers(1, 4) | st.lists(st.integers(1, 3), min_size=1, max_size=2)),
    st.builds(
        spaces.Text, st.integers(1, 5), min_length=st.integers(0, 1), charset=st.sampled_from(["ab", "é😀 "])
    ),
    st.builds(spaces.Graph, GRAPH_FEATURES, st.none() | GRAPH_FEATURES),
    st.builds(spaces.Sequence, BOXES | DISCRETE, stack=st.just(True)),
)
SPACES = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.builds(spaces.Dict, st.dictionaries(st.text(max_size=3), inner, min_size=1, max_size=3)),
        st.builds(spaces.Tuple, st.lists(inner, min_size=1, max_size=3)),
        st.builds(spaces.OneOf, st.lists(inner, min_size=1, max_size=3)),
        st.builds(spaces.Sequence, inner),
    ),
    max_leaves=5,
)
SEEDS = st.integers(0, 2**31)


@repeatable
@given(SPACES, SEEDS)
def test_a_space_and_its_samples_come_back_identical_and_valid(space, seed):
    restored = restore_space(decode(encode(describe_space(space))))
    assert (restored, repr(restored)) == (space, repr(space))
    space.seed(seed)
    sample = space.sample()
    assert_identical(from_bytes(Step([0], [sample]).to_bytes()).actions, [sample])
    assert_identical(unpack_actions(pack_actions([sample])), [sample])
    assert_identical(ObservationChecker(restored, "fault").inspect(sample), sample)


@repeatable
@given(SPACES, SPACES, SEEDS)
def test_batches_come_back_identical_whether_their_values_are_alike_or_not(space, other, seed):
    space.seed(seed)
    other.seed(seed)
    alike = [space.sample() for _ in range(3)]
    infos = [{"a": np.float32(1), "b": np.array(True), "c": {"d": value}} for value in alike]
    for values in (
        alike,
        [*alike, other.sample()],
        infos,
        [*infos, dict(reversed(infos[0].items()))],
        [{1: 2}, {True: 2}],
    ):
        rows = [[value, 1.0] for value in values]
        back = from_bytes(Results(rows, {}).to_bytes()).rows
        assert_identical(back, rows)
        assert repr(back) == repr(rows)


@repeatable
@given(SPACES, SEEDS, st.data())
def test_a_cut_message_is_refused_and_a_changed_byte_raises_nothing_else(space, seed, data):
    space.seed(seed)
    whole = bytearray(b"".join(Step([0], [space.sample()]).to_parts()))
    positions = st.integers(0, len(whole) - 1)
    with pytest.raises(WireError):
        from_bytes(whole[: data.draw(positions)])
    whole[data.draw(positions)] = data.draw(st.integers(0, 255))
    with contextlib.suppress(WireError):
        from_bytes(whole)


@repeatable
@given(st.lists(st.sampled_from([1, 1000, 2**20 - 8, 3 * 2**20, 5 * 2**20]), max_size=8))
def test_the_journal_keeps_the_newest_requests_that_fit_and_none_in_part(sizes):
    with open(os.memfd_create("progress")) as shared:
        progress = Progress(shared.fileno(), envs=1)
    requests = [bytes([number + 1]) * size for number, size in enumerate(sizes)]
    for request in requests:
        progress.record(request)
    ends = np.cumsum([len(request) + 8 for request in reversed(requests)])
    assert list(progress.requests_newest_first()) == requests[::-1][: np.sum(ends <= 4 * 2**20)]
