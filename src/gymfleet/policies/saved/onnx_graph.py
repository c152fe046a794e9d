"""An ONNX graph from observations to actions."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from gymfleet.errors import PolicyError
from gymfleet.policies.action_bounds import has_tight_bounds
from gymfleet.policies.saved.model import SavedModel, Surroundings, require_choice
from gymfleet.wire.spaces import Space

_TYPES = {"float": "float32", "double": "float64"}
# These operators hand their first input's numbers on without making any larger.
_PASSING = {b"Identity", b"Reshape", b"Squeeze", b"Unsqueeze", b"Flatten", b"Cast", b"Clip"}
# The numbers of fields in onnx.proto.
_GRAPH, _NODE, _INPUT, _OUTPUT, _OPERATOR = 7, 1, 1, 2, 4


class OnnxGraph(SavedModel):
    """Runs a graph, and adds what an export leaves out: clipping or scaling actions to their bounds."""

    def __init__(
        self, path: Path, around: Surroundings, output: str | None = None, bounds: str | None = None
    ) -> None:
        import onnxruntime

        require_choice("bounds", bounds, ("clip", "scale", "ignore"))
        if not bounds and has_tight_bounds(around.env.get("benchmark")):
            bounds = "ignore"
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
        available = onnxruntime.get_available_providers()
        providers = [name for name in ("CUDAExecutionProvider", "CPUExecutionProvider") if name in available]
        self._session = onnxruntime.InferenceSession(path, settings, providers)
        self._name, self._bounds = path.name, bounds
        self._inputs = {each.name: each for each in self._session.get_inputs()}
        names = [each.name for each in self._session.get_outputs()]
        self._output = output or next((name for name in ("actions", "action") if name in names), names[0])
        if self._output not in names:
            raise PolicyError(
                f"{path.name} has no output {output}; it has {', '.join(names)}", "policyKwargs"
            )
        self._is_squashed = not bounds and _last_operator(path, self._output) == b"Tanh"

    def policy_for(self, observation_space: Space, action_space: Space) -> Callable[..., Any]:
        batch_axes = self._batch_axes(observation_space)
        types = {name: _type_of(each) for name, each in self._inputs.items()}
        takes_batches = all(axes and not isinstance(axes[0], int) for axes in batch_axes.values())
        into_bounds = self._into_bounds(action_space)

        def act(observations: Any) -> Any:
            parts = observations if isinstance(observations, dict) else dict.fromkeys(types, observations)
            feed = {
                name: np.asarray(parts[name]).astype(it, casting="same_kind") for name, it in types.items()
            }
            if takes_batches:
                return into_bounds(self._session.run([self._output], feed)[0])
            rows = [dict(zip(feed, row, strict=True)) for row in zip(*feed.values(), strict=True)]
            return into_bounds(np.array([self._run_row(row, batch_axes, action_space) for row in rows]))

        return act

    def _batch_axes(self, space: Space) -> dict[str, list[Any]]:
        """Maps each input to its batch axis, if it has one: a size, or else a name or None."""
        parts: Any = space.spaces if isinstance(space, spaces.Dict) else {next(iter(self._inputs)): space}
        if self._inputs.keys() - parts.keys():
            given = f"the keys {', '.join(parts)}" if isinstance(space, spaces.Dict) else "no keys"
            raise PolicyError(
                f"{self._name} has the inputs {', '.join(self._inputs)}, and the observation has {given}"
            )
        axes = {}
        for name, each in self._inputs.items():
            shape = (len(parts[name]),) if isinstance(parts[name], spaces.Tuple) else parts[name].shape or ()
            declared = each.shape or [None] * (len(shape) + 1 if shape else 0)  # a graph may declare none
            extra = len(declared) - len(shape)
            sizes = zip(declared[::-1], shape[::-1], strict=False)
            if extra not in (0, 1) or any(isinstance(own, int) and own != size for own, size in sizes):
                raise PolicyError(
                    f"the input {name} of {self._name} has shape {declared}, and the observation space has "
                    f"shape {shape}; repeat the training env's wrappers in env.wrappers",
                    "policy",
                )
            axes[name] = declared[:extra]
        return axes

    def _run_row(self, row: dict[str, Any], batch_axes: dict[str, list[Any]], action_space: Space) -> Any:
        """Runs one row. A batch of a fixed size is filled with copies of the row."""
        sizes = {name: [n if isinstance(n, int) else 1 for n in axes] for name, axes in batch_axes.items()}
        feed = {name: np.array(np.broadcast_to(it, (*sizes[name], *it.shape))) for name, it in row.items()}
        result = self._session.run([self._output], feed)[0]
        shape = action_space.shape or ()
        has_batch_axis = result.ndim > len(shape) and (any(sizes.values()) or result.shape == (1, *shape))
        return result[0] if has_batch_axis else result

    def _into_bounds(self, space: Space) -> Callable[[Any], Any]:
        if self._bounds == "scale" and not (isinstance(space, spaces.Box) and space.is_bounded()):
            raise PolicyError(f"bounds: scale needs a bounded Box of actions, not {space}", "policyKwargs")
        if not isinstance(space, spaces.Box) or self._bounds == "ignore":
            return lambda actions: actions
        low, high = space.low, space.high
        if self._is_squashed and space.is_bounded() and not ((low == -1) & (high == 1)).all():
            raise PolicyError(
                f"{self._name} ends in tanh, so its actions lie from -1 to 1, and the action space is "
                f"{space}; set the option bounds to scale if its library scales them, as Stable-Baselines3 "
                "does for SAC and TD3, or else to clip",
                "policyKwargs",
            )

        def into_bounds(actions: Any) -> Any:
            if actions.shape[actions.ndim - low.ndim :] != low.shape:
                return actions  # broadcasting would hide a wrong shape, which is refused later
            if self._bounds == "scale":
                actions = low + 0.5 * (actions + 1) * (high - low)
            return np.clip(actions, low, high)

        return into_bounds


def _type_of(graph_input: Any) -> str:
    name: str = graph_input.type.removeprefix("tensor(").removesuffix(")")
    return _TYPES.get(name, name)


def _last_operator(path: Path, output: str) -> bytes | None:
    """The operator that computes an output. onnxruntime does not tell, and the package onnx may be absent."""
    makers: dict[bytes, tuple[bytes | None, list[bytes]]] = {}
    for node in _field(_field(path.read_bytes(), _GRAPH)[0], _NODE):
        makers |= dict.fromkeys(_field(node, _OUTPUT), (_field(node, _OPERATOR)[0], _field(node, _INPUT)))
    operator, inputs = makers.get(output.encode(), (None, []))
    while operator in _PASSING:
        operator, inputs = makers.get(inputs[0], (None, []))
    return operator


def _field(message: bytes, number: int) -> list[bytes]:
    """All the values of one field of a protobuf message."""
    from google.protobuf import empty_pb2, unknown_fields

    fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [field.data for field in fields if field.field_number == number]
