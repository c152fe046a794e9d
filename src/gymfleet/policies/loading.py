"""Loads a packed policy where it is to run."""

import contextlib
import importlib.util
import inspect
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ray import cloudpickle

from gymfleet.errors import PolicyError
from gymfleet.leasing.tasks import TaskSpaces
from gymfleet.policies.batched import FACTORY_ADVICE, BatchedPolicy, policy_raised, wants_context
from gymfleet.policies.checkpoints.fetching import fetched
from gymfleet.policies.checkpoints.pattern import Checkpoint
from gymfleet.policies.interface import LoadedPolicy
from gymfleet.policies.packing import PackedPolicy
from gymfleet.policies.random_actions import RandomActions
from gymfleet.policies.routing import for_all_spaces
from gymfleet.policies.saved.lerobot import LerobotCheckpoint
from gymfleet.policies.saved.lerobot_source import is_checkpoint, is_hub_id, on_disk, on_the_hub
from gymfleet.policies.saved.model import SavedModel, Surroundings
from gymfleet.policies.saved.onnx_graph import OnnxGraph
from gymfleet.policies.saved.sb3 import Sb3Model
from gymfleet.policies.saved.zoo import final_model_in
from gymfleet.policies.team import Team, spaces_to_play
from gymfleet.simulator.arguments import ManifestArguments, MistypedArgument, accepts, as_expected
from gymfleet.simulator.ignored import arguments_read
from gymfleet.simulator.lookup import NameNotFound, import_callable, source_path, suggestion
from gymfleet.spec.patterns import is_saved_model
from gymfleet.wire.spaces import Space

POLICY_FIELD = "policy"
_NO_DEADLINE = contextlib.nullcontext()


def extend_import_path(packed: PackedPolicy, client_paths: list[str]) -> None:
    """A name means what it means to the simulators; a pickle, what it meant where it was made."""
    first = source_path() + client_paths if isinstance(packed.policy, str) else client_paths + source_path()
    sys.path[:] = dict.fromkeys(first + sys.path)


def unpack(
    packed: PackedPolicy,
    spaces: TaskSpaces,
    masked: bool = False,
    deadline: contextlib.AbstractContextManager[Any] = _NO_DEADLINE,
    env: Mapping[str, Any] = {},
) -> LoadedPolicy:
    """Loads a policy. If `masked`, `random` keeps to action masks. `env` is the job's, as data."""
    if packed.agents:
        return Team(packed, spaces, lambda member: unpack(member, spaces, masked, deadline, env))
    spaces = spaces_to_play(spaces, packed.membership)
    chunk, server = packed.chunk, packed.server
    if packed.policy == "random":
        return for_all_spaces(lambda pair: RandomActions(pair[1], masked, chunk), spaces)
    if server:
        from gymfleet.policies.served.policy import ServedPolicy  # most runners need no websockets

        adapter = _load(packed, env) if packed.policy else None
        benchmark = env.get("benchmark")
        return for_all_spaces(
            lambda pair: ServedPolicy(server, adapter, pair[1], chunk, deadline, benchmark), spaces
        )
    policy, field = _load(packed, env), POLICY_FIELD if isinstance(packed.policy, str) else None
    if isinstance(policy, SavedModel):
        chunk = policy.chunk_for(chunk)
        return for_all_spaces(
            lambda pair: BatchedPolicy(_fitted(policy, pair), pair, chunk, deadline, policy.warnings), spaces
        )
    if isinstance(policy, type):
        raise PolicyError(
            f"{policy.__name__} is a class; a policy is a function, or an instance that can be called "
            "(with policyKwargs, a class is called to make one)",
            field,
        )
    if not callable(policy):
        raise PolicyError(
            f"the policy's factory returned a {type(policy).__name__}, which cannot be called", field
        )
    is_made = packed.kwargs is not None or packed.checkpoint
    if not is_made and not accepts(policy, 1 + wants_context(policy), follow_wrapped=False):
        raise PolicyError(
            f"the policy cannot be called with observations; if it is a factory, {FACTORY_ADVICE}", field
        )
    return for_all_spaces(lambda pair: BatchedPolicy(policy, pair, chunk, deadline), spaces)


def kwargs_read(packed: PackedPolicy) -> set[str] | None:
    """The `policyKwargs` that the policy's factory or model takes, if that can be known without loading."""
    source = packed.policy
    if not (isinstance(source, str) and is_saved_model(source)):
        return arguments_read(_found(source))
    with _surroundings(packed.files, {}) as around:
        return set(_options_of(_find(source, around)[0]))


def options_of_models() -> set[str]:
    """The `policyKwargs` that any kind of saved model takes."""
    return {name for kind in (OnnxGraph, Sb3Model, LerobotCheckpoint) for name in _options_of(kind)}


