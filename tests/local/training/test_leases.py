"""How a vector env comes by its simulators through Ray, and keeps going when they go."""

import concurrent.futures
import contextlib
import signal
import socket

import numpy as np
import psutil
import pytest
import ray
from gymnasium.vector import SyncVectorEnv

import gymfleet
from gymfleet.leasing import reservations
from gymfleet.leasing.holder import OneTimePort, PortAccess
from tests.local.commands import descendants
from tests.samples.sample_envs import Walk
from tests.support.vectors import assert_same
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
STILL = np.zeros((4, 2), np.float32)


def assert_walks(envs):
    theirs = SyncVectorEnv([Walk] * envs.num_envs)
    assert_same(envs.reset(seed=3)[0], theirs.reset(seed=3)[0])
    for _ in range(30):
        actions = theirs.action_space.sample()
        assert_same(envs.step(actions)[:4], theirs.step(actions)[:4])


def simulators_of(envs):
    envs.reset()
    return [psutil.Process(int(pid)) for pid in envs.step(STILL[: envs.num_envs])[4]["pid"][::2]]


def is_connected_to(simulator):
    ours = {connection.laddr for connection in psutil.Process().net_connections("tcp")}
    return any(connection.raddr in ours for connection in simulator.net_connections("tcp"))


def agent_of(simulator):
    return next(parent for parent in simulator.parents() if "gymfleet.agent" in parent.cmdline())


def test_steps_go_straight_to_the_simulators(fleet):
    with contextlib.closing(fleet.vector_env(4)) as envs:
        assert all(map(is_connected_to, simulators_of(envs)))
        holders = descendants("ray::Holder")
        assert len(holders) == 2
        for holder in holders:
            holder.send_signal(signal.SIGSTOP)
        try:
            assert_walks(envs)
        finally:
            for holder in holders:
                holder.send_signal(signal.SIGCONT)


def test_where_pods_cannot_be_reached_steps_go_through_ray(fleet, monkeypatch, caplog):
    monkeypatch.setattr(PortAccess, "dial", lambda access: None)
    monkeypatch.setattr(reservations.HolderReservation, "_relay_until", 0.0)
    with contextlib.closing(fleet.vector_env(4)) as envs:
        assert_walks(envs)
        simulators = simulators_of(envs)
        assert not any(map(is_connected_to, simulators))
        assert "cannot be reached, so steps go through Ray" in caplog.text
        simulators[1].kill()
        assert list(envs.step(STILL)[4]["fault"]) == [None, None, "crash", "crash"]
        assert_walks(envs)


def test_only_the_connection_with_the_secret_is_admitted():
    door = OneTimePort("127.0.0.1")
    address = door.access.host, door.access.port
    with socket.create_connection(address) as silent, socket.create_connection(address) as guessing:
        guessing.sendall(bytes(32))
        with door.access.dial() as invited, door.admit() as admitted:
            assert admitted.getpeername() == invited.getsockname()
        assert silent.recv(1) == guessing.recv(1) == b""
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)


def test_it_gets_all_its_simulators_or_holds_none(fleet, caplog, monkeypatch):
    monkeypatch.setattr("gymfleet.process.waiting._QUIET_SECONDS", 0.1)
    with pytest.raises(
        gymfleet.FleetTimeout, match=r"3 simulators are needed, and job has 2.*raise replicas"
    ):
        fleet.vector_env(5, wait_timeout=1)
    assert "has been waiting" in caplog.text
    with fleet.env() as first, concurrent.futures.ThreadPoolExecutor() as pool:
        first.reset()
        caplog.clear()
        waiting = pool.submit(fleet.vector_env, 4)
        wait_for(lambda: "2 simulators are needed at once" in caplog.text, "it to say what it waits for")
        with fleet.env(wait_timeout=60) as second:
            second.reset()
        assert not waiting.done()
        first.close()
        with contextlib.closing(waiting.result()) as envs:
            assert_walks(envs)


def test_the_slots_of_a_lost_worker_go_on_elsewhere(fleet):
    with contextlib.closing(fleet.vector_env(2)) as envs:
        [simulator] = simulators_of(envs)
        agent = agent_of(simulator)
        agent.kill()
        wait_for(lambda: not simulator.is_running(), "the simulator to go with its agent")
        *_, truncated, info = envs.step(STILL[:2])
        assert (truncated.tolist(), list(info["fault"])) == ([True, True], ["lost", "lost"])
        assert_walks(envs)
        assert envs.fault_counts == {"lost": 1}
    wait_for(
        lambda: sum(node["Alive"] for node in ray.nodes()) == 3 < len(ray.nodes()), "the worker to be back"
    )


def test_an_actor_that_holds_a_unit_steps_its_own_workers_simulator(fleet):
    @ray.remote(resources={fleet.resource: 1})
    class Trainer:
        def agents(self, fleet):
            self.envs = fleet.vector_env(2, wait_timeout=60)
            self.envs.reset()
            simulator = psutil.Process(int(self.envs.step(np.zeros((2, 2)))[4]["pid"][0]))
            return [
                next(p.pid for p in process.parents() if "gymfleet.agent" in p.cmdline())
                for process in (simulator, psutil.Process())
            ]

    trainer = Trainer.remote()
    simulators_agent, own_agent = ray.get(trainer.agents.remote(fleet), timeout=120)
    assert simulators_agent == own_agent
    assert not descendants("ray::Holder")
    ray.kill(trainer)
