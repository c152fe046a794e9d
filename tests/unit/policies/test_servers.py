"""A served policy without Ray, against vla-eval's real server and a stand-in for openpi's."""

import asyncio
import contextlib
import itertools
import sys
import threading
import time
from types import SimpleNamespace
from unittest.mock import MagicMock

import msgpack
import numpy as np
import pytest
from vla_eval.model_servers.lerobot import LeRobotModelServer
from vla_eval.model_servers.mme_vla import MmeVlaModelServer
from vla_eval.model_servers.pi0 import Pi0ModelServer
from vla_eval.model_servers.predict import PredictModelServer

from gymfleet.episodes.recording import Recording
from gymfleet.errors import PolicyError
from gymfleet.policies.interface import PolicyOutput
from gymfleet.policies.outage import PolicyUnavailable
from tests.unit.policies.conftest import answer

TOP, WRIST = np.random.default_rng(0).integers(1, 255, (2, 6, 8, 3), np.uint8)
JOINTS = np.array([0.5, 1.5])
SEEN = {"top": TOP, "wrist": WRIST, "state": JOINTS}


def episode_of(observation, slot=0, instruction="lift it"):
    return Recording(slot, 0, slot, [observation], infos=[{}], instruction=instruction)


def step(policy, episode, observation):
    """Returns the action for that observation."""
    episode.observations = [observation]
    answer(policy, episode)
    episode.actions.append(episode.planned.pop()[0])
    return episode.actions[-1].item()


@pytest.fixture
def pi0(monkeypatch):
    """Makes vla-eval's own pi0 wrapper around a stub, whose inputs are then in its `inputs`."""

    def make(**options):
        inputs = []
        model = SimpleNamespace(infer=lambda given: inputs.append(given) or {"actions": np.ones((10, 1))})
        package = MagicMock(**{"policy_config.create_trained_policy.return_value": model})
        for name in ("openpi", "openpi.policies", "openpi.training"):
            monkeypatch.setitem(sys.modules, name, package)
        server = Pi0ModelServer(checkpoint="stub", **options)
        server.inputs = inputs
        return server

    return make


@pytest.mark.parametrize(
    "observation",
    [
        SEEN,
        {"agent_pos": JOINTS, "pixels": {"eye_in_hand": WRIST, "front": TOP}},
        {"images": {"b": TOP, "a": WRIST}, "states": JOINTS, "goal": -JOINTS},
        (TOP, WRIST, JOINTS),
    ],
)
def test_the_real_pi0_wrapper_receives_the_frames(connect, pi0, observation):
    server = pi0()
    assert step(connect(server), episode_of(observation), observation) == 1
    expected = {"observation/image": TOP, "observation/wrist_image": WRIST, "observation/state": JOINTS}
    np.testing.assert_equal(server.inputs[-1], expected | {"prompt": "lift it"})


def test_an_observation_that_is_one_frame_reaches_a_model_with_one_camera(connect, pi0):
    server = pi0(wrist_image_key=None, state_key=None)
    step(connect(server), episode_of(TOP), TOP)
    np.testing.assert_equal(server.inputs[-1], {"observation/image": TOP, "prompt": "lift it"})


def sends(request):
    return lambda observation, context, infer: infer(request)["actions"]


@pytest.mark.parametrize(
    ("episode", "adapter", "words"),
    [
        (episode_of({"top": TOP, "state": JOINTS}), None, r"each of image, wrist_image.*got top \(uint8"),
        (episode_of(SEEN, instruction=None), None, r"`task_description`: set env\.instruction"),
        (episode_of({"top": TOP, "wrist": WRIST, "a": JOINTS, "b": JOINTS}), None, "asks for `state`"),
        (episode_of(SEEN), sends({"observation/image": TOP}), "^the vla-eval server.*`images`.*`state`"),
        (episode_of(SEEN), sends({"images": {"a": TOP / 255, "b": WRIST}}), r"as uint8.*images/a \(float64"),
    ],
)
def test_a_request_that_lacks_what_the_greeting_asks_for_is_refused(connect, pi0, episode, adapter, words):
    server = pi0()
    with pytest.raises(PolicyError, match=words):
        connect(server, adapter).choose([episode])
    assert not server.inputs


