"""Loads the file or the folder that a policy's path names."""

import importlib.util
import inspect
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gymfleet.errors import PolicyError
from gymfleet.policies.saved.model import SavedModel, Surroundings
from gymfleet.policies.saved.onnx_graph import OnnxGraph
from gymfleet.policies.saved.sb3 import Sb3Model
from gymfleet.policies.saved.zoo import final_model_in
from gymfleet.simulator.lookup import suggestion


def load_saved(
    name: str, options: Mapping[str, Any], sent: Mapping[str, bytes], env: Mapping[str, Any]
) -> SavedModel:
    """Loads a model. `sent` has the files that came with the policy, and `env` is the job's `spec.env`."""
    kind = OnnxGraph if name.endswith(".onnx") else Sb3Model
    known = list(inspect.signature(kind).parameters)[2:]
    for option in options.keys() - known:
        hint = suggestion(option, known) or f"; it takes {', '.join(known)}"
        raise PolicyError(f"{name} takes no option {option}{hint}", "policyKwargs")
    package = "onnxruntime" if kind is OnnxGraph else "stable-baselines3"
    if not importlib.util.find_spec(package.replace("-", "_")):
        raise PolicyError(f"{name} needs {package}; add it to the job's requirements or image", "policy")
    with tempfile.TemporaryDirectory() as folder:
        for file, content in sent.items():
            Path(folder, file).parent.mkdir(exist_ok=True)
            Path(folder, file).write_bytes(content)
        around = Surroundings(Path(folder), env)
        if name.endswith((".zip", ".onnx")):
            path = around.locate(name)
        else:
            was_sent = any(file.endswith(".zip") for file in sent)
            path = final_model_in(around.sent if was_sent else around.locate(name))
        return kind(path, around, **options)
