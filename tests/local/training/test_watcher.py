"""What the watcher makes of a real Ray cluster, under each kind of client."""

import contextlib
import os
import socket
import threading

import pytest
import ray

from gymfleet.errors import FleetTimeout
from gymfleet.host.watcher import Watcher
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def new_watcher(address=None):
    return Watcher(address or ray.get_runtime_context().gcs_address, "default/job")


def report_when(holds, meanwhile=lambda: None):
    watcher = new_watcher()

    def look():
        meanwhile()
        watcher.sample()
        return (report := watcher.report()).fresh and holds(report) and report

    return wait_for(look, watcher.report, 60, period=0.2)


def lacking(count, resources):
    return lambda report: [(each.count, each.resources) for each in report.unmet] == [(count, resources)]


@contextlib.contextmanager
def waiting(ask):
    """While `ask` waits for simulators, until it times out."""

    def until_it_gives_up():
        with contextlib.suppress(FleetTimeout):
            ask()

    (thread := threading.Thread(target=until_it_gives_up)).start()
    yield
    thread.join()


def test_a_vector_env_lacks_only_what_is_not_free(fleet):
    with waiting(lambda: fleet.vector_env(10, wait_timeout=8)):
        assert report_when(lacking(3, {fleet.resource: 1})).workers == 2
    report_when(lambda report: not report.unmet)


def test_rllib_asks_for_all_its_runners(fleet):
    from ray.rllib.algorithms.ppo import PPOConfig

    from gymfleet.integrations.rllib import configure

    with waiting(lambda: configure(PPOConfig().env_runners(num_env_runners=6), fleet, wait_timeout=8)):
        assert report_when(lacking(4, {fleet.resource: 1})).workers == 2


def test_plain_actors_are_demand_and_keep_their_workers_busy(fleet):
    actors = [ray.remote(resources={fleet.resource: 1})(type("Plain", (), {})).remote() for _ in range(3)]
    report = report_when(lacking(1, {fleet.resource: 1, "CPU": 1}))
    assert (list(report.idle_seconds.values()), report.calm_seconds) == ([0, 0], 0)
    for actor in actors:
        ray.kill(actor)
    assert len(report_when(lambda report: all(report.idle_seconds.values())).idle_seconds) == 2


def test_a_sampler_without_a_size_wishes_for_what_its_episodes_can_use(fleet, monkeypatch):
    monkeypatch.setattr(fleet.provider.workers, "local", False)  # nobody asks a local fleet to grow
    with fleet.sampler() as sampler:
        episodes = sampler.episodes(10**6)

        def sample_until_it_has_wished_again():
            key, store = fleet.resource.encode(), ray.experimental.internal_kv
            before = store._internal_kv_get(key, namespace=b"gymfleet-wishes")
            while store._internal_kv_get(key, namespace=b"gymfleet-wishes") == before:
                next(episodes)

        report = report_when(lambda report: report.wish, sample_until_it_has_wished_again)
    assert 400_000 < report.wish <= 500_000
    assert not report.unmet


def test_no_head_a_wrong_token_and_another_version_are_told_apart(fleet, monkeypatch):
    def trouble(address=None):
        (watcher := new_watcher(address)).sample()
        return watcher.report()

    assert trouble().reason == ""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert trouble(f"127.0.0.1:{closed.getsockname()[1]}").reason == "RayUnreachable"
    with monkeypatch.context() as patch:
        patch.setitem(os.environ, "RAY_AUTH_TOKEN", "0" * 64)
        assert trouble().reason == "RayTokenRefused"
    real = ray.__version__
    monkeypatch.setattr(ray, "__version__", "2.50.0")
    report = trouble()
    assert report.reason == "RayVersionMismatch"
    assert f"the head has Ray {real} on Python 3.11" in report.message
    assert "the job's image Ray 2.50.0" in report.message
