"""GR00T's protocol, against a stand-in for NVIDIA's server."""

import contextlib
import io
import queue
import threading
import zipfile

import numpy as np
import pytest
from gymnasium import spaces

from gymfleet.episodes.recording import Recording
from gymfleet.errors import PolicyError, UsageError
from gymfleet.policies.outage import PolicyUnavailable
from gymfleet.policies.served.policy import ServedPolicy, steady_greeting
from gymfleet.policies.settings import endpoint_of, server_argument
from tests.samples.gr00t_server import Gr00tServer
from tests.support.episodes import assert_identical
from tests.unit.policies.conftest import answer

RNG = np.random.default_rng(0)
SCENE, WRIST = RNG.integers(0, 256, (2, 16, 16, 3), np.uint8)
STATE = RNG.normal(size=8)
SEEN = {"pixels": {"agentview": SCENE, "wrist": WRIST}, "state": STATE}
PARTS = ["x", "y", "z", "roll", "pitch", "yaw", "gripper"]
TEXT = "annotation.human.action.task_description"
LIBERO = {"video": ["image", "wrist_image"], "state": PARTS, "action": PARTS, "language": [TEXT]}
OWN = {"video": ["hand", "front"], "state": ["joints"], "action": ["arm", "claw"]}
CHUNK = RNG.random((16, 7), np.float32)
CHUNK[:3, 6] = 1, 0, 0.5


@contextlib.contextmanager
def running(server, port=0):
    ports, stop = queue.Queue(), threading.Event()
    thread = threading.Thread(target=server.serve, args=("127.0.0.1", port, ports.put, stop.is_set))
    thread.start()
    try:
        yield ports.get(timeout=30)
    finally:
        stop.set()
        thread.join()


def endpoint_at(port, key=None, **settings):
    fields = {"protocol": "gr00t", "url": f"tcp://127.0.0.1:{port}", "timeout_seconds": 20} | settings
    return endpoint_of(server_argument(fields)[0], "", key)


def policy_at(port, benchmark="libero/goal", adapter=None, **settings):
    space, no_deadline = spaces.Box(-1, 1, (7,)), contextlib.nullcontext()
    return ServedPolicy(endpoint_at(port, **settings), adapter, space, None, no_deadline, benchmark)


def episode_of(observation=SEEN, slot=0, instruction="lift it"):
    return Recording(slot, 0, slot, [observation], infos=[{}], instruction=instruction)


def libero_model(observation):
    return {key: CHUNK[None, :, [column]] for column, key in enumerate(PARTS)}


def own_model(observation):
    return {"claw": CHUNK[None, :, 6:], "arm": CHUNK[None, :, :6]}


@pytest.mark.parametrize("flat", [True, False])
@pytest.mark.parametrize("version", ["1.6", "1.7"])
def test_on_libero_requests_and_actions_are_those_of_nvidias_env(version, flat):
    seen = []
    server = Gr00tServer(lambda it: seen.append(it) or libero_model(it), LIBERO, version, flat)
    with running(server) as port:
        policy = policy_at(port)
        first, second = answer(policy, episode_of()), answer(policy, episode_of())
    numbers = STATE.astype(np.float32)[None, None]
    expected = {
        "video": {"image": SCENE[None, None], "wrist_image": WRIST[None, None]},
        "state": {key: numbers[..., [i]] for i, key in enumerate(PARTS[:6])} | {"gripper": numbers[..., 6:]},
        "language": {TEXT: [["lift it"]]},
    }
    assert_identical(seen, [expected, expected])
    assert len(server.requests[-1]["data"]["observation"]) == (10 if flat else 3)
    assert_identical(first, second)
    assert_identical(np.array(first)[:, :6], CHUNK[:8, :6])
    assert [action[6] for action in first] == [-1, 1, 0, *(-1 if it > 0.5 else 1 for it in CHUNK[3:8, 6])]


