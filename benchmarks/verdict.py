"""The time until two Meta-World experts are told apart, beside a loop that plays and draws all episodes."""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import peers
from benchmarks.chunks import CHUNK, EPISODE_STEPS, RENDERING, SCENE, env_with_camera
from benchmarks.figure import Figure
from benchmarks.fleets import launched
from benchmarks.options import OPTIONS
from benchmarks.pairs import PROCESSES, Stepper, for_each_process, say, timed
from benchmarks.work import Work

_EPISODES, _MEASURED_SHARE = 500, 0.1
_WORK = Work(
    "Meta-World with a camera, chunks of 8, experts of 90% and 70%",
    {
        "type": "mujoco",
        "id": "Meta-World/MT1",
        "kwargs": SCENE | {"terminate_on_success": True},
        "maxEpisodeSteps": EPISODE_STEPS,
    },
    "metaworld",
)
_HAND, _GOAL, _GAIN = slice(0, 3), slice(36, 39), 20


@dataclass
class Expert:
    """Reaches for a point near the goal, which it picks anew for each chunk."""

    # How far off the point is, in metres.
    deviation: float

    def __call__(self, observations: Any, context: Any) -> NDArray[Any]:
        assert observations["pixels"].any()  # it reads each frame that it is given, as a model would
        state = observations["state"]
        errors = np.array([rng.normal(0, self.deviation, 3) for rng in context.rng])
        moves = np.clip(_GAIN * (state[:, _GOAL] + errors - state[:, _HAND]), -1, 1)
        return np.repeat(np.pad(moves, ((0, 0), (0, 1)))[:, None], CHUNK, axis=1)


EXPERTS = {"steady": Expert(0.027), "shaky": Expert(0.065)}


def verdict() -> Iterator[Figure]:
    """Each of our turns has other seeds, and so stops elsewhere. The loop has one turn."""
    episodes = OPTIONS.scaled(_EPISODES)
    measured = for_each_process(episodes * _MEASURED_SHARE)
    with peers.apart(_drawing_loop, _WORK, PROCESSES) as loop:
        loop(0)  # its start is not counted
        theirs = timed(lambda: loop(measured)) * episodes / measured
    ours = [_seconds_to_verdict(episodes, seed) for seed in range(OPTIONS.pairs)]
    against = f"A loop that draws every step of {episodes} episodes each"
    yield Figure(f"`stop: whenSure`, {_WORK.name}", against, "verdicts/h", *_per_hour(ours, theirs))


def _per_hour(ours: list[float], theirs: float) -> tuple[list[float], list[float]]:
    return [3600 / seconds for seconds in ours], [3600 / theirs] * len(ours)


def _seconds_to_verdict(episodes: int, seed: int) -> float:
    """The time from the fleet's launch until the report is written."""
    policies = {name: {"policy": expert, "chunk": CHUNK} for name, expert in EXPERTS.items()}
    started = time.perf_counter()
    with (
        tempfile.TemporaryDirectory() as folder,
        launched(**_WORK.spec(rendering=RENDERING, seed=seed)) as fleet,
    ):
        results = fleet.evaluate(policies, episodes=episodes, stop="whenSure", output=folder)
        seconds = time.perf_counter() - started
    say(f"{seconds:.0f} s: {results['verdict']}")
    assert OPTIONS.scale < 1 or results["comparisons"][0]["better"] == "steady"
    return seconds


@contextlib.contextmanager
def _drawing_loop(work: Work) -> Iterator[Stepper]:
    context = SimpleNamespace(rng=[np.random.default_rng()])

    def play_episode(expert: Expert) -> int:
        observation = env.reset()[0]
        for step in range(EPISODE_STEPS):
            if step % CHUNK == 0:
                actions = expert({key: value[None] for key, value in observation.items()}, context)[0]
            observation, _, has_succeeded, _, _ = env.step(actions[step % CHUNK])
            if has_succeeded:
                break
        return step + 1

    with env_with_camera(work) as env:
        yield lambda episodes: sum(play_episode(it) for it in EXPERTS.values() for _ in range(episodes))
