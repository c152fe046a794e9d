"""The quick ways to step are in use. The general ones give the same results, so no other test can tell."""

import contextlib
import socket
import threading
from unittest import mock

import pytest

from gymfleet.leasing import lease
from gymfleet.leasing.lease import LeasedSimulator, SimulatorGone
from gymfleet.policies.packing import pack
from gymfleet.sampling.orders import Order
from gymfleet.sampling.runner import Runner
from gymfleet.sampling.sinks import EpisodeSink
from gymfleet.simulator import serve
from gymfleet.wire import layouts, messages
from gymfleet.wire.channel import Channel
from gymfleet.wire.lease_messages import STEP_ROWS, STEPPED_ROWS, Reset
from gymfleet.wire.pipes import Pipes
from tests.local.in_process import workers_in_process
from tests.local.supervised import fleet_without_ray, supervised
from tests.unit.simulator.in_process import envs_of

STEPS = 200
# Its episodes last 200 steps, and its actions and observations are arrays.
PENDULUM = {"id": "Pendulum-v1"}
# A layout is learnt from the first rows, and an episode's start and end are ordinary messages.
FEW = 10


def counted(owner, name):
    return mock.patch.object(owner, name, wraps=getattr(owner, name))


@pytest.fixture(autouse=True)
def untrained_codecs():
    """The rows of earlier tests would make a codec slow to learn."""
    for codec in (STEP_ROWS, STEPPED_ROWS):
        vars(codec).update(vars(layouts.RowCodec(codec.tag)))


def test_a_runner_builds_no_message_for_the_steps_of_a_lone_episode():
    with workers_in_process(env=PENDULUM):
        runner = Runner("", [], None, None)
        with counted(lease, "Step") as built, counted(lease, "from_bytes") as read:
            report = runner.advance(Order(EpisodeSink(seconds=60), indices=[0]), 1, 0, pack("random"), None)
        runner._lease.close()
    assert [receipt.steps for receipt in report.receipts] == [STEPS]
    assert max(built.call_count, read.call_count) < FEW


def test_a_simulator_builds_no_message_for_the_steps_of_a_lone_episode():
    def serve_holder():
        with Channel(far) as holder, contextlib.suppress(serve._Gone):
            serve.Server(None, envs._recipe, envs._progress, envs)._serve_holder(holder)

    near, far = socket.socketpair()
    with (
        envs_of(**PENDULUM) as (_, envs),
        counted(serve, "from_bytes") as read,
        counted(serve, "Results") as built,
    ):
        actions = envs.env_slots.slots[0].env.action_space
        server = threading.Thread(target=serve_holder)
        server.start()
        with contextlib.closing(LeasedSimulator(near, mock.Mock(), [])) as simulator:
            simulator.run(Reset([0], [0]))
            rows = [simulator.step(0, actions.sample()) for _ in range(STEPS)]
            assert isinstance(simulator.channel._way, Pipes)
        server.join()
    assert rows[-1][3]
    assert max(built.call_count, read.call_count) < FEW


def test_after_an_error_in_the_middle_of_a_step_its_answer_is_not_taken_for_the_next():
    with supervised(env=PENDULUM) as worker, contextlib.closing(worker.lease()) as simulator:
        simulator.run(Reset([0], [0]))
        simulator.step(0, [0.0])

        def fail_once_the_answer_has_come():
            assert simulator.channel._way._readable.poll()
            raise KeyError

        simulator.meanwhile = fail_once_the_answer_has_come
        with pytest.raises(KeyError):
            simulator.step(0, [0.0])
        simulator.meanwhile = None
        with pytest.raises(SimulatorGone):
            simulator.run(Reset([0], [1]))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_the_steps_of_several_envs_travel_by_their_layouts(mode):
    with fleet_without_ray(1, env=PENDULUM, envsPerSimulator=3) as fleet:
        envs = fleet.vector_env(3, autoreset_mode=mode)
        envs.reset(seed=0)
        with counted(messages, "encode_parts") as encoded, counted(messages, "decode") as decoded:
            for _ in range(STEPS):
                envs.step(envs.action_space.sample())
    assert max(encoded.call_count, decoded.call_count) < FEW
