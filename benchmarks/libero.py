"""An evaluation on LIBERO beside openpi's own loop. Run as a module, it is the policy server of both."""

import collections
import contextlib
import functools
import itertools
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from openpi_client import image_tools, msgpack_numpy  # type: ignore[import-untyped]
from openpi_client.websocket_client_policy import WebsocketClientPolicy  # type: ignore[import-untyped]
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import ServerConnection, serve

from benchmarks import peers
from benchmarks.figure import Figure
from benchmarks.fleets import evaluated_steps, launched
from benchmarks.options import OPTIONS
from benchmarks.pairs import PROCESSES, Stepper, interleaved, rate
from benchmarks.work import Mlp, Work
from tests.support.libero import installed

_HOST, _PORT = "127.0.0.1", 8766
_CHUNK, _PLANNED, _JOINTS, _STATE, _PIXELS = 5, 10, 7, 8, 224
_STEPS, _SETTLING_STEPS = 220, 10
# For each process in a turn. openpi's loop plays one, which takes as long.
_EPISODES = 5
_IMAGES = {"observation/image": "agentview_image", "observation/wrist_image": "robot0_eye_in_hand_image"}
_WORK = Work("LIBERO, chunks of 5", {"benchmark": "libero/spatial", "only": ["spatial-0"]}, "libero")


def libero() -> Iterator[Figure]:
    sys.path.append(folder := str(installed()))
    os.environ["PYTHONPATH"] += os.pathsep + folder
    steps = OPTIONS.scaled(_STEPS)
    policies = {"policy": {"server": {"protocol": "openpi", "url": f"ws://{_HOST}:{_PORT}"}, "chunk": _CHUNK}}
    with (
        peers.serving(__name__, _PORT),
        peers.apart(_openpi_loop, _WORK, PROCESSES) as openpi,
        launched(**_WORK.spec(env=_WORK.env | {"maxEpisodeSteps": steps})) as fleet,
    ):

        def ours() -> float:
            speed = rate(functools.partial(evaluated_steps, fleet, policies), PROCESSES * _EPISODES)
            # Simulators build new envs after an evaluation, which must not slow openpi's turn.
            fleet.vector_env(PROCESSES).close()
            return speed

        openpi(PROCESSES)
        speeds = interleaved(ours, functools.partial(rate, openpi, PROCESSES * steps))
    ours_hourly, theirs_hourly = ([speed * 3600 / steps for speed in side] for side in speeds)
    yield Figure(f"`evaluate`, {_WORK.name}", "openpi's loop", "episodes/h", ours_hourly, theirs_hourly)


@contextlib.contextmanager
def _openpi_loop(_: Work) -> Iterator[Stepper]:
    """Does the work of openpi's examples/libero/main.py, with its client. Each call plays one episode."""
    os.environ.update(MUJOCO_GL="egl", EGL_PLATFORM="surfaceless", LP_NUM_THREADS="1")
    import imageio
    from libero.libero.benchmark import get_benchmark
    from libero.libero.envs import OffScreenRenderEnv
    from robosuite.utils.transform_utils import quat2axisangle

    tasks, client = get_benchmark("libero_spatial")(), WebsocketClientPolicy(_HOST, _PORT)
    starts = itertools.cycle(tasks.get_task_init_states(0))
    env = OffScreenRenderEnv(
        bddl_file_name=tasks.get_task_bddl_file_path(0), camera_heights=256, camera_widths=256
    )
    env.seed(7)

    def play_episode(steps: int) -> int:
        env.reset()
        env.set_init_state(next(starts))
        for _ in range(_SETTLING_STEPS):
            seen = env.step([0.0] * 6 + [-1.0])[0]
        film: list[Any] = []
        planned: collections.deque[Any] = collections.deque()
        has_succeeded = False
        while len(film) < steps and not has_succeeded:
            turned = {key: np.ascontiguousarray(seen[name][::-1, ::-1]) for key, name in _IMAGES.items()}
            images = {key: image_tools.resize_with_pad(it, _PIXELS, _PIXELS) for key, it in turned.items()}
            film.append(images["observation/image"])
            if not planned:
                rotation = quat2axisangle(seen["robot0_eef_quat"])
                state = np.concatenate([seen["robot0_eef_pos"], rotation, seen["robot0_gripper_qpos"]])
                request = images | {"observation/state": state, "prompt": tasks.get_task(0).language}
                planned.extend(client.infer(request)["actions"][:_CHUNK])
            seen, _, has_succeeded, _ = env.step(planned.popleft().tolist())
        with tempfile.NamedTemporaryFile(suffix=".mp4") as video:
            imageio.mimwrite(video.name, film, fps=10)
        return len(film)

    with contextlib.closing(env):
        yield play_episode


def _answer(client: ServerConnection) -> None:
    """Speaks as openpi's server does, for a small network that reads the state and 4 by 4 pixels a camera."""
    network = Mlp(Box(-np.inf, np.inf, (_STATE + 2 * 4 * 4 * 3,)), Box(-1, 1, (_PLANNED * _JOINTS,)))
    client.send(msgpack_numpy.packb({}))
    while True:
        try:
            request, started = msgpack_numpy.unpackb(client.recv()), time.monotonic()
        except ConnectionClosed:
            return
        grids = (request[key][:: _PIXELS // 4, :: _PIXELS // 4].ravel() / 255 for key in _IMAGES)
        actions = network(np.hstack([request["observation/state"], *grids])[None]).reshape(_PLANNED, _JOINTS)
        timing = {"infer_ms": (time.monotonic() - started) * 1000}
        client.send(msgpack_numpy.packb({"actions": actions, "server_timing": timing}))


if __name__ == "__main__":
    serve(_answer, _HOST, _PORT, compression=None, max_size=None).serve_forever()