def _found(source: str | bytes) -> Any:
    return import_callable(source) if isinstance(source, str) else cloudpickle.loads(source)


def _fitted(model: SavedModel, spaces: tuple[Space, Space]) -> Callable[..., Any]:
    try:
        return model.policy_for(*spaces)
    except PolicyError:
        raise
    except Exception as error:
        raise policy_raised("loading the policy", error) from None


def _load(packed: PackedPolicy, env: Mapping[str, Any]) -> Any:
    source = packed.policy
    try:
        kwargs = None if packed.kwargs is None else cloudpickle.loads(packed.kwargs)
        if packed.checkpoint:
            return _load_checkpoint(packed, packed.checkpoint, kwargs or {}, env)
        if isinstance(source, str) and is_saved_model(source):
            return _load_saved(source, (kwargs or {}) | packed.varied_kwargs, packed.files, env)
        found = _found(source)
        return found if kwargs is None else found(**_arguments(packed, kwargs, found))
    except PolicyError:
        raise
    except MistypedArgument as error:
        raise PolicyError(str(error), f"policyKwargs.{error.name}") from None
    except NameNotFound as error:
        raise PolicyError(str(error), "server.adapter" if packed.server else POLICY_FIELD) from None
    except ModuleNotFoundError as error:
        raise PolicyError(
            f"the policy needs the module {error.name}, which the workers lack; add it to the job's "
            "requirements, source or image"
        ) from None
    except (Exception, SystemExit) as error:
        raise policy_raised("loading the policy", error) from None


def _arguments(packed: PackedPolicy, kwargs: Mapping[str, Any], factory: Any) -> dict[str, Any]:
    given = as_expected(kwargs, factory) if isinstance(kwargs, ManifestArguments) else kwargs
    return {**given, **as_expected(packed.varied_kwargs, factory, given)}


def _load_checkpoint(
    packed: PackedPolicy, checkpoint: Checkpoint, kwargs: Mapping[str, Any], env: Mapping[str, Any]
) -> Any:
    with fetched(checkpoint, packed.files) as folder:
        path = str(folder / checkpoint.name)
        if checkpoint.pattern.has_factory:
            factory = _found(packed.policy)
            return factory(**_arguments(packed, kwargs, factory), checkpoint=path)
        own = {"vec_normalize": str(folder / checkpoint.statistics)} if checkpoint.statistics else {}
        return _load_saved(
            path + "/" * checkpoint.is_folder, {**own, **kwargs, **packed.varied_kwargs}, {}, env
        )


def _load_saved(
    name: str, options: Mapping[str, Any], sent: Mapping[str, bytes], env: Mapping[str, Any]
) -> SavedModel:
    """Loads a model. `sent` has the files that came with the policy, and `env` is the job's `spec.env`."""
    with _surroundings(sent, env) as around:
        kind, place = _find(name, around)
        known = _options_of(kind)
        for option in options.keys() - known:
            hint = suggestion(option, known) or f"; it takes {', '.join(known)}"
            raise PolicyError(f"{name} takes no option {option}{hint}", "policyKwargs")
        return kind(place, around, **options)


@contextlib.contextmanager
def _surroundings(sent: Mapping[str, bytes], env: Mapping[str, Any]) -> Iterator[Surroundings]:
    with tempfile.TemporaryDirectory() as folder:
        for file, content in sent.items():
            Path(folder, file).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, file).write_bytes(content)
        yield Surroundings(Path(folder), env)


def _options_of(kind: Callable[..., SavedModel]) -> list[str]:
    return list(inspect.signature(kind).parameters)[2:]


def _find(name: str, around: Surroundings) -> tuple[Callable[..., SavedModel], object]:
    """The kind of a model, and where it is. Raises PolicyError if its library is missing."""
    if name.endswith((".zip", ".onnx")):
        is_onnx = name.endswith(".onnx")
        _require(name, "onnxruntime" if is_onnx else "stable-baselines3")
        return OnnxGraph if is_onnx else Sb3Model, around.locate(name)
    was_sent = is_checkpoint(around.sent) or any(around.sent.glob("*.zip"))
    if not was_sent and is_hub_id(name):
        return LerobotCheckpoint, on_the_hub(name)
    folder = around.sent if was_sent else around.locate(name)
    if is_checkpoint(folder):
        return LerobotCheckpoint, on_disk(name, folder)
    model = final_model_in(folder)
    _require(name, "stable-baselines3")
    return Sb3Model, model


def _require(name: str, package: str) -> None:
    if not importlib.util.find_spec(package.replace("-", "_")):
        raise PolicyError(f"{name} needs {package}; add it to the job's requirements or image", "policy")
