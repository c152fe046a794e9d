"""vla-eval's own runner and server, around the env and the policy of `chunks`. Run as a module, it serves."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

import gymnasium
from vla_eval.benchmarks.base import StepBenchmark, StepResult
from vla_eval.connection import Connection
from vla_eval.model_servers.predict import PredictModelServer
from vla_eval.model_servers.serve import serve_async
from vla_eval.protocol.numpy_codec import set_image_format
from vla_eval.runners.sync_runner import SyncEpisodeRunner

from benchmarks.chunks import CHUNK, PORT, ChunkPolicy, env_with_camera
from benchmarks.pairs import Stepper

_TASK = {"name": "reach"}


class Model(PredictModelServer):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(chunk_size=CHUNK)
        self._policy = ChunkPolicy()

    def predict(self, observation: Any, _: Any) -> Any:
        return {"actions": self._policy({key: observation[key][None] for key in ("state", "pixels")})[0]}


class Reach(StepBenchmark):  # type: ignore[misc]
    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__()
        self._env = env

    def get_tasks(self) -> list[Any]:
        return [_TASK]

    def reset(self, task: Any) -> Any:
        return self._env.reset()[0]

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self._env.step(action["actions"])
        return StepResult(observation, reward, terminated or truncated, info)

    def make_obs(self, observation: Any, task: Any) -> Any:
        return observation

    def get_step_result(self, result: Any) -> Any:
        return {"success": bool(result.info["success"])}


@contextlib.contextmanager
def runner() -> Iterator[Stepper]:
    """One shard, which plays an episode for each call. It sends raw frames, which is quicker than PNG."""
    set_image_format("raw")

    async def play_episode(steps: int) -> int:
        async with Connection(f"ws://127.0.0.1:{PORT}") as connection:
            result = await SyncEpisodeRunner().run_episode(Reach(env), _TASK, connection, max_steps=steps)
        return int(result["steps"])

    with env_with_camera() as env:
        yield lambda steps: asyncio.run(play_episode(steps))


if __name__ == "__main__":
    asyncio.run(serve_async(Model(), "127.0.0.1", PORT))
