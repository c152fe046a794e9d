"""Policies behind vla-eval's real server, and behind stand-ins for openpi's and GR00T's."""

import contextlib
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import gymfleet
from gymfleet.raycompat.node import is_listening
from tests.local.commands import descendants
from tests.samples.model_policies import plan
from tests.support.episodes import assert_identical
from tests.support.planned import assert_as_planned, plain_episode
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
KEY = "sk-0123456789"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def server(protocol, *trouble, **more):
    adapter = {"adapter": "model_policies:adapter"} if protocol != "vla-eval" else {}
    command = ["python", "policy_servers.py", protocol, *trouble]
    unprobed = {"oneEpisodeAtATime": False} if trouble else {}  # the trouble is meant for an episode
    return {"protocol": protocol, "command": command, "port": free_port(), **adapter, **unprobed, **more}


@contextlib.contextmanager
def running(folder, protocol, port, **variables):
    command = [sys.executable, "policy_servers.py", protocol]
    with subprocess.Popen(command, cwd=folder, env=os.environ | {"PORT": str(port)} | variables) as process:
        try:
            wait_for(lambda: is_listening(f"127.0.0.1:{port}"), "the server")
            yield f"ws://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture(scope="module")
def openpi_url(fleet, folder):
    with running(folder, "openpi", free_port(), GYMFLEET_SERVER_KEY=KEY) as url:
        yield url


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_openpis_own_client_agrees_with_the_stand_in(openpi_url):
    from openpi_client.websocket_client_policy import WebsocketClientPolicy

    client = WebsocketClientPolicy(openpi_url, api_key=KEY)
    request = {"observation": np.ones(2, np.float32), "image": np.eye(3, dtype=np.uint8), "gain": np.int16(3)}
    reply = client.infer(request)
    assert client.get_server_metadata() == {"model": "plan"}
    assert_identical([reply["request"], reply["actions"]], [request, plan(request["observation"], 0)])
    with pytest.raises(RuntimeError, match=r"(?s)Error in inference server.*KeyError"):
        client.infer({})