def test_an_adapter_may_send_and_return_tensors(connect):
    torch = pytest.importorskip("torch")

    def adapter(observation, context, infer):
        reply = infer({"observation": torch.tensor(observation, requires_grad=True)})
        action = torch.tensor(np.array(reply["actions"]), dtype=torch.bfloat16, requires_grad=True) * 2
        return PolicyOutput(action, {"value": action}, state=action)

    policy, episode = connect(Doubling(), adapter), episode_of(1.5)
    policy.choose([episode])
    [(action, extras, state)] = episode.planned
    assert (action.tolist(), extras["value"].tolist(), state.requires_grad) == ([3], [3], False)


class Remembering(PredictModelServer):
    """Its action is `act(history)`, for the requests of an episode, or of all since any has begun."""

    def __init__(self, act, shared, **options):
        super().__init__(**options)
        self._act, self._shared, self._histories = act, shared, {}

    async def on_episode_start(self, config, ctx):
        self._histories[self._shared or ctx.session_id] = []
        await super().on_episode_start(config, ctx)

    def predict(self, request, ctx):
        history = self._histories[self._shared or ctx.session_id]
        history.append(request)
        return {"actions": np.full((4, 1), float(self._act(history)))}


def first_pixel(history):
    return history[0]["images"]["top"][0, 0, 0]


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("chunk_size", [None, 4])
@pytest.mark.parametrize(("act", "first"), [(len, 1), (first_pixel, TOP[0, 0, 0])])
def test_a_probe_finds_a_shared_memory_and_leaves_no_trace(connect, act, first, chunk_size, shared):
    policy = connect(Remembering(act, shared, chunk_size=chunk_size))
    assert step(policy, episode_of(SEEN), SEEN) == first
    assert policy.endpoint.one_at_a_time is shared


def test_a_probe_finds_a_shared_memory_of_states_alone(connect):
    def mean_of_the_last_two(history):
        return np.mean([request["state"] for request in history[-2:]])

    policy = connect(Remembering(mean_of_the_last_two, shared=True))
    step(policy, episode_of(SEEN), SEEN)
    assert policy.endpoint.one_at_a_time is True


def test_a_model_that_draws_is_not_taken_to_have_one_memory(connect):
    draws = itertools.count()
    policy = connect(Remembering(lambda _: next(draws), shared=False))
    step(policy, episode_of(SEEN), SEEN)
    assert policy.endpoint.one_at_a_time is False


@pytest.mark.parametrize(
    ("kind", "use_history", "setting", "expected"),
    [
        (MmeVlaModelServer, True, None, True),
        (MmeVlaModelServer, False, None, False),
        (MmeVlaModelServer, False, True, True),
        (LeRobotModelServer, False, None, True),
        (LeRobotModelServer, False, False, False),
    ],
)
def test_the_greetings_of_real_servers_show_one_memory(connect, kind, use_history, setting, expected):
    server, draws = kind.__new__(kind), itertools.count()  # its own __init__ loads a model
    PredictModelServer.__init__(server)
    vars(server).update(
        use_history=use_history, state_key="state", wrist_image_key="wrist", _policy=MagicMock()
    )
    vars(server).update(_expected_image_keys=[], _image_keys_arg=None)
    server.predict = lambda *_: {"actions": np.array([next(draws)])}
    policy = connect(server, oneEpisodeAtATime=setting)
    step(policy, episode_of(SEEN), SEEN)
    assert policy.endpoint.one_at_a_time is expected


def test_agents_that_play_together_are_refused_by_a_server_with_one_memory(connect):
    with pytest.raises(PolicyError, match="needs one episode at a time"):
        connect(Remembering(len, shared=True)).choose([episode_of(SEEN), episode_of(SEEN, slot=1)])


