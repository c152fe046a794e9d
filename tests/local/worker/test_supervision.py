"""What is healthy, what a lease guarantees, and when a worker gives up."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest

from gymfleet.leasing.lease import SimulatorGone
from gymfleet.wire import progress
from gymfleet.wire.actions import unpack_actions
from gymfleet.wire.channel import MAX_MESSAGE_BYTES, Channel
from gymfleet.wire.lease_messages import Reset, Step
from gymfleet.wire.messages import Failure
from gymfleet.worker.display import start_display
from gymfleet.worker.memory_guard import guard_memory
from tests.local.supervised import ACTIONS, play, supervised
from tests.samples.unruly_envs import Unruly
from tests.support.episodes import assert_identical
from tests.support.jobs import unruly
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
TIGHT = {"stepTimeoutSeconds": 1, "resetTimeoutSeconds": 1, "probePeriodSeconds": 0.1}
# Takes a lease, begins an episode, and forks a child that keeps the sockets open.
HOLDER = """
import os, sys, time
from gymfleet.leasing.lease import LeasedSimulator
from gymfleet.wire.channel import Channel
from gymfleet.wire.lease_messages import Reset
agent = Channel.dial(sys.argv[1], 60)
simulator = LeasedSimulator.accept(agent, agent.receive())
simulator.run(Reset([0], [1]))
if os.fork():
    print("holding", flush=True)
