"""A model of Stable-Baselines3 or sb3-contrib, which acts as its own `predict` does."""

import inspect
import os
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from gymfleet.episodes.batches import part_of, stack
from gymfleet.episodes.unnesting import unnested
from gymfleet.errors import PolicyError
from gymfleet.policies.interface import PolicyContext, PolicyOutput
from gymfleet.policies.saved.model import SavedModel, Surroundings, require_choice
from gymfleet.policies.saved.sb3_observations import (
    FrameStack,
    are_alike,
    channels_first,
    normalised_space,
    statistics_beside,
    was_normalised,
)
from gymfleet.policies.saved.zoo import ZooRun
from gymfleet.wire.spaces import Space

# Only training needs these. They are pickled code, which another Python or a worker without the Zoo lacks.
_FOR_TRAINING = (
    *("learning_rate", "lr_schedule", "clip_range", "clip_range_vf", "exploration_schedule"),
    *("delta_std", "delta_std_schedule", "action_noise", "replay_buffer_class", "replay_buffer_kwargs"),
)
_STACKING_CURE = "; for VecFrameStack, set the option frame_stack"
_NORMALISING_CURE = (
    "set the option vec_normalize to the file that VecNormalize.save wrote, or to false if observations were "
    "not normalised"
)


class Sb3Model(SavedModel):
    """Builds only the network: the file does not name its algorithm, whose `load` would fill a buffer."""

    def __init__(
        self,
        path: Path,
        around: Surroundings,
        deterministic: bool | None = None,
        vec_normalize: Any = None,
        frame_stack: int | None = None,
        check_env: bool = True,
    ) -> None:
        require_choice("deterministic", deterministic, (True, False))
        require_choice("check_env", check_env, (True, False))
        if not (frame_stack is None or (type(frame_stack) is int and frame_stack > 0)):
            raise PolicyError(f"frame_stack must be at least 1, not {frame_stack!r:.60}", "policyKwargs")
        self._name, self._check_env = path.name, check_env
        self._saved, self._net = _read(path)
        zoo = ZooRun.of(path)
        if zoo and check_env and (lacking := zoo.lacking_in(around.env)):
            raise PolicyError(
                f"the RL Zoo trained {path.name} on an env with settings that the job lacks; add "
                f"{' and '.join(lacking)}, or if the env has them in another way, set the option check_env "
                "to false",
                "policy",
            )
        self._deterministic = (not zoo or zoo.deterministic) if deterministic is None else deterministic
        self._frames = frame_stack or (zoo.frame_stack if zoo else 1)
        file = self._statistics_file(path, around, vec_normalize, zoo)
        statistics = pickle.loads(file.read_bytes()) if file else None
        self._statistics: Any = statistics if statistics and statistics.norm_obs else None
        self._takes_masks = "action_masks" in inspect.signature(self._net.predict).parameters
        self._is_recurrent = hasattr(self._net, "lstm_actor")
        self._has_noise = not self._deterministic and bool(self._saved.get("use_sde"))
        self._exploration = 0 if self._deterministic else self._saved.get("exploration_rate", 0)

    def policy_for(self, observation_space: Space, action_space: Space) -> Callable[..., Any]:
        seen = unnested(observation_space)
        # The RL Zoo normalises each frame. A VecNormalize around the VecFrameStack normalises the stack.
        if self._frames > 1 and not self._fits_statistics(seen):
            stacks = FrameStack(self._frames, seen)
            self._require_spaces(self._normalised_space(stacks.space), action_space)
            return lambda rows, context: self._act(unnested(rows), context, seen, stacks, self._normalised)
        seen = self._normalised_space(seen)
        frames = FrameStack(self._frames, seen) if self._frames > 1 else None
        self._require_spaces(frames.space if frames else seen, action_space)
        if frames or self._takes_masks or self._is_recurrent or self._has_noise or self._exploration:
            return lambda rows, context: self._act(self._normalised(rows), context, seen, frames)
        # A context would cost a copy of each info.
        return lambda rows: self._predict(self._normalised(rows))[0]

    def _fits_statistics(self, space: Space) -> bool:
        return not self._statistics or are_alike(self._statistics.observation_space, space, bounds=False)

    def _normalised_space(self, space: Space) -> Space:
        if not self._fits_statistics(space):
            raise self._mismatch("observation", self._statistics.observation_space, space, _STACKING_CURE)
        return normalised_space(space, self._statistics) if self._statistics else space

    def _statistics_file(
        self, path: Path, around: Surroundings, given: Any, zoo: ZooRun | None
    ) -> Path | None:
        if isinstance(given, str | os.PathLike):
            return around.locate(given)
        if given is False:
            return None
        if given is not None:
            raise PolicyError(f"vec_normalize cannot be {given!r:.60}; {_NORMALISING_CURE}", "policyKwargs")
        if zoo and (zoo.statistics is None or zoo.statistics.is_file()):
            return zoo.statistics
        verdict = True if zoo else was_normalised(self._saved)
        if verdict:
            cause = f"{path.name} was trained with VecNormalize"
            raise PolicyError(f"{cause}; {_NORMALISING_CURE}", "policyKwargs")
        if verdict is None:
            doubt = f"{path.name} does not show whether it was trained with VecNormalize"
            if beside := statistics_beside(path):
                cause = f"{doubt}, and {beside.name} lies beside it"
                raise PolicyError(f"{cause}; {_NORMALISING_CURE}", "policyKwargs")
            outcome = "so the policy gets observations as they are"
            self.warnings = {"policy statistics": f"{doubt}, {outcome}; {_NORMALISING_CURE}"}
        return None

    def _require_spaces(self, seen: Space, action_space: Space) -> None:
        if not are_alike(self._saved["action_space"], action_space):
            raise self._mismatch("action", self._saved["action_space"], action_space, "")
        own, ways = self._saved["observation_space"], (seen, channels_first(seen))
        if not any(are_alike(own, way, bounds=False) for way in ways):
            raise self._mismatch("observation", own, seen, _STACKING_CURE)
        if self._check_env and not any(are_alike(own, way) for way in ways):
            cure = "; if the numbers mean the same under the other bounds, set the option check_env to false"
            raise self._mismatch("observation", own, seen, cure)

    def _mismatch(self, kind: str, own: Space, given: Space, more: str) -> PolicyError:
        theirs, ours = (" ".join(str(space).split())[:300] for space in (own, given))
        return PolicyError(
            f"{self._name} was trained on the {kind} space {theirs}, and would get {ours}; repeat the "
            f"training env's wrappers in env.wrappers{more}",
            "policy",
        )

    def _normalised(self, observations: Any) -> Any:
        observations = unnested(observations)
        return self._statistics.normalize_obs(observations) if self._statistics else observations

    def _act(
        self,
        batch: Any,
        context: PolicyContext,
        space: Space,
        frames: FrameStack | None,
        after_stacking: Callable[[Any], Any] = lambda stacks: stacks,
    ) -> Any:
        # After an update in the middle of an episode, a state may be another policy's.
        states = [dict(state) if isinstance(state, dict) else {} for state in context.state]
        if frames:
            for row, state in enumerate(states):
                state["frames"] = frames.push(state.get("frames"), part_of(space, batch, row))
            batch = stack(frames.space, [state["frames"] for state in states], "the stacked observation")
            batch = after_stacking(batch)
        if self._has_noise:
            rows = [part_of(space, batch, slice(row, row + 1)) for row in range(len(states))]
            actions = np.concatenate(list(map(self._act_with_noise, rows, states, context.rng)))
        else:
            actions = self._act_on(batch, states, context.info)
        for row, rng in enumerate(context.rng if self._exploration else ()):
            if rng.random() < self._exploration:
                actions[row] = rng.integers(self._saved["action_space"].n)
        return PolicyOutput(actions, state=states if any(states) else None)

    def _act_with_noise(self, row: Any, state: dict[str, Any], rng: np.random.Generator) -> Any:
        """Acts with the episode's own gSDE noise. A loaded model would keep one noise matrix for all."""
        import torch

        if "noise" not in state:
            state["noise"] = int(rng.integers(2**63))
        # The global generator is put back, since nothing here depends on it.
        with torch.random.fork_rng():
            torch.manual_seed(state["noise"])
            self._net.reset_noise()
            return self._act_on(row, [state], [])

    def _act_on(self, batch: Any, states: list[dict[str, Any]], infos: list[dict[Any, Any]]) -> Any:
        if self._takes_masks:
            return self._predict(batch, action_masks=self._masks_in(infos))[0]
        if not self._is_recurrent:
            return self._predict(batch)[0]
        # The axes are: hidden or cell, layer, row, unit.
        empty = np.zeros((2, *self._net.lstm_hidden_state_shape), np.float32)
        before = np.concatenate([state.get("lstm", empty) for state in states], axis=2)
        actions, after = self._predict(batch, state=tuple(before))
        for state, memory in zip(states, np.split(np.array(after), len(states), axis=2), strict=True):
            state["lstm"] = memory
        return actions

    def _masks_in(self, infos: list[dict[Any, Any]]) -> Any:
        masks: list[Any] = [info.get("action_masks", info.get("action_mask")) for info in infos]
        if any(mask is None for mask in masks):
            raise PolicyError(
                f"{self._name} was trained with action masks, and the env gives none; give the env a method "
                'action_masks(), or put the mask in info["action_mask"]',
                "policy",
            )
        # Gymnasium's mask for a MultiDiscrete has one array for each of its parts.
        return np.array(
            [np.concatenate(it) if isinstance(it, tuple) and np.ndim(it[0]) else it for it in masks], bool
        )

    def _predict(self, batch: Any, **more: Any) -> tuple[Any, Any]:
        actions, state = self._net.predict(batch, deterministic=self._deterministic, **more)
        space = self._saved["action_space"]
        return (actions.astype(space.dtype) if isinstance(space, spaces.MultiBinary) else actions), state


def _read(path: Path) -> tuple[Mapping[str, Any], Any]:
    """The model's attributes, and its network."""
    from stable_baselines3.common.save_util import load_from_zip_file
    from stable_baselines3.common.utils import get_device

    saved, parameters, _ = load_from_zip_file(path, custom_objects=dict.fromkeys(_FOR_TRAINING, 0))
    if not (saved and "policy_class" in saved):
        raise PolicyError(f"{path.name} is not what the save() of a Stable-Baselines3 model writes", "policy")
    arguments = ({"use_sde": True} if saved.get("use_sde") else {}) | saved["policy_kwargs"]
    # ARS takes no gradient steps, so its network has no learning rate.
    schedule = [] if "n_delta" in saved else [lambda _: 0.0]
    net = saved["policy_class"](saved["observation_space"], saved["action_space"], *schedule, **arguments)
    net.load_state_dict(parameters["policy"])
    net.to(get_device())
    if saved.get("use_sde"):
        net.reset_noise()  # the noise that it was built with is on the CPU
    return saved, net
