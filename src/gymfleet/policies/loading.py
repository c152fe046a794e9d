"""Loads a packed policy where it is to run."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

from ray import cloudpickle

from gymfleet.errors import PolicyError
from gymfleet.leasing.tasks import TaskSpaces
from gymfleet.policies.batched import FACTORY_ADVICE, BatchedPolicy, policy_raised, wants_context
from gymfleet.policies.interface import Deadlines, LoadedPolicy
from gymfleet.policies.packing import PackedPolicy
from gymfleet.policies.random_actions import RandomActions
from gymfleet.policies.routing import for_all_spaces
from gymfleet.policies.saved.loading import load_saved
from gymfleet.policies.saved.model import SavedModel
from gymfleet.simulator.arguments import ManifestArguments, MistypedArgument, as_expected
from gymfleet.simulator.lookup import NameNotFound, import_callable, source_path
from gymfleet.spec.patterns import is_saved_model

POLICY_FIELD = "policy"


def extend_import_path(packed: PackedPolicy, client_paths: list[str]) -> None:
    """A name means what it means to the simulators; a pickle, what it meant where it was made."""
    first = source_path() + client_paths if isinstance(packed.policy, str) else client_paths + source_path()
    sys.path[:] = dict.fromkeys(first + sys.path)


def unpack(
    packed: PackedPolicy,
    spaces: TaskSpaces,
    masked: bool = False,
    deadlines: Deadlines = contextlib.nullcontext,
    env: Mapping[str, Any] = {},
) -> LoadedPolicy:
    """Loads a policy. If `masked`, `random` keeps to `info["action_mask"]`. `env` is the job's, as data."""
    chunk, server = packed.chunk, packed.server
    if packed.policy == "random":
        return for_all_spaces(lambda _, actions: RandomActions(actions, masked, chunk), spaces)
    if server:
        from gymfleet.policies.served.policy import ServedPolicy  # most runners need no websockets

        adapter = _load(packed, env) if packed.policy else None
        return for_all_spaces(
            lambda _, actions: ServedPolicy(server, adapter, actions, chunk, deadlines), spaces
        )
    policy, field = _load(packed, env), POLICY_FIELD if isinstance(packed.policy, str) else None
    if isinstance(policy, SavedModel):
        return for_all_spaces(lambda *pair: _of_saved(policy, pair, chunk, deadlines), spaces)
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
    if packed.kwargs is None and not _takes_observations(policy):
        raise PolicyError(
            f"the policy cannot be called with observations; if it is a factory, {FACTORY_ADVICE}", field
        )
    return for_all_spaces(lambda *pair: BatchedPolicy(policy, pair[0], pair[1], chunk, deadlines(0)), spaces)


def _of_saved(
    model: SavedModel, pair: tuple[Any, ...], chunk: int | None, deadlines: Deadlines
) -> LoadedPolicy:
    try:
        policy = model.policy_for(*pair)
    except PolicyError:
        raise
    except Exception as error:
        raise policy_raised("loading the policy", error) from None
    return BatchedPolicy(policy, pair[0], pair[1], chunk, deadlines(0), model.warnings)


def _takes_observations(policy: Callable[..., Any]) -> bool:
    try:
        inspect.signature(policy, follow_wrapped=False).bind(*[None] * (1 + wants_context(policy)))
    except TypeError:
        return False
    except ValueError:  # native callables have no signature
        pass
    return True


def _load(packed: PackedPolicy, env: Mapping[str, Any]) -> Any:
    source = packed.policy
    try:
        kwargs = None if packed.kwargs is None else cloudpickle.loads(packed.kwargs)
        if isinstance(source, str) and is_saved_model(source):
            return load_saved(source, kwargs or {}, packed.files, env)
        found = import_callable(source) if isinstance(source, str) else cloudpickle.loads(source)
        if kwargs is None:
            return found
        return found(**as_expected(kwargs, found) if isinstance(kwargs, ManifestArguments) else kwargs)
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
