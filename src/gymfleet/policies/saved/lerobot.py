"""A LeRobot checkpoint with its own processors, which acts as it does in `lerobot-eval`."""

import functools
import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from gymfleet.errors import PolicyError
from gymfleet.policies.interface import PolicyContext
from gymfleet.policies.saved.lerobot_inputs import Inputs, Names, Shape, as_actions, require_actions
from gymfleet.policies.saved.lerobot_source import Checkpoint
from gymfleet.policies.saved.model import SavedModel, Surroundings
from gymfleet.simulator.lookup import suggestion
from gymfleet.spec.env import Env
from gymfleet.wire.spaces import Space


class LerobotCheckpoint(SavedModel):
    """Plays whole chunks if the model keeps no history, and otherwise asks it at every step."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        around: Surroundings,
        features: Names | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self._name, self._features = checkpoint.name, _map("features", features)
        for keys in self._features.values():
            if not (isinstance(keys, str | list) and all(isinstance(key, str) for key in keys)):
                cause = f"features maps each name to a key or a list of keys, not to {keys!r:.60}"
                raise PolicyError(cause, "policyKwargs")
        self._env = Env.model_validate(around.env) if around.env else None
        logging.root.addFilter(self._note_missing_weights)
        try:
            self._model = _Model(checkpoint, _map("config", config))
        finally:
            logging.root.removeFilter(self._note_missing_weights)
        # Simulators that call in ask for one action at a time.
        self._chunks = None if self._env and self._env.can.calls_in else self._model.chunks()

    def chunk_for(self, asked: int | None) -> int | None:
        if not self._chunks:
            if asked:
                raise PolicyError(
                    f"{self._name} keeps a history, so it must see every step; leave chunk out, and set "
                    "n_action_steps in the option config",
                    "chunk",
                )
            return None
        if asked and asked > self._chunks.prediction_steps:
            raise PolicyError(f"{self._name} predicts only {self._chunks.prediction_steps} actions", "chunk")
        return asked or int(self._chunks.execution_steps)

    def policy_for(self, observation_space: Space, action_space: Space) -> Callable[..., Any]:
        benchmark, label = (self._env.benchmark, self._env.label) if self._env else (None, "")
        try:
            inputs = Inputs(
                self._name, self._model.features({}), observation_space, self._features, benchmark
            )
        except PolicyError:
            # Fine-tuning keeps the base model's sizes in the config, such as pi0's state of 32 numbers.
            wanted = self._model.features(self._model.sizes_in_dataset())
            inputs = Inputs(self._name, wanted, observation_space, self._features, benchmark)
        require_actions(self._name, self._model.config.action_feature.shape[0], action_space)
        return (_InChunks if self._chunks else _StepByStep)(
            self._name, self._model, inputs, action_space, label
        )

    def _note_missing_weights(self, record: logging.LogRecord) -> bool:
        """LeRobot only logs these, since some models take a frozen part from elsewhere."""
        if (message := record.getMessage()).startswith("Missing key"):
            self.warnings = {"policy weights": f"parts of {self._name} may be untrained: {message:.300}"}
        return True


class _Model:
    """The network and its processors."""

    def __init__(self, checkpoint: Checkpoint, settings: Mapping[str, Any]) -> None:
        import torch
        from lerobot.envs import EnvConfig
        from lerobot.policies import make_policy, make_pre_post_processors
        from lerobot.processor import bind_relative_anchor

        self.config = config = _config_of(checkpoint, settings)
        if config.device.startswith("cuda"):
            torch.backends.cuda.matmul.allow_tf32 = True  # as lerobot-eval sets it
        self.policy = make_policy(config, env_cfg=EnvConfig()).eval()
        overrides = {"device_processor": {"device": config.device}}
        self.before, self.after = make_pre_post_processors(
            config, checkpoint.path, checkpoint.revision, preprocessor_overrides=overrides
        )
        bind_relative_anchor(self.policy, self.before)

    def features(self, sizes: Mapping[str, Shape]) -> dict[str, Shape]:
        """The shape of each input, by its name in the training data. `sizes` go before the config's."""
        maps = (getattr(step, "rename_map", {}) for step in self.before.steps)
        in_dataset = {new: old for renamed in maps for old, new in renamed.items()}
        shapes: dict[str, Shape] = {}
        for name, feature in self.config.input_features.items():
            if name in in_dataset and name in self.config.image_features:
                # A renamed camera has kept the size of the base model's, whatever the dataset's was.
                shapes[in_dataset[name]] = (feature.shape[0], None, None)
            elif not name.startswith("observation.images.empty_camera_"):
                shapes[in_dataset.get(name, name)] = sizes.get(name, tuple(feature.shape))
        return shapes

    def sizes_in_dataset(self) -> dict[str, Shape]:
        """The shapes of the vectors in the training data, as the processors' statistics show them."""
        means = {
            key.removesuffix(".mean"): tuple(figures.shape)
            for step in self.before.steps
            for key, figures in step.state_dict().items()
        }
        return {name: shape for name, shape in means.items() if name not in self.config.image_features}

    def chunks(self) -> Any:
        """The model's own description of its chunks, or None if it or a processor keeps a history."""
        from lerobot.processor import ProcessorStep, RelativeActionsProcessorStep

        # The anchor of relative actions lasts for only one chunk.
        forgetful = (ProcessorStep.reset, RelativeActionsProcessorStep.reset)
        if any(type(step).reset not in forgetful for step in (*self.before.steps, *self.after.steps)):
            return None
        try:
            chunks = self.policy.chunk_inference_spec()
        except ValueError:
            return None
        return chunks if chunks.current_observation_only else None

    def reset(self) -> None:
        for part in (self.policy, self.before, self.after):
            part.reset()

    def run(self, method: Callable[[Any], Any], features: Mapping[str, Any], tasks: list[str]) -> Any:
        """Calls a method of the policy between the processors, and returns its actions as an array."""
        import torch
        from lerobot.envs.utils import prepare_canonical_observation
        from lerobot.processor import policy_output_to_transition, transition_to_policy_action

        device_type = torch.device(self.config.device).type
        with torch.no_grad(), torch.autocast(device_type, enabled=self.config.use_amp):
            batch = self.before(prepare_canonical_observation(features) | {"task": tasks})
            with torch.inference_mode():
                actions = transition_to_policy_action(policy_output_to_transition(method(batch)))
            return self.after(actions).float().cpu().numpy()