def openpi_server(respond):
    """`respond(client, reply)` sends the reply, whose action is the observation."""

    async def handler(client):
        await client.send(msgpack.packb({}))
        async for data in client:
            await respond(client, {"actions": [msgpack.unpackb(data)["observation"]]})

    return handler


async def twice(client, reply):
    await client.send(msgpack.packb(reply))
    time.sleep(0.02)  # as when the server's process has to wait for a core
    await client.send(msgpack.packb(reply))


async def twice_and_late(client, reply):
    data = msgpack.packb(reply | {"server_timing": {"infer_ms": time.monotonic() / 7}})
    await client.send(data)
    await asyncio.sleep(0.05)
    with contextlib.suppress(Exception):
        await client.send(data)


@pytest.mark.parametrize("draws", [True, False])
def test_an_adapter_that_draws_repeats_alone_and_is_warned_of_in_company(connect, draws):
    def adapter(observation, context, infer):
        return infer({"observation": np.random.random() if draws else 0.0})["actions"]

    policy = connect(openpi_server(lambda client, reply: client.send(msgpack.packb(reply))), adapter)
    assert step(policy, episode_of(0), 0) == step(policy, episode_of(0), 0)
    assert not policy.warnings
    policy.choose([episode_of(0), episode_of(0, slot=1)])
    assert any("will not repeat" in text for text in policy.warnings.values()) == draws


class Doubling(PredictModelServer):
    async def on_observation(self, request, ctx):
        for _ in range(2):
            await ctx.send_action({"actions": [request["observation"]]})


@pytest.mark.parametrize("served", [openpi_server(twice), openpi_server(twice_and_late), Doubling()])
def test_a_doubled_reply_shifts_no_later_one(connect, served):
    policy, episode, observations = connect(served), episode_of(0), [1.0, 2.0, 2.0, 3.0, 4.0]
    assert [step(policy, episode, observation) for observation in observations] == observations


def test_an_episode_runs_again_after_two_different_replies_to_one_request(connect):
    async def respond(client, reply):
        await client.send(msgpack.packb(reply))
        await client.send(msgpack.packb({"actions": [9.0]}))

    policy, episode = connect(openpi_server(respond)), episode_of(0)
    step(policy, episode, 1.0)
    with pytest.raises(PolicyUnavailable, match="two different replies") as raised:
        step(policy, episode, 2.0)
    assert raised.value.forgotten == [episode]


def test_a_short_spell_of_errors_is_waited_out(connect):
    errors = ["RuntimeError: busy"] * 20

    async def respond(client, reply):
        await client.send(errors.pop() if errors else msgpack.packb(reply))

    assert (step(connect(openpi_server(respond)), episode_of(0), 1.0), errors) == (1, [])


def test_a_spell_that_costs_many_episodes_is_waited_out_too(connect):
    is_failing = threading.Event()
    policy = connect(
        Remembering(lambda history: 1 / (len(history) < 2 or not is_failing.is_set()), False),
        oneEpisodeAtATime=False,
    )
    is_failing.set()
    for _ in range(10):
        step(policy, episode := episode_of(SEEN), SEEN)
        with pytest.raises(PolicyUnavailable, match="ZeroDivisionError"):
            step(policy, episode, SEEN)
    is_failing.clear()
    episode = episode_of(SEEN)
    assert [step(policy, episode, SEEN) for _ in range(2)] == [1, 1]


def test_errors_that_go_on_end_the_run_with_the_last_and_without_the_key(connect):
    handler = openpi_server(lambda client, _: client.send("Traceback\nKeyError: sk-0123456789"))
    policy = connect(handler, start_timeout_seconds=0.2)
    policy.endpoint.key = "sk-0123456789"
    with pytest.raises(PolicyError, match=r"failed \d+ times; at last .* KeyError: \[the key\]"):
        step(policy, episode_of(0), 1.0)
