"""Rows that are packed by a layout arrive exactly as any other value does."""

import contextlib
import socket

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from gymfleet.wire.channel import Channel
from gymfleet.wire.layouts import RowCodec, _layout
from gymfleet.wire.values import WireError

repeatable = settings(derandomize=True, deadline=None, database=None, max_examples=200)
DTYPES = st.sampled_from(["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "f4", "f8"]).map(np.dtype)
SINGLES = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats()
    | st.text(st.characters(), max_size=20)
    | DTYPES.flatmap(arrays.from_dtype)
    | arrays.arrays(DTYPES | st.just(">f4"), arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
)
VALUES = st.recursive(
    SINGLES,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(max_size=8), inner),
    max_leaves=12,
)


def spelt(value):
    """Tells apart all that `==` would not."""
    if isinstance(value, dict):
        return dict, [(key, spelt(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), list(map(spelt, value))
    if isinstance(value, np.ndarray):
        assert value.flags.writeable
        return value.dtype.str, value.shape, value.tobytes()
    return type(value), repr(value)


def trained_on(row):
    codec = RowCodec(b"x")
    assert codec.pack([row]) is None
    codec.unpack(codec.pack([row]))
    return codec


@repeatable
@given(VALUES)
def test_a_row_comes_back_identical_alone_or_among_others(value):
    row = [value, 1.0]
    codec = trained_on(row)
    assert spelt(RowCodec(b"x").unpack(codec.pack([row, row]))) == spelt([row, row])
    assert spelt(codec.unpack_one(codec.pack_one(row))) == spelt(row)
    assert codec.unpack_one(codec.pack([row, row])) is None


@repeatable
@given(VALUES, VALUES)
def test_a_layout_refuses_any_row_that_it_would_change(first, second):
    codec = trained_on([first, 1.0])
    if packed := codec.pack_one([second, 1.0]):
        assert spelt(codec.unpack_one(packed)) == spelt([second, 1.0])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (1, True),
        (1, 2**63),
        (1.0, np.float64(1)),
        ("a", "a" * 128),
        ("a", "é" * 64),
        ([1], (1,)),
        ([1], [1, 2]),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        (np.zeros(2), np.zeros((2, 1))),
        (np.zeros(2), np.zeros(2, np.int64)),
        (np.zeros(2), np.ma.masked_array([0.0, 0.0], [0, 1])),
    ],
)
def test_a_row_that_is_nearly_alike_does_not_fit(first, second):
    codec = trained_on([first])
    assert codec.pack_one([second]) is None
    assert codec.pack([[first], [second]]) is None


def test_a_key_stays_text_in_the_code_of_a_layout():
    row = [{"'}]; raise SystemExit # {checks}\n": 1}]
    assert trained_on(row).unpack_one(trained_on(row).pack_one(row)) == row


def test_rows_that_keep_changing_make_few_layouts():
    codec, before = RowCodec(b"y"), _layout.cache_info().misses
    for size in range(1, 2000):
        codec.pack([[np.zeros(size)]])
    assert 0 < _layout.cache_info().misses - before < 15


@repeatable
@given(VALUES, st.data())
def test_a_changed_byte_raises_only_a_wire_error(value, data):
    codec = trained_on([value, 1.0])
    packed = bytearray(codec.pack([[value, 1.0]]))
    packed[data.draw(st.integers(0, len(packed) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(WireError):
        codec.unpack(packed)
    with pytest.raises(WireError):
        codec.unpack(codec.pack([[value, 1.0]])[:-1])


def test_a_channel_that_reads_ahead_keeps_messages_apart():
    near, far = socket.socketpair()
    messages = [b"a" * size for size in (0, 1, 2**14 - 14, 3, 2**14, 2**15, 5)]
    with Channel(near) as sender, Channel(far, reads_ahead=True) as receiver:
        for message in messages:
            sender.send_bytes(message)
        assert [receiver.receive_bytes() for _ in messages] == messages