@pytest.mark.parametrize(
    "observation",
    [SEEN, {"front": SCENE, "hand": WRIST, "other": SCENE // 2, "goal": -STATE, "robot": {"joints": STATE}}],
)
def test_elsewhere_the_modality_config_is_matched_by_name_or_by_kind(observation):
    seen = []
    with running(Gr00tServer(lambda it: seen.append(it) or own_model(it), OWN)) as port:
        assert_identical(answer(policy_at(port, None), episode_of(observation)), [CHUNK[0]])
    assert_identical(seen[0]["video"], {"front": SCENE[None, None], "hand": WRIST[None, None]})
    assert_identical(seen[0]["state"], {"joints": STATE.astype(np.float32)[None, None]})


@pytest.mark.parametrize(
    ("server", "benchmark", "words"),
    [
        (Gr00tServer(own_model, OWN), "libero", r"states \['joints'\].*adapter.*state \(float64 \[8\]\)"),
        (Gr00tServer(own_model, OWN | {"state": ["arm", "claw"]}), None, r"states \['arm', 'claw'\]"),
        (Gr00tServer(own_model, OWN | {"video": ["a", "b"]}), None, r"cameras \['a', 'b'\].*pixels/wrist"),
        (Gr00tServer(own_model, OWN, steps=[-15, 0]), None, "reads earlier steps of video"),
        (Gr00tServer(own_model, {}), None, "has no modality config"),
        (Gr00tServer(own_model, LIBERO), "libero", r"no usable action.*'gripper'\].*not claw \(float32"),
        (Gr00tServer(lambda it: it["sound"], OWN), None, r"error: 'sound'; it was sent video/front \(uint8"),
    ],
)
def test_a_model_that_does_not_fit_is_an_error_that_lists_both_sides(server, benchmark, words):
    with running(server) as port, pytest.raises(PolicyError, match=words):
        answer(policy_at(port, benchmark, start_timeout_seconds=0.1), episode_of())


def test_two_parts_with_the_name_of_one_key_are_not_chosen_from():
    arms = {"pixels": SEEN["pixels"], "left": {"joints": STATE}, "right": {"joints": -STATE}}
    with running(Gr00tServer(own_model, OWN)) as port, pytest.raises(PolicyError, match="right/joints"):
        answer(policy_at(port, None), episode_of(arms))


def test_a_model_that_reads_an_instruction_needs_one():
    with (
        running(Gr00tServer(libero_model, LIBERO)) as port,
        pytest.raises(PolicyError, match=r"env\.instruction"),
    ):
        answer(policy_at(port), episode_of(instruction=None))


def test_an_adapter_sends_the_observation_and_gets_the_parts():
    def adapter(observation, context, infer):
        parts = infer({"state": {"joints": observation["state"].astype(np.float32)[None, None]}})
        return np.concatenate([parts["arm"], parts["claw"]], axis=2)[0]

    with running(Gr00tServer(own_model, OWN | {"video": []}, "1.6")) as port:
        assert_identical(answer(policy_at(port, adapter=adapter), episode_of()), list(CHUNK[:8]))


@pytest.mark.parametrize(("key", "words"), [(None, "needs a key"), ("other", "refused the key")])
def test_the_key_goes_as_the_api_token(key, words):
    with running(Gr00tServer(libero_model, LIBERO, token="secret")) as port:
        assert answer(policy_at(port, key="secret"), episode_of())
        with pytest.raises(PolicyError, match=words):
            answer(policy_at(port, key=key), episode_of())


class Marker:
    """Makes a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("version", ["1.6", "1.7"])
def test_a_pickle_in_a_reply_is_refused_unopened(tmp_path, version):
    server = Gr00tServer(lambda _: {"x": np.array([Marker(tmp_path / "ran")])}, LIBERO, version)
    with running(server) as port, pytest.raises(PolicyError, match=r"cannot be read.*bject"):
        answer(policy_at(port, start_timeout_seconds=0.1), episode_of())
    assert not (tmp_path / "ran").exists()


def as_torch_saves():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", b"")
    return file.getvalue()


@pytest.mark.parametrize("reply", [b"ERROR", as_torch_saves(), b"\x81\xa5video\x81\xa7as_json\xa2{}"])
def test_an_older_server_is_refused_at_once(reply):
    server = Gr00tServer(None, {})
    server.reply_to = lambda data: reply
    with running(server) as port, pytest.raises(PolicyError, match=r"N1\.6 or later"):
        policy_at(port).choose([episode_of()])


def test_a_restart_between_two_calls_is_waited_out():
    with running(Gr00tServer(libero_model, LIBERO)) as port:
        policy = policy_at(port)
        before = answer(policy, episode_of())
    for words in ("dropped the connection", "takes no connection: Connection refused"):
        with pytest.raises(PolicyUnavailable, match=words):
            policy.choose([episode_of()])
    with running(Gr00tServer(libero_model, LIBERO, "1.6", flat=True), port):
        assert_identical(answer(policy, episode_of()), before)


def test_a_reply_that_comes_too_late_answers_no_other_request():
    is_late = threading.Event()

    def model(observation):
        is_late.wait()
        return {"arm": observation["state"]["joints"][..., :6], "claw": CHUNK[None, :1, 6:]}

    with running(Gr00tServer(model, OWN)) as port:
        policy = policy_at(port, None, timeout_seconds=1)
        try:
            with pytest.raises(PolicyUnavailable, match="did not answer within 1 s") as raised:
                policy.choose([episode_of()])
        finally:
            is_late.set()
        [action] = answer(policy, episode_of(SEEN | {"state": -STATE}))
    assert raised.value.timed_out.endswith(f":{port}")
    assert_identical(action[:6], -STATE[:6].astype(np.float32))


def test_a_server_with_one_memory_is_reset_for_each_episode_and_its_loss_costs_the_episode():
    with running(server := Gr00tServer(libero_model, LIBERO)) as port:
        policy = policy_at(port, oneEpisodeAtATime=True)
        for episode in (episode_of(), episode_of()):
            for _ in range(2):
                episode.actions += answer(policy, episode)
                episode.planned = []
            policy.finish([episode])
    assert [it["endpoint"] for it in server.requests[1:]] == ["reset", "get_action", "get_action"] * 2
    with pytest.raises(PolicyUnavailable) as raised:
        policy.choose([episode])
    assert raised.value.forgotten == [episode]


def test_the_modality_config_is_the_greeting_that_a_resumed_run_compares():
    greetings = []
    for keys in (LIBERO, LIBERO, OWN):
        with running(Gr00tServer(None, keys)) as port:
            greetings.append(steady_greeting(endpoint_at(port)))
    assert greetings[0] == greetings[1] != greetings[2]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"protocol": "gr00t", "url": "ws://a:5555"}, "tcp://"),
        ({"protocol": "openpi", "url": "tcp://a:5555"}, "tcp://"),
        ({"protocol": "gr00t", "command": ["a"]}, "5555"),
    ],
)
def test_an_address_that_cannot_reach_the_server_is_refused(fields, words):
    with pytest.raises(UsageError, match=words):
        server_argument(fields)