@dataclass
class _Fitted:
    """A model for one pair of spaces."""

    name: str
    model: _Model
    inputs: Inputs
    action_space: Space
    env_label: str

    def _actions(self, method: Callable[[Any], Any], observations: Any, context: PolicyContext) -> Any:
        # These are the texts that a collected dataset has as its tasks.
        texts = zip(context.instruction, context.task, strict=True)
        tasks = [instruction or task or self.env_label for instruction, task in texts]
        numbers = self.model.run(method, self.inputs.of(observations), tasks)
        require_actions(self.name, numbers.shape[-1], self.action_space)  # X-VLA gives more than it declares
        return as_actions(self.action_space, numbers)


class _InChunks(_Fitted):
    """Keeps nothing between calls, so any episodes may share a batch or a replica."""

    def __call__(self, observations: Any, context: PolicyContext) -> Any:
        self.model.reset()
        return self._actions(self.model.policy.predict_action_chunk, observations, context)


class _StepByStep(_Fitted):
    """Has `reset`, so each running episode gets a copy of its own."""

    def __call__(self, observations: Any, context: PolicyContext) -> Any:
        return self._actions(self.model.policy.select_action, observations, context)

    def reset(self) -> None:
        self.model.reset()


def _config_of(checkpoint: Checkpoint, settings: Mapping[str, Any]) -> Any:
    from lerobot.configs import PreTrainedConfig
    from lerobot.utils.device_utils import auto_select_torch_device
    from lerobot.utils.import_utils import register_third_party_plugins

    register_third_party_plugins()
    read = functools.partial(PreTrainedConfig.from_pretrained, checkpoint.path, revision=checkpoint.revision)
    # LeRobot would end the process at an unknown setting.
    known = list(vars(read())) if settings else []
    for key in settings:
        if str(key).partition(".")[0] not in known:
            cause = f"the config of {checkpoint.name} has no setting {key}{suggestion(str(key), known)}"
            raise PolicyError(cause, "policyKwargs")
    settings = {"device": auto_select_torch_device().type, **settings}
    flags = [f"--{key}={it if isinstance(it, str) else json.dumps(it)}" for key, it in settings.items()]
    config = read(cli_overrides=flags)
    if hasattr(config, "pretrained_backbone_weights"):
        config.pretrained_backbone_weights = None  # they would be downloaded, only to be overwritten
    return config


def _map(option: str, value: Any) -> Mapping[str, Any]:
    if not (value is None or isinstance(value, Mapping)):
        raise PolicyError(f"{option} must be a map, not {value!r:.60}", "policyKwargs")
    return value or {}