@pytest.mark.parametrize("protocol", ["openpi", "vla-eval", "gr00t"])
@pytest.mark.parametrize(
    "trouble",
    ["killed", *(pytest.param(it, marks=pytest.mark.long) for it in ("hangs", "raises", "shape"))],
)
def test_episodes_are_those_of_a_plain_loop_although_the_server_fails_once(
    fleet, tmp_path, protocol, trouble
):
    settings = server(protocol, trouble, tmp_path / "failed", timeout_seconds=5)
    with fleet.sampler(server=settings, chunk=2) as sampler:
        episodes = list(sampler.episodes(12))
        assert not sampler.faults
        # Only vla-eval's server remembers, so only there must an episode run again.
        assert bool(sampler.retries) == (protocol == "vla-eval")
    assert (tmp_path / "failed").exists()
    assert_as_planned(episodes, 12, chunk=2)
    for episode in episodes if protocol != "vla-eval" else ():
        draws = np.random.default_rng([episode.seed, 1]).random(12)
        assert episode.extras["draw"].tolist() == [draws[step // 2] for step in range(len(episode))]
    assert not descendants(f"policy_servers.py {protocol} {trouble}")


def test_a_server_with_one_memory_gets_one_episode_at_a_time(fleet):
    settings = server("vla-eval", "one-memory", oneEpisodeAtATime=None)
    with fleet.sampler(server=settings) as sampler, pytest.warns(UserWarning, match="run one at a time"):
        assert_as_planned(sampler.episodes(12), 12, chunk=1)


def test_a_server_that_keeps_episodes_apart_gets_all_envs(fleet):
    with fleet.sampler(server=server("vla-eval")) as sampler:
        fragments = sampler.fragments(4)
        wait_for(
            lambda: (
                next(fragments) and [it.width for it in sampler._lazy.player._runners if it.leased] == [2, 2]
            ),
            "both",
            period=0,
        )


def test_fragments_of_an_episode_that_the_server_has_forgotten_end_marked(fleet, tmp_path):
    with fleet.sampler(server=server("vla-eval", "killed", tmp_path / "failed")) as sampler:
        fragments = list(sampler.fragments(4, total=100))
        assert not sampler.faults
    cut = [fragment for fragment in fragments if fragment.fault]
    assert cut
    assert all(fragment.truncated and "vla-eval server" in fragment.fault.message for fragment in cut)
    for fragment in fragments:
        actions = plain_episode(fragment.index, 1)[1][fragment.start :][: len(fragment)]
        np.testing.assert_array_equal(fragment.actions, actions)


@pytest.mark.parametrize(
    ("protocol", "trouble", "words"),
    [
        ("openpi", "raises", r"failed \d+ times.*answered with an error: RuntimeError: CUDA.*\[the key\]"),
        ("vla-eval", "shape", r"failed 5 times.*must have shape \(2,\) or \(at least 1, 2\), not \(4, 7\)"),
        pytest.param("openpi", "hangs", r"did not answer within 2 s", marks=pytest.mark.long),
        ("openpi", None, r"ended 3 times in a row.*exited with status 1: KeyError: 'other'"),
    ],
)
def test_a_server_that_keeps_failing_is_named_and_its_key_is_not(fleet, protocol, trouble, words):
    settings = server(
        protocol, trouble or "", key=f"{KEY}\n", timeout_seconds=2 if trouble == "hangs" else 60
    )
    if not trouble:
        settings["command"][2] = "other"
    with fleet.sampler(server=settings) as sampler:
        with pytest.raises(gymfleet.PolicyError, match=words) as raised:
            list(sampler.episodes(4))
        assert not sampler.faults
    assert f"the {protocol} server at ws://127.0.0.1:{settings['port']}" in raised.value.message
    assert KEY not in str(raised.value)


@pytest.mark.parametrize("protocol", ["openpi", "vla-eval"])
def test_arrays_and_text_reach_the_server_unchanged(fleet, openpi_url, protocol):
    frame = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)[:, ::-1]

    def adapter(observation, context, infer):
        reply = infer({"observation": observation, "images": {"wrist": frame}, "text": context.instruction})
        return gymfleet.PolicyOutput(
            reply["actions"][0], {"text": reply["request"]["text"]} | reply["request"]["images"]
        )

    settings = (
        {"protocol": protocol, "url": openpi_url, "key": KEY} if protocol == "openpi" else server(protocol)
    )
    with fleet.sampler(server=settings | {"adapter": adapter}) as sampler:
        [episode] = sampler.episodes(1)
    assert_identical(episode.extras["wrist"][0], frame)
    assert episode.extras["text"][0] == "walk home"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"key": "other"}, r"refused the key \(HTTP status 401\)"),
        ({"protocol": "vla-eval", "key": KEY}, r"check server\.protocol"),
        ({"url": "ws://127.0.0.1:9", "startTimeoutSeconds": 1}, "gave up after 1 s.*Connection refused"),
        ({"key": KEY, "adapter": "model_policies:plan"}, "the adapter of the openpi server.*TypeError"),
    ],
)
def test_a_server_that_cannot_be_used_is_an_error_with_the_cause(fleet, openpi_url, settings, words):
    with (
        fleet.sampler(server={"protocol": "openpi", "url": openpi_url} | settings) as sampler,
        pytest.raises(gymfleet.PolicyError, match=words),
    ):
        next(sampler.episodes(1))


@pytest.mark.long
def test_an_adapter_that_hangs_is_named_with_its_stack(fleet, openpi_url):
    settings = {"protocol": "openpi", "url": openpi_url, "key": KEY, "timeout_seconds": 2}
    with (
        fleet.sampler(server=settings | {"adapter": lambda *_: time.sleep(3600)}) as sampler,
        pytest.raises(gymfleet.PolicyError, match=r"(?s)adapter of the openpi.*within 13 s.*<lambda>"),
    ):
        next(sampler.episodes(1))


def test_a_command_is_not_started_on_a_port_that_another_server_has(fleet, openpi_url):
    settings = server("openpi", port=int(openpi_url.rpartition(":")[2]))
    with fleet.sampler(server=settings) as sampler, pytest.raises(gymfleet.PolicyError, match="else listens"):
        next(sampler.episodes(1))


@pytest.mark.long
def test_a_servers_chunk_is_varied(fleet, openpi_url):
    settings = {"protocol": "openpi", "url": openpi_url, "key": KEY, "adapter": "model_policies:adapter"}
    results = fleet.evaluate(
        {"served": {"server": settings, "chunk": 4}}, seeds=[gymfleet.episode_seed(0, 0)], vary={"chunk": [1]}
    )
    [varied] = results["variations"]
    returns = [varied["mean_return"], varied["as_written"]["mean_return"]]
    assert returns == pytest.approx([plain_episode(0, chunk)[2].sum() for chunk in (1, 4)])
    assert varied["difference"]
