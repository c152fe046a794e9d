import collections
import contextlib
import enum
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from gymfleet.wire import channel
from gymfleet.wire.channel import Channel
from gymfleet.wire.lease_messages import Reset, Results
from gymfleet.wire.messages import from_bytes
from gymfleet.wire.shared_buffer import OfferedBuffer, SharedBuffer
from gymfleet.wire.spaces import describe_space, restore_space
from gymfleet.wire.values import WireError, decode, encode
from tests.samples.sample_envs import any_space
from tests.support.episodes import assert_identical

repeatable = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
ARRAYS = hnp.arrays(hnp.scalar_dtypes(), hnp.array_shapes(min_dims=0, min_side=0, max_side=3))
LEAVES = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.binary(), ARRAYS)
VALUES = st.recursive(
    LEAVES | hnp.scalar_dtypes().flatmap(hnp.from_dtype),
    lambda inner: (
        st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text() | st.integers(), inner)
    ),
    max_leaves=8,
)
SPACES = [
    *any_space().values(),
    spaces.Box(np.array([-np.inf, 0]), np.array([1, np.inf]), dtype=np.float64),
    spaces.Box(-5, 5, (2,), np.int8),
    spaces.Box(0, 1, (2,), np.bool_),
    spaces.Box(0, 2**40 + 1, (1,), np.uint64),
    spaces.Discrete(3, start=2, dtype=np.int16),
    spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, 1], [-2, 0]]),
    spaces.MultiBinary(3),
    spaces.Text(4, min_length=0, charset="zyx"),
    spaces.Dict([("z", spaces.Discrete(2)), ("a", spaces.Discrete(3))]),
    spaces.Graph(spaces.Discrete(2), None),
]


@repeatable
@given(VALUES)
def test_values_come_back_identical(value):
    assert_identical(decode(encode(value)), value)


@pytest.mark.parametrize(
    "value",
    [
        np.arange(24).reshape(2, 3, 4)[::-1, :, ::2].T,
        np.array([(1, [2.5, 3])], dtype=[("a", "i1"), ("b", "f4", (2,))]),
        np.array([[None, "a"], [1, {"b": 2}]], dtype=object),
        np.array(["ab", "é"]),
        np.str_("ab"),
        np.str_(""),
        {(1, 2): {3, 4}, None: frozenset("a"), 1.5: 2j},
        -(2**200),
        "\udc80",
    ],
    ids=ascii,
)
def test_unusual_values(value):
    assert_identical(decode(encode(value)), value)


def test_subclasses_arrive_as_their_base():
    point = collections.namedtuple("Point", "x y")
    value = collections.OrderedDict(a=point(1, 2), b=enum.IntEnum("E", "one").one, c=collections.deque([1]))
    assert_identical(decode(encode(value)), {"a": (1, 2), "b": 1, "c": [1]})


def test_arrays_arrive_writable():
    assert decode(encode(np.zeros(2))).flags.writeable


@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
def test_spaces_come_back_equal_and_sample_alike(space):
    restored = restore_space(decode(encode(describe_space(space))))
    assert (restored, repr(restored)) == (space, repr(space))
    space.seed(1)
    restored.seed(1)
    assert_identical(decode(encode(restored.sample())), space.sample())


def test_what_is_not_data_is_refused_by_name():
    with pytest.raises(WireError, match=r"builtins\.object cannot be sent"):
        encode({"a": (object(),)})
    with pytest.raises(WireError, match="MaskedArray cannot be sent"):
        encode(np.ma.array([1, 2], mask=[True, False]))
    loop = []
    loop.append((loop,))
    with pytest.raises(WireError, match="nested"):
        encode(loop)


@repeatable
@given(st.data())
def test_a_cut_message_is_refused(data):
    whole = Reset([0], [np.arange(3), (1, 2)]).to_bytes()
    with pytest.raises(WireError):
        from_bytes(whole[: data.draw(st.integers(0, len(whole) - 1))])


def test_another_protocol_version_says_so():
    with pytest.raises(WireError, match="speaks protocol 99 and this one 3"):
        from_bytes(encode([99, "Reset", {}]))


def test_an_oversized_frame_is_refused_before_it_is_read():
    near, far = socket.socketpair()
    with near, Channel(far) as receiver:
        near.sendall((channel.MAX_MESSAGE_BYTES + 1).to_bytes(4, "big"))
        with pytest.raises(WireError, match="over the limit of 256 MiB"):
            receiver.receive()


@pytest.mark.parametrize("dtype", ["u1", ">i4", "f8", "?"])
def test_large_arrays_follow_the_message_uncopied_and_come_back_identical(dtype):
    frames = np.random.default_rng(0).integers(0, 2, (4, 200, 100)).astype(dtype)
    rows = [
        [frames[0], {"depth": frames[1].T, "pair": (frames[2], 1)}],
        [frames[3][::-1], {"depth": frames[2].T, "pair": None}],
    ]
    parts = Results(rows, {}).to_parts()
    assert len(parts[0]) < 1000
    assert np.shares_memory(np.asarray(parts[1]), frames)
    near, far = socket.socketpair()
    with Channel(near) as sender, Channel(far) as receiver, ThreadPoolExecutor(1) as pool:
        pool.submit(sender.send_bytes, *parts)
        back = receiver.receive().rows
    assert_identical(back, rows)
    assert back[0][0].flags.writeable
    assert back[0][0].flags.owndata
    for cut in (1, 10, len(parts[0]), -1):
        with pytest.raises(WireError):
            from_bytes(b"".join(parts)[:cut])


def test_a_large_answer_goes_through_shared_memory_only_where_the_offer_can_be_opened():
    near, far = map(Channel, socket.socketpair())
    with near, far, contextlib.closing(OfferedBuffer()) as near.shared:
        assert SharedBuffer.open(near.shared.path, "another-name") is None
        far.shared = SharedBuffer.open(near.shared.path, near.shared.name)
        frames = [np.full((600, 600, 3), shade, np.uint8) for shade in (1, 2)]
        received = []
        for frame in frames:  # more than a socket would take without a reader
            far.send_shared(*Results([[frame]], {}).to_parts())
            received.append(near.receive().rows[0][0])
    np.testing.assert_array_equal(received, frames)
