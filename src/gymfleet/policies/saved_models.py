"""Policies that are files: a Stable-Baselines3 model, or an ONNX graph."""

import functools
import importlib.util
import inspect
import os
import pickle
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gymfleet.errors import PolicyError
from gymfleet.wire.lookup import source_path, suggestion

Act = Callable[[Any], Any]
Locate = Callable[[Any], Path]
_ONNX_TYPES = {"float": "float32", "double": "float64"}


def load_saved(name: str, options: Mapping[str, Any], sent: Mapping[str, bytes]) -> Act:
    """`sent` has the files that came with the policy. Any other is in the job's source."""
    load, module, package = _LOADERS[name.rpartition(".")[2]]
    known = list(inspect.signature(load).parameters)[2:]
    for option in options.keys() - known:
        hint = suggestion(option, known) or f"; it takes {', '.join(known)}"
        raise PolicyError(f"{name} takes no option {option}{hint}", "policyKwargs")
    if not importlib.util.find_spec(module):
        raise PolicyError(f"{name} needs {package}; add it to the job's requirements or image", "policy")
    with tempfile.TemporaryDirectory() as folder:
        for file, content in sent.items():
            Path(folder, file).write_bytes(content)
        locate = functools.partial(_locate, Path(folder))
        return load(locate(name), locate, **options)


def _locate(sent: Path, name: Any) -> Path:
    places = [sent / Path(name).name, *(Path(folder, name) for folder in source_path())]
    found = next(filter(Path.is_file, places), None)
    if not found:
        raise PolicyError(f"there is no file {name} where the policy loads, in {os.getcwd()}", "policy")
    return found


def _load_sb3(path: Path, locate: Locate, deterministic: bool = True, vec_normalize: Any = None) -> Act:
    from stable_baselines3.common.save_util import load_from_zip_file
    from stable_baselines3.common.utils import get_device

    # Schedules are pickled functions, which only the Python that saved them can load.
    unused = dict.fromkeys(("learning_rate", "lr_schedule", "clip_range", "exploration_schedule"), 0)
    saved, parameters, _ = load_from_zip_file(path, custom_objects=unused)
    if not (saved and "policy_class" in saved):
        raise PolicyError(f"{path.name} is not what the save() of a Stable-Baselines3 model writes", "policy")
    # An on-policy model has this only after training behind VecNormalize. An off-policy one always has it.
    if vec_normalize is None and "buffer_size" not in saved and saved.get("_last_original_obs") is not None:
        raise PolicyError(
            f"{path.name} was trained with VecNormalize; set the option vec_normalize to the file that "
            "VecNormalize.save wrote, or to false if only rewards were normalised",
            "policyKwargs",
        )
    arguments = ({"use_sde": True} if saved.get("use_sde") else {}) | saved["policy_kwargs"]
    net = saved["policy_class"](saved["observation_space"], saved["action_space"], lambda _: 0.0, **arguments)
    if hasattr(net, "lstm_actor"):
        raise PolicyError(
            f"{path.name} is recurrent; write a policy that keeps its state in PolicyOutput", "policy"
        )
    net.load_state_dict(parameters["policy"])
    net.to(get_device())
    statistics = pickle.loads(locate(vec_normalize).read_bytes()) if vec_normalize else None

    def act(observations: Any) -> Any:
        seen = statistics.normalize_obs(observations) if statistics else observations
        return net.predict(seen, deterministic=deterministic)[0]

    return act


def _load_onnx(path: Path, _: Locate, output: str | None = None) -> Act:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
    available = onnxruntime.get_available_providers()
    providers = [name for name in ("CUDAExecutionProvider", "CPUExecutionProvider") if name in available]
    session = onnxruntime.InferenceSession(path, settings, providers)
    inputs, outputs = session.get_inputs(), [each.name for each in session.get_outputs()]
    output = output or next((name for name in ("actions", "action") if name in outputs), outputs[0])
    if output not in outputs:
        raise PolicyError(f"{path.name} has no output {output}; it has {', '.join(outputs)}", "policyKwargs")
    kinds = {each.name: each.type.removeprefix("tensor(").removesuffix(")") for each in inputs}
    takes_one_row = any(each.shape[:1] == [1] for each in inputs)

    def act(observations: Any) -> Any:
        parts = observations if isinstance(observations, dict) else {inputs[0].name: observations}
        if kinds.keys() - parts.keys():
            given = f"the keys {', '.join(parts)}" if parts is observations else "no keys"
            raise PolicyError(
                f"{path.name} has the inputs {', '.join(kinds)}, and the observation has {given}"
            )
        feed = {
            name: np.asarray(parts[name]).astype(_ONNX_TYPES.get(kind, kind), casting="same_kind")
            for name, kind in kinds.items()
        }
        if not takes_one_row:
            return session.run([output], feed)[0]
        rows = range(len(feed[inputs[0].name]))
        singly = [{name: part[row : row + 1] for name, part in feed.items()} for row in rows]
        return np.concatenate([session.run([output], one)[0] for one in singly])

    return act


# By a file's ending: its loader, the module that this needs, and that module's package.
_LOADERS: dict[str, tuple[Callable[..., Act], str, str]] = {
    "zip": (_load_sb3, "stable_baselines3", "stable-baselines3"),
    "onnx": (_load_onnx, "onnxruntime", "onnxruntime"),
}
