"""How a policy travels to runners, and how they load it."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ray import cloudpickle

from gymfleet.errors import PolicyError
from gymfleet.policies.batched import FACTORY_ADVICE, BatchedPolicy, policy_raised, wants_context
from gymfleet.policies.interface import LoadedPolicy
from gymfleet.policies.random_actions import RandomActions
from gymfleet.spec.patterns import BUILT_IN_POLICIES
from gymfleet.wire.arguments import ManifestArguments, MistypedArgument, as_expected
from gymfleet.wire.lookup import NameNotFound, import_callable, source_path
from gymfleet.wire.spaces import Space

Policy = str | Callable[..., Any]
POLICY_FIELD = "policy"


@dataclass(frozen=True)
class PackedPolicy:
    """A name or a pickle. With `kwargs`, pickled too, that is a factory of the policy."""

    policy: str | bytes
    kwargs: bytes | None = None


def pack(policy: Policy, kwargs: Mapping[str, Any] | None = None) -> PackedPolicy:
    """Checks what the user gave, and makes it ready to send."""
    is_built_in = isinstance(policy, str) and policy in BUILT_IN_POLICIES
    if not (is_built_in or callable(policy) or (isinstance(policy, str) and ":" in policy)):
        names = ", ".join(f'"{name}"' for name in BUILT_IN_POLICIES)
        raise PolicyError(f'a policy is a callable, {names} or "module:attribute", not {policy!r:.60}')
    if kwargs is not None and (not isinstance(kwargs, Mapping) or is_built_in):
        raise PolicyError("policy_kwargs must be a dict, and the policy a factory that takes them")
    if _is_sb3_predict(policy):
        raise PolicyError(
            "Stable-Baselines3's predict returns (actions, state), and a policy returns actions; with "
            "net = model.policy, pass lambda observations: net.predict(observations, deterministic=True)[0]"
        )
    arguments = kwargs if kwargs is None or isinstance(kwargs, ManifestArguments) else dict(kwargs)
    try:
        return PackedPolicy(
            policy if isinstance(policy, str) else bytes(cloudpickle.dumps(policy)),
            None if kwargs is None else bytes(cloudpickle.dumps(arguments)),
        )
    except Exception as error:
        raise PolicyError(f"the policy cannot be pickled, so it cannot reach the workers: {error}") from error


def _is_sb3_predict(policy: Any) -> bool:
    return getattr(policy, "__name__", "") == "predict" and str(getattr(policy, "__module__", "")).startswith(
        ("stable_baselines3.", "sb3_contrib.")
    )


def extend_import_path(packed: PackedPolicy, client_paths: list[str]) -> None:
    """A name means what it means to the simulators; a pickle, what it meant where it was made."""
    first = source_path() + client_paths if isinstance(packed.policy, str) else client_paths + source_path()
    sys.path[:] = dict.fromkeys(first + sys.path)


def unpack(
    packed: PackedPolicy,
    observation_space: Space,
    action_space: Space,
    masked: bool = False,
    deadline: contextlib.AbstractContextManager[Any] | None = None,
) -> LoadedPolicy:
    """Loads a policy. If `masked`, `random` keeps to `info["action_mask"]`. `deadline` times each call."""
    if packed.policy == "random":
        return RandomActions(action_space, masked)
    policy, field = _load(packed), POLICY_FIELD if isinstance(packed.policy, str) else None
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
    return BatchedPolicy(policy, observation_space, action_space, deadline or contextlib.nullcontext())


def _takes_observations(policy: Callable[..., Any]) -> bool:
    try:
        inspect.signature(policy, follow_wrapped=False).bind(*[None] * (1 + wants_context(policy)))
    except TypeError:
        return False
    except ValueError:  # native callables have no signature
        pass
    return True


def _load(packed: PackedPolicy) -> Any:
    source = packed.policy
    try:
        found = import_callable(source) if isinstance(source, str) else cloudpickle.loads(source)
        if packed.kwargs is None:
            return found
        kwargs = cloudpickle.loads(packed.kwargs)
        return found(**as_expected(kwargs, found) if isinstance(kwargs, ManifestArguments) else kwargs)
    except MistypedArgument as error:
        raise PolicyError(str(error), f"policyKwargs.{error.name}") from None
    except NameNotFound as error:
        raise PolicyError(str(error), POLICY_FIELD) from None
    except ModuleNotFoundError as error:
        raise PolicyError(
            f"the policy needs the module {error.name}, which the workers lack; add it to the job's "
            "requirements, source or image, or send it along with ray.cloudpickle.register_pickle_by_value"
        ) from None
    except (Exception, SystemExit) as error:
        raise policy_raised("loading the policy", error) from None
