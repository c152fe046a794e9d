"""Requests and actions on a benchmark, compared with those of openpi's and vla-eval's own code."""

from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
from gymnasium import spaces
from openpi_client import image_tools, msgpack_numpy
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from scipy.spatial.transform import Rotation
from vla_eval.benchmarks.libero.benchmark import LIBEROBenchmark
from vla_eval.model_servers.predict import PredictModelServer
from vla_eval.orchestrator import _merge_observation_params
from vla_eval.specs import GRIPPER_01, GRIPPER_CLOSE_NEG, GRIPPER_CLOSE_POS, IMAGE_RGB, LANGUAGE, RAW

from gymfleet.episodes.recording import Recording
from gymfleet.errors import PolicyError
from gymfleet.policies.loading import unpack
from gymfleet.policies.packing import pack_server
from tests.support.episodes import assert_identical
from tests.unit.policies.conftest import answer

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
RNG = np.random.default_rng(0)
SCENE, WRIST = RNG.integers(0, 256, (2, 256, 256, 3), np.uint8)
STATE = RNG.normal(size=8)
SEEN = {"pixels": {"agentview": SCENE, "wrist": WRIST}, "state": STATE}
ACTIONS = RNG.normal(size=(50, 7))
ON_LIBERO = {"benchmark": "libero/long", "space": spaces.Box(-1, 1, (7,))}


def episode_of(observation, task="long-3"):
    return Recording(40, 0, 0, [observation], infos=[{}], task=task, number=4, instruction="lift it")


def recording_openpi(received, actions=ACTIONS):
    async def handler(client):
        await client.send(msgpack_numpy.packb({}))
        async for data in client:
            received.append(data)
            await client.send(msgpack_numpy.packb({"actions": actions}))

    return handler


def small(frame):
    return image_tools.convert_to_uint8(image_tools.resize_with_pad(frame, 224, 224))


def test_on_libero_openpi_gets_the_bytes_of_its_own_client(connect):
    policy = connect(recording_openpi(received := []), **ON_LIBERO)
    actions = answer(policy, episode_of(SEEN))
    WebsocketClientPolicy(policy.endpoint.url).infer(
        {
            "observation/image": small(SCENE),
            "observation/wrist_image": small(WRIST),
            "observation/state": STATE,
            "prompt": "lift it",
        }
    )
    assert received[0] == received[1]
    assert_identical(actions, list(ACTIONS[:5]))


@pytest.mark.parametrize("size", [(480, 640), (224, 224), (96, 96), (333, 500), (250, 107), (300, 300)])
def test_on_aloha_openpi_gets_the_bytes_of_its_own_client(connect, size):
    frame, joints, chunk = (
        RNG.integers(0, 256, (*size, 3), np.uint8),
        RNG.normal(size=14),
        RNG.random((50, 14)),
    )
    server = recording_openpi(received := [], chunk)
    policy = connect(server, benchmark="aloha/insertion", space=spaces.Box(-1, 1, (14,)))
    actions = answer(policy, episode_of({"pixels": {"top": frame}, "state": joints}))
    request = {"state": joints, "images": {"cam_high": np.moveaxis(small(frame), -1, 0)}}
    WebsocketClientPolicy(policy.endpoint.url).infer(request)
    assert received[0] == received[1]
    assert_identical(actions, list(chunk[:10]))


@pytest.mark.parametrize(
    ("observation", "parts"),
    [
        ({"state": STATE}, {"observation/state": STATE}),
        ({"pixels": {"corner2": SCENE, "top": WRIST}}, {"observation/image": small(SCENE)}),
    ],
)
def test_on_other_benchmarks_openpi_gets_liberos_keys_at_every_step(connect, observation, parts):
    policy = connect(recording_openpi(received := []), **ON_LIBERO | {"benchmark": "metaworld/mt10"})
    assert len(answer(policy, episode_of(observation))) == 1
    assert received == [msgpack_numpy.packb(parts | {"prompt": "lift it"})]


@pytest.mark.parametrize(
    ("chunk", "given", "count"),
    [(8, ACTIONS, 8), (1, ACTIONS, 1), (None, ACTIONS[:3], 3), (None, ACTIONS[0], 1)],
)
def test_the_usual_chunk_gives_way_to_the_users_and_to_a_shorter_answer(connect, chunk, given, count):
    policy = connect(recording_openpi([], given), chunk=chunk, **ON_LIBERO)
    assert_identical(answer(policy, episode_of(SEEN)), list(ACTIONS[:count]))


def test_an_adapter_replaces_the_request_and_keeps_the_usual_chunk(connect):
    def adapter(observation, context, infer):
        return -infer({"mine": observation["state"]})["actions"]

    policy = connect(recording_openpi(received := []), adapter, **ON_LIBERO)
    assert_identical(answer(policy, episode_of(SEEN)), list(-ACTIONS[:5]))
    assert received == [msgpack_numpy.packb({"mine": STATE})]


def test_loading_tells_a_server_the_jobs_benchmark(connect):
    packed = pack_server(connect(recording_openpi([])).endpoint, None, None)
    policy = unpack(packed, {None: (None, ON_LIBERO["space"])}, env={"benchmark": "libero/spatial"})
    assert len(answer(policy, episode_of(SEEN))) == 5
    policy._sessions[0].close()


def test_the_error_of_a_server_for_another_robot_says_what_was_sent(connect):
    async def aloha(client):
        await client.send(msgpack_numpy.packb({}))
        await client.recv()
        await client.send("Traceback (most recent call last):\nKeyError: 'state'\n")

    words = r"KeyError: 'state'; it was sent observation/image \(uint8 \[224, 224, 3\]\), .* prompt \(str\)"
    with pytest.raises(PolicyError, match=words):
        answer(connect(aloha, start_timeout_seconds=0.1, **ON_LIBERO), episode_of(SEEN))


