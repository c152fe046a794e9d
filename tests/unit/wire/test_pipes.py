"""A channel whose messages take pipes."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from gymfleet.wire.channel import Channel
from gymfleet.wire.pipes import Pipes

MORE_THAN_A_PIPE_HOLDS = bytes(range(256)) * 4096


@pytest.fixture
def channels():
    near, far = (Channel(end, reads_ahead=True) for end in socket.socketpair())
    with near, far:
        with Pipes.offer(near.socket) as (pipes, ends):
            near.use_pipes(pipes)
            far.use_pipes(Pipes.open(ends, far.socket), seconds=0.01)
        yield near, far


def test_messages_of_any_size_keep_their_order_and_leave_the_socket_alone(channels):
    near, far = channels
    messages = [b"one", MORE_THAN_A_PIPE_HOLDS, b"", b"two"]
    with ThreadPoolExecutor() as pool:
        echoing = pool.submit(lambda: [far.send_bytes(it) for it in [far.receive_bytes() for _ in messages]])
        for message in messages:
            near.send_bytes(message)
        assert [near.receive_bytes() for _ in messages] == messages
    echoing.result()
    with pytest.raises(BlockingIOError):
        far.socket.recv(1, socket.MSG_DONTWAIT)


def test_a_cut_socket_ends_pipes_that_are_still_open_once_they_have_been_read(channels):
    near, far = channels
    far.send_bytes(b"last words")
    far.socket.shutdown(socket.SHUT_RDWR)
    assert near.receive_bytes() == b"last words"
    with pytest.raises(ConnectionError):
        near.receive_bytes()
    with pytest.raises(ConnectionError):
        near.send_bytes(MORE_THAN_A_PIPE_HOLDS)


@pytest.mark.parametrize("wait", [Channel.receive_bytes, lambda it: it.send_bytes(MORE_THAN_A_PIPE_HOLDS)])
def test_a_side_that_waits_is_called_back(channels, wait):
    _, far = channels
    far.while_waiting = iter([None, None]).__next__
    with pytest.raises(StopIteration):
        wait(far)


def test_another_process_s_descriptors_are_not_taken_for_the_pipes():
    with socket.socket() as lease, Pipes.offer(lease) as (pipes, ends), contextlib.closing(pipes):
        assert Pipes.open([(path, "pipe:[0]") for path, _ in ends], lease) is None
        assert Pipes.open([("/proc/0/fd/0", link) for _, link in ends], lease) is None