time.sleep(600)
"""


def wait_for_probes(worker, count):
    header = worker.supervisor.process.progress.header
    enough = header[progress.TICKS] + 2 * count
    wait_for(lambda: header[progress.TICKS] >= enough, f"{count} probes")


def test_slow_steps_idleness_and_a_slow_policy_are_healthy_and_probes_change_nothing():
    env = unruly({"step *": "slow"}, physics=True) | {"type": "pybullet"}
    with supervised(env=env, health=TIGHT, envsPerSimulator=3) as worker:
        wait_for(lambda: worker.supervisor.idle, "the simulator")
        wait_for_probes(worker, 15)
        simulator, slots = worker.lease(), [0, 1, 2]
        simulator.run(Reset(slots, [4] * 3))
        wait_for_probes(worker, 15)
        # One batch of three slow steps takes longer than the deadline, which is for each.
        rows = [simulator.run(Step(slots, [action] * 3)) for action in ACTIONS]
        assert worker.faults == []
    plain = Unruly()
    plain.reset(seed=4)
    assert_identical([batch[2][0] for batch in rows], [plain.step(action)[0] for action in ACTIONS])


def test_a_holder_that_is_slow_to_read_a_large_reply_is_healthy():
    with supervised(env={"id": "CartPole-v1"}, rendering={"observe": "pixels"}, health=TIGHT) as worker:
        channel = worker.lease().channel
        channel.send(Reset([0], [1]))
        wait_for_probes(worker, 15)
        assert channel.receive().rows[0][0].shape == (400, 600, 3)
        assert worker.faults == []


def test_an_idle_simulator_that_is_frozen_is_replaced():
    with supervised(env=unruly({}), health=TIGHT) as worker:
        wait_for(lambda: worker.supervisor.idle, "the simulator")
        os.kill(frozen := worker.supervisor.process.pid, signal.SIGSTOP)
        assert worker.next_fault().kind == "hang"
        assert play(worker.lease(), seed=1)[0]["pid"] != frozen


@pytest.mark.usefixtures("xvfb")
def test_an_idle_simulator_is_rebuilt_when_its_display_restarts(tmp_path):
    display, variables = start_display(tmp_path)
    with contextlib.ExitStack() as stack:
        stack.callback(display.stop)
        worker = stack.enter_context(
            supervised(variables, env=unruly({}), rendering={"mode": "xvfb"}, health=TIGHT)
        )
        wait_for(lambda: worker.supervisor.idle, "the simulator")
        before = worker.supervisor.process.pid
        display.stop()
        stack.callback(start_display(tmp_path, variables["DISPLAY"])[0].stop)
        fault = worker.next_fault()
        assert (fault.kind, fault.phase) == ("lost", "probe")
        assert play(worker.lease(), seed=1)[0]["pid"] != before


@pytest.mark.parametrize(("how", "signal_name"), [("segfault", "SIGSEGV"), ("unsendable_end", None)])
def test_a_report_has_the_guilty_envs_own_actions_and_names_its_neighbours(how, signal_name):
    with supervised(env=unruly({"step 77": how}), envsPerSimulator=3) as worker:
        simulator = worker.lease()
        play(simulator, seed=3, index=9, slot=1)
        simulator.run(Reset([0, 1], [1, 77], [10, 11]))
        with pytest.raises(SimulatorGone) as gone:  # noqa: PT012
            for action in ACTIONS:
                simulator.run(Step([0, 1], [-action, action]))
    fault = gone.value.fault
    assert (fault.episode, fault.episodes, fault.signal, fault.earlier_episodes) == (
        11,
        (10, 11),
        signal_name,
        1,
    )
    assert_identical(unpack_actions(fault.packed_actions), ACTIONS[:3])


def test_a_dead_holders_lease_returns_and_the_next_holder_gets_clean_envs(tmp_path):
    address = str(tmp_path / "agent")
    with supervised(env=unruly({})) as worker, socket.create_server(address, family=socket.AF_UNIX) as agent:
        first = worker.lease()
        clean, _ = play(first, seed=1)
        first.close()
        holder = subprocess.Popen(
            [sys.executable, "-c", HOLDER, address], stdout=subprocess.PIPE, process_group=0
        )
        try:
            worker.lend(Channel(agent.accept()[0]))
            assert holder.stdout.readline() == b"holding\n"
            holder.kill()
            wait_for(lambda: worker.supervisor.idle, "the lease to return", timeout=10)
            assert play(worker.lease(), seed=1)[0] == clean
            assert worker.faults == []
        finally:
            os.killpg(holder.pid, signal.SIGKILL)
            holder.communicate()


def test_a_closed_lease_returns_though_a_child_of_its_holder_has_the_socket():
    with supervised(env=unruly({})) as worker:
        simulator = worker.lease()
        with simulator.channel.socket.dup():
            simulator.close()
            wait_for(lambda: worker.supervisor.idle, "the lease to return", timeout=10)


def test_leases_that_are_never_used_do_not_pass_for_a_hang():
    with supervised(env=unruly({}), health={"stepTimeoutSeconds": 1, "probePeriodSeconds": 0.5}) as worker:
        worker.lease().close()
        header = worker.supervisor.process.progress.header
        enough = header[progress.TICKS] + 8
        wait_for(lambda: worker.lease().close() or header[progress.TICKS] >= enough, "probes", timeout=20)
        assert worker.faults == []


def test_frames_that_are_garbage_cut_short_or_too_large_do_a_simulator_no_harm():
    with supervised(env=unruly({})) as worker:
        simulator = worker.lease()
        pid = play(simulator, seed=1)[0]["pid"]
        simulator.channel.send_bytes(b"\xc1 is not a message")
        assert isinstance(simulator.channel.receive(), Failure)
        for bad in ((MAX_MESSAGE_BYTES + 1).to_bytes(4, "big"), (100).to_bytes(4, "big") + b"half"):
            simulator.channel.socket.sendall(bad)
            simulator.close()
            simulator = worker.lease()
        assert (play(simulator, seed=1)[0]["pid"], worker.faults) == (pid, [])


def test_recycling_after_each_episode_gives_an_env_that_was_never_reset():
    with supervised(env=unruly({}), health={"recycle": {"afterEpisodes": 1}}) as worker:
        simulator = worker.lease()
        assert (play(simulator, seed=1)[0]["resets"], simulator.spent) == (1, True)


def test_an_env_that_cannot_start_makes_its_worker_unfit_until_it_can(tmp_path):
    (tmp_path / "mended.py").write_text("raise OSError('no licence')")
    variables = {"PYTHONPATH": str(tmp_path)}
    with supervised(variables, env={"id": "CartPole-v1", "imports": ["mended"]}) as worker:
        unfit = wait_for(lambda: worker.supervisor.failures.unfit, "the worker to be unfit")
        assert (unfit.message, unfit) == ("building the env raised OSError: no licence", worker.faults[2])
        (tmp_path / "mended.py").write_text("")
        wait_for(lambda: not worker.supervisor.failures.unfit, "the worker to be fit again")
        worker.lease()


def test_a_seed_that_fails_the_trial_does_not_keep_the_env_from_starting():
    with supervised(env=unruly({"reset 0": "abort"})) as worker:
        assert len(play(worker.lease(), seed=1)[1]) == 7


class SimulatorsOwnMemory:
    """A budget of which nothing but the simulator takes anything. The cluster tier has a real cgroup."""

    limit, stat = 400 * 2**20, None

    def __init__(self, supervisor):
        self.used = lambda: supervisor.process.memory if supervisor.process else 0


def test_a_simulator_that_outgrows_memory_in_one_step_is_killed_and_says_so():
    with supervised(env=unruly({"step 77": "leak_without_end"})) as worker:
        arguments = ([worker.supervisor], SimulatorsOwnMemory(worker.supervisor), worker.site.stopping)
        threading.Thread(target=guard_memory, args=arguments).start()
        with pytest.raises(SimulatorGone) as gone:
            play(worker.lease(), seed=77)
        assert (gone.value.fault.kind, gone.value.fault.seed) == ("crash", 77)
        assert "killed for its memory" in gone.value.fault.message
        assert len(play(worker.lease(), seed=1)[1]) == 7


@pytest.mark.parametrize("flaw", ["global", "constructor"])
def test_no_two_episodes_share_draws_from_the_global_generators(flaw):
    spec = {"env": {"factory": "unruly_envs:Careless", "kwargs": {"flaw": flaw}}, "envsPerSimulator": 2}
    episodes = {}
    # Episode 2 is begun in one simulator and runs again in another, beside another neighbour.
    for seeds in ([1, 2], [3, 2]):
        with supervised(**spec) as worker:
            simulator = worker.lease()
            batches = [simulator.run(Reset([0, 1], seeds))] + [
                simulator.run(Step([0, 1], [0, 0])) for _ in range(4)
            ]
        episodes |= {seed: [batch[slot][0] for batch in batches] for slot, seed in enumerate(seeds)}
    draws = np.ravel(list(episodes.values()))
    assert len(set(draws)) == len(draws) == 30
