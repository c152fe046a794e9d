"""`python -m benchmarks.vla_eval_peer serve PORT FOLDER`, or `run PORT CAMERAS FORMAT`.

vla-eval's own server around the slow model, and one shard of its own runner on the slow arm.
"""

import asyncio
import sys
from typing import Any

import numpy as np
from vla_eval.benchmarks.base import StepBenchmark, StepResult
from vla_eval.connection import Connection
from vla_eval.model_servers.predict import PredictModelServer
from vla_eval.model_servers.serve import serve_async
from vla_eval.protocol.numpy_codec import set_image_format
from vla_eval.runners.sync_runner import SyncEpisodeRunner

from benchmarks.slow_parts import SlowArm, load_model

_MAX_BATCH = 16


class Model(PredictModelServer):  # type: ignore[misc]
    def __init__(self, folder: str) -> None:
        super().__init__(max_batch_size=_MAX_BATCH)
        self._act = load_model(folder)

    def predict_batch(self, requests: list[Any], _: list[Any]) -> list[Any]:
        actions = self._act({"state": np.array([request["state"] for request in requests])})
        return [{"actions": action} for action in actions]


class Arm(StepBenchmark):  # type: ignore[misc]
    def __init__(self, cameras: int) -> None:
        super().__init__()
        self._env = SlowArm(cameras)

    def get_tasks(self) -> list[Any]:
        return [{"name": "arm"}]

    def reset(self, task: Any) -> Any:
        return self._env.reset()[0]

    def step(self, action: Any) -> Any:
        observation, reward, _, truncated, info = self._env.step(action["actions"])
        return StepResult(observation, reward, truncated, info)

    def make_obs(self, observation: Any, task: Any) -> Any:
        return observation

    def get_step_result(self, result: Any) -> Any:
        return {"success": False}


async def run(port: str, cameras: str, image_format: str) -> None:
    """Until it is killed."""
    set_image_format(image_format)
    arm, connection = Arm(int(cameras)), Connection(f"ws://127.0.0.1:{port}")
    await connection.connect()
    print("connected", flush=True)
    while True:
        await SyncEpisodeRunner().run_episode(arm, arm.get_tasks()[0], connection)


async def serve(port: str, folder: str) -> None:
    await serve_async(Model(folder), "127.0.0.1", int(port))


if __name__ == "__main__":
    asyncio.run((serve if sys.argv[1] == "serve" else run)(*sys.argv[2:]))
