"""A Stable-Baselines3 callback that evaluates on a fleet while training goes on."""

import inspect
import io
import logging
import os
import pickle
import threading
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import KVWriter
from stable_baselines3.common.vec_env import VecFrameStack, unwrap_vec_wrapper

from gymfleet.client.fleet import Fleet, require_fleet
from gymfleet.errors import UsageError
from gymfleet.leasing.arguments import whole_number
from gymfleet.storage.disk import Disk

log = logging.getLogger("gymfleet")
_NAME = "model"
# CheckpointCallback's names, by which an evaluation finds a model's statistics.
_MODEL, _STATISTICS = "model_{}_steps.zip", "model_vecnormalize_{}_steps.pkl"
_BEST = {_MODEL: "best_model.zip", _STATISTICS: "best_vecnormalize.pkl"}
# EvalCallback's keys.
_KEYS = {
    "mean_return": "eval/mean_reward",
    "mean_length": "eval/mean_ep_length",
    "success_rate": "eval/success_rate",
}
_STEP_KEY = "time/total_timesteps"
_OWN_ARGUMENTS = {"self", "policies", "episodes", "seeds", "output", "resume", "watch_seconds"}
_OPTIONS = [name for name in inspect.signature(Fleet.evaluate).parameters if name not in _OWN_ARGUMENTS]


class FleetEvalCallback(BaseCallback):  # type: ignore[misc]
    """Saves the model now and then, and has a fleet score those checkpoints while training goes on.

    Example::

        model.learn(1_000_000, callback=FleetEvalCallback(fleet, "runs/ppo", every=50_000, episodes=100))

    Results reach the model's logger on the checkpoint's own step. `learn` returns once the final model has
    been scored too. A failed evaluation is logged, and tried again with the next checkpoint.

    Args:
        fleet: It needs a simulator that the training env does not hold.
        output: A folder, which gets `checkpoints`, `evaluation`, `best_model.zip`, and with VecNormalize
            `best_vecnormalize.pkl`.
        every: The timesteps between checkpoints, of all envs together.
        episodes: How many each checkpoint plays of each task.
        policy_kwargs: Options of a saved model, such as `{"deterministic": False}`.
        **options: Further arguments of `Fleet.evaluate`, such as `videos` and `log`.
    """

    def __init__(
        self,
        fleet: Fleet,
        output: str | os.PathLike[str],
        *,
        every: int = 10_000,
        episodes: int = 20,
        policy_kwargs: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        require_fleet(fleet)
        if "://" in os.fspath(output):
            raise UsageError("the callback's output must be a folder on a disk")
        self._fleet, self._output = fleet, Disk(Path(output).absolute())
        self._checkpoints, self._scores = map(self._output.inside, ("checkpoints", "evaluation"))
        self._every, self._policy_kwargs = whole_number("every", every, 1), policy_kwargs or {}
        self._options: dict[str, Any] = options | {"episodes": whole_number("episodes", episodes, 1)}
        if unknown := options.keys() - set(_OPTIONS):
            raise TypeError(f"FleetEvalCallback takes no {min(unknown)}; it passes on {', '.join(_OPTIONS)}")
        self._evaluation: threading.Thread | None = None
        self._saved_at = 0
        # The steps that have been saved and not yet logged, and those that the latest evaluation began with.
        self._unlogged: list[int] = []
        self._asked: list[int] = []
        self._has_news = False
        self.results: dict[str, Any] | None = None
        """What the latest evaluation has returned. The curve is `results["curves"]["model"]`."""

    def _on_training_start(self) -> None:
        self._saved_at = self.num_timesteps
        if not self.num_timesteps and (self._checkpoints.entries() or self._scores.entries()):
            raise UsageError(f"{self._output} has the results of another training; choose a new folder")

    def _on_step(self) -> bool:
        is_due = self.num_timesteps // self._every > self._saved_at // self._every
        # The last step's checkpoint is saved after the last update.
        if is_due and self.num_timesteps < self.model._total_timesteps:
            self._save()
        if not (self._evaluation and self._evaluation.is_alive()):
            self._go_on()
        return True

    def _on_training_end(self) -> None:
        if self.model.num_timesteps > self._saved_at:
            self._save()
        self._go_on()
        self._finish_evaluation()

    def _save(self) -> None:
        """The statistics come first, and each file appears whole."""
        self._saved_at = step = self.model.num_timesteps
        try:
            if statistics := self.model.get_vec_normalize_env():
                self._checkpoints.write(_STATISTICS.format(step), pickle.dumps(statistics))
            archive = io.BytesIO()
            self.model.save(archive)
            self._checkpoints.write(_MODEL.format(step), archive.getvalue())
        except Exception as error:
            log.warning("the checkpoint of step %d could not be saved, and training goes on: %s", step, error)
        else:
            self._unlogged, self._has_news = sorted({*self._unlogged, step}), True

    def _go_on(self) -> None:
        """Log the evaluation that has ended, and start another if there are new checkpoints."""
        self._finish_evaluation()
        if self._has_news:
            self._asked, self._has_news = list(self._unlogged), False
            self._evaluation = threading.Thread(target=self._evaluate, args=(self._policy(),), daemon=True)
            self._evaluation.start()

    def _policy(self) -> dict[str, Any]:
        kwargs: dict[str, Any] = {} if self.model.get_vec_normalize_env() else {"vec_normalize": False}
        if stack := unwrap_vec_wrapper(self.training_env, VecFrameStack):
            kwargs["frame_stack"] = stack.stacked_obs.n_stack
        pattern = self._checkpoints.path / _MODEL.format("*")
        return {"checkpoints": pattern, "policy_kwargs": kwargs | self._policy_kwargs}

    def _evaluate(self, policy: dict[str, Any]) -> None:
        """Resuming scores only the new checkpoints, and no simulator is held until the next time."""
        try:
            # Files come and change beside a long training, and nobody is there to allow that.
            self.results = self._fleet.evaluate(
                {_NAME: policy}, output=self._scores.path, resume="changed", **self._options
            )
            best = self.results["curves"][_NAME]["best_step"]
            for name, copy in _BEST.items():
                if self._checkpoints.exists(name.format(best)):
                    self._output.write(copy, self._checkpoints.read(name.format(best)))
        except Exception as error:
            self._asked = []
            log.warning("the checkpoints have not been scored, and training goes on: %s", error)

    def _finish_evaluation(self) -> None:
        """Only the trainer's thread uses its logger, and in step order, since TensorBoard needs that."""
        if not self._evaluation:
            return
        self._evaluation.join()
        self._evaluation = None
        for step in self._asked:
            assert self.results
            self._unlogged.remove(step)
            figures = self.results["policies"].get(f"{_NAME}@{step}")
            if figures and figures["complete"]:
                self._write(step, {key: figures[it] for it, key in _KEYS.items() if figures[it] is not None})

    def _write(self, step: int, values: dict[str, Any]) -> None:
        """`Logger.dump` would also write the trainer's pending values, on this earlier step."""
        values[_STEP_KEY] = step
        excluded = dict.fromkeys(values, ("",)) | {_STEP_KEY: ("tensorboard",)}
        for output in self.logger.output_formats:
            if isinstance(output, KVWriter):
                output.write(values, excluded, step)
