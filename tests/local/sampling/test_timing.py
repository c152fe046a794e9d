"""To which share a runner counts the time that it loses."""

import contextlib
import os
import signal
import time
from unittest import mock

import pytest

from gymfleet.policies.interface import ONE_CALL, LoadedPolicy
from gymfleet.policies.outage import PolicyUnavailable
from gymfleet.policies.packing import pack
from gymfleet.sampling import player
from gymfleet.sampling.orders import Order
from gymfleet.sampling.runner import Runner
from gymfleet.sampling.sinks import EpisodeSink
from gymfleet.worker.simulator_process import SimulatorProcess
from tests.local.in_process import Loader, workers_in_process
from tests.support.datasets import run_at
from tests.support.jobs import make_job


class Troubled(LoadedPolicy):
    """Calls `trouble` in place of its third answer."""

    def __init__(self, trouble):
        self._trouble, self._calls = trouble, 0

    def choose(self, episodes):
        self._calls += 1
        if self._calls == 3:
            self._trouble()
        episodes[0].planned = [(0, {}, None)]
        return ONE_CALL


@pytest.fixture
def simulators():
    """The simulators' processes, in the order of their builds."""
    with (
        mock.patch.object(
            SimulatorProcess, "end_build", autospec=True, side_effect=SimulatorProcess.end_build
        ) as ended,
        workers_in_process(env={"id": "CartPole-v1"}),
    ):
        yield lambda: [call.args[0] for call in ended.call_args_list]


def two_timings(trouble):
    runner = Runner("", [], None, None)
    with mock.patch.object(Loader, "load", return_value=Troubled(trouble)):
        orders = (Order(EpisodeSink(), indices=[index]) for index in range(2))
        timings = [runner.advance(order, 1, 0, pack("random"), None).timing for order in orders]
    with contextlib.closing(runner._lease):
        return timings


def test_the_wait_for_an_answer_that_never_comes_is_an_outage_and_not_gymfleets_cost(simulators):
    def time_out():
        time.sleep(2)
        raise PolicyUnavailable("no answer")

    timing, _ = two_timings(time_out)
    assert timing.outage >= 2 > timing.simulators


def test_the_wait_for_a_simulator_after_a_fault_counts_as_replacing(simulators):
    first, second = two_timings(lambda: os.kill(simulators()[-1].pid, signal.SIGKILL))
    assert second.replacing >= simulators()[-1].build_seconds > first.replacing == second.idle == 0


def test_a_players_steps_are_counted_whatever_the_chunk(tmp_path):
    spec = {
        "env": {"id": "Pendulum-v1"},
        "evaluate": {"episodes": 2, "policies": [{"name": "a", "chunk": 8}]},
    }
    with (
        workers_in_process(**spec) as workers,
        run_at(tmp_path, make_job(**spec), "never") as run,
        mock.patch.object(player, "TimeAnalysis", wraps=player.TimeAnalysis) as analysis,
    ):
        run.play(workers)
    timing = analysis.call_args.args[0]
    assert (timing.steps, timing.rows) == (400, 50)