@pytest.mark.parametrize("wrapped", [STATE, SEEN | {"pixels": {"agentview": SCENE / 255}}])
def test_an_observation_that_a_wrapper_has_changed_needs_an_adapter(connect, wrapped):
    with pytest.raises(PolicyError, match=r"needs server\.adapter .* has .*\(float64"):
        answer(connect(recording_openpi([]), **ON_LIBERO), episode_of(wrapped))


class Model(PredictModelServer):
    """Like starVLA's server, it lists a state whatever its `params` are."""

    def __init__(self, params, reply=None, gripper=GRIPPER_CLOSE_POS):
        super().__init__()
        self.params, self.reply, self.gripper = params, reply or {"actions": ACTIONS[0]}, gripper

    def get_action_spec(self):
        return {"gripper": self.gripper}

    def get_observation_params(self):
        return self.params

    def get_observation_spec(self):
        return {"image": IMAGE_RGB, "state": RAW, "language": LANGUAGE}

    async def on_episode_start(self, config, ctx):
        self.task = config["task"]
        await super().on_episode_start(config, ctx)

    def predict(self, request, ctx):
        self.request = request
        return self.reply


def vla_evals_libero(params):
    """vla-eval's own benchmark class, as its runner builds it for that greeting, without a simulator."""
    benchmark = LIBEROBenchmark(**_merge_observation_params(LIBEROBenchmark, {"suite": "libero_10"}, params))
    robot = SimpleNamespace(controller=SimpleNamespace(ee_pos=np.zeros(3), ee_ori_mat=np.eye(3)))
    benchmark._env, benchmark._recorder = MagicMock(robots=[robot]), MagicMock()
    return benchmark


def as_robosuite_has_it(state):
    return {
        "agentview_image": SCENE[::-1, ::-1],
        "robot0_eye_in_hand_image": WRIST[::-1, ::-1],
        "robot0_eef_pos": state[:3],
        "robot0_eef_quat": Rotation.from_rotvec(state[3:6]).as_quat(),
        "robot0_gripper_qpos": state[6:],
    }


@pytest.mark.parametrize("rotation", [(3.1, 0.02, -0.1), (3.2, 0.02, -0.1), (0, 0, 0)])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"send_wrist_image": True, "send_state": True},
        {"send_state": True, "quat_no_antipodal": True, "env_seed": 0},
    ],
)
def test_on_libero_a_vla_eval_model_gets_what_its_own_benchmark_sends(connect, params, rotation):
    state, model = np.array([*STATE[:3], *rotation, *STATE[6:]]), Model(params)
    answer(connect(model, **ON_LIBERO), episode_of(SEEN | {"state": state}))
    expected = vla_evals_libero(params).make_obs(as_robosuite_has_it(state), {"name": "lift it"})
    expected.pop("controller_states", None)  # only X-VLA reads these, and it is refused
    assert_identical(dict(sorted(model.request.items())), dict(sorted(expected.items())))
    assert list(model.request["images"]) == list(expected["images"])
    assert model.task == {"name": "lift it", "suite": "libero_10", "task_id": 3, "episode_idx": 4}


@pytest.mark.parametrize(("key", "gripper"), [("actions", -0.01), ("actions", 0), ("action", 0.3)])
def test_on_libero_a_vla_eval_action_is_treated_as_by_its_own_benchmark(connect, key, gripper):
    reply, theirs = {key: np.array([*ACTIONS[0, :6], gripper], np.float32)}, vla_evals_libero({})
    theirs._env.step.return_value = as_robosuite_has_it(STATE), 0, False, {}
    theirs.step(reply)
    [action] = answer(connect(Model({}, reply), **ON_LIBERO), episode_of(SEEN))
    theirs._env.step.assert_called_once_with(action.tolist())


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (Model({"absolute_action": True}), "gives absolute poses"),
        (Model({}, gripper=GRIPPER_01), "gripper as continuous_01, .* invert_gripper"),
        (Model({}, gripper=GRIPPER_CLOSE_NEG), "gripper as binary_close_negative"),
        (Model({}, {"actions": np.array([0] * 6 + [np.nan])}), "no usable action.*nan"),
        (Model({}, {"actions": np.zeros(14)}), r"no usable action.*not \(14,\)"),
    ],
)
def test_a_vla_eval_model_that_does_not_fit_libero_is_refused(connect, model, words):
    with pytest.raises(PolicyError, match=words):
        answer(connect(model, **ON_LIBERO), episode_of(SEEN))


def test_an_adapter_may_convert_a_gripper_that_is_not_liberos(connect):
    def adapter(observation, context, infer):
        return -infer({"images": observation["pixels"], "task_description": "lift it"})["actions"]

    policy = connect(Model({}, gripper=GRIPPER_CLOSE_NEG), adapter, **ON_LIBERO)
    assert_identical(answer(policy, episode_of(SEEN)), [-ACTIONS[0].astype(np.float32)])


def test_on_other_benchmarks_a_vla_eval_model_gets_everything_once(connect):
    policy = connect(model := Model({}), **ON_LIBERO | {"benchmark": "pusht"})
    actions = answer(policy, episode_of({"pixels": {"top": SCENE}, "state": STATE}))
    assert_identical(actions, [ACTIONS[0].astype(np.float32)])  # as vla-eval's server sends them
    assert_identical(
        model.request, {"images": {"top": SCENE}, "states": STATE, "task_description": "lift it"}
    )
