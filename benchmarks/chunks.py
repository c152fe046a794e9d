"""An evaluation whose policy looks at one frame in eight, beside programs that draw every frame."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from benchmarks import peers
from benchmarks.figure import RATE, Figure
from benchmarks.fleets import evaluated_steps, launched
from benchmarks.options import OPTIONS
from benchmarks.pairs import PROCESSES, Stepper, for_each_process, interleaved_by_name, rate
from benchmarks.work import Mlp, Work

CHUNK, EPISODE_STEPS, PORT = 8, 64, 8765
_EPISODES, _PIXELS, _JOINTS, _STATE = 24, 224, 4, 39
SCENE = {"env_name": "reach-v3", "seed": 0, "camera_name": "corner2"}
RENDERING = {"mode": "egl", "observe": "both", "width": _PIXELS, "height": _PIXELS}
_WORK = Work(
    "Meta-World with a camera, chunks of 8",
    {"type": "mujoco", "id": "Meta-World/MT1", "kwargs": SCENE, "maxEpisodeSteps": EPISODE_STEPS},
    "metaworld",
)


class ChunkPolicy:
    """A small network that reads the state and a grid of 4 by 4 pixels, and plans eight actions."""

    def __init__(self) -> None:
        inputs = gymnasium.spaces.Box(-np.inf, np.inf, (_STATE + 4 * 4 * 3,))
        self._network = Mlp(inputs, gymnasium.spaces.Box(-1, 1, (CHUNK * _JOINTS,)))

    def __call__(self, observations: Any) -> NDArray[Any]:
        rows = len(observations["state"])
        grid = observations["pixels"][:, :: _PIXELS // 4, :: _PIXELS // 4].reshape(rows, -1) / 255
        return self._network(np.hstack([observations["state"], grid])).reshape(rows, CHUNK, _JOINTS)


def chunks() -> Iterator[Figure]:
    rivals = {"A loop that draws every step": _drawing_loop, "vla-eval's runner": _vla_eval_runner}
    names, measures = list(filter(OPTIONS.wants_side, rivals)), {}
    with contextlib.ExitStack() as stack:
        stack.enter_context(peers.serving("benchmarks.vla_eval_peer", PORT))
        others = [stack.enter_context(peers.apart(rivals[name], _WORK, PROCESSES)) for name in names]
        fleet = stack.enter_context(launched(**_WORK.spec(rendering=RENDERING)))
        policies = {"policy": {"policy": ChunkPolicy(), "chunk": CHUNK}}
        evaluate = functools.partial(evaluated_steps, fleet, policies)
        evaluate(PROCESSES)
        measures["ours"] = functools.partial(rate, evaluate, for_each_process(OPTIONS.scaled(_EPISODES)))
        for name, other in zip(names, others, strict=True):
            other(PROCESSES)
            measures[name] = functools.partial(rate, other, PROCESSES * OPTIONS.scaled(EPISODE_STEPS))
        rates = interleaved_by_name(measures)
    for name in names:
        yield Figure(f"`evaluate`, {_WORK.name}", name, RATE, rates["ours"], rates[name])


def env_with_camera(work: Work = _WORK) -> gymnasium.Env[Any, Any]:
    """Builds the fleet's env as Gymnasium alone would. Call it before MuJoCo is imported."""
    os.environ.update(MUJOCO_GL="egl", EGL_PLATFORM="surfaceless")
    env = work.make(render_mode="rgb_array", width=_PIXELS, height=_PIXELS)
    env = gymnasium.wrappers.AddRenderObservation(env, render_only=False)
    assert env.reset()[0]["pixels"].shape == (_PIXELS, _PIXELS, 3)
    return env


@contextlib.contextmanager
def _drawing_loop(_: Work) -> Iterator[Stepper]:
    policy = ChunkPolicy()

    def play_episode(steps: int) -> int:
        observation = env.reset()[0]
        for step in range(steps):
            if step % CHUNK == 0:
                actions = policy({key: value[None] for key, value in observation.items()})[0]
            observation = env.step(actions[step % CHUNK])[0]
        return steps

    with env_with_camera() as env:
        yield play_episode


def _vla_eval_runner(_: Work) -> contextlib.AbstractContextManager[Stepper]:
    from benchmarks.vla_eval_peer import runner

    return runner()
