"""How a policy travels to runners, and how they call it."""

import copy
import inspect
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces
from ray import cloudpickle

from gymfleet.client.batches import Misfit, stack, unstack
from gymfleet.client.recording import Recording
from gymfleet.client.rows import split_rows
from gymfleet.errors import PolicyError
from gymfleet.wire.lookup import NameNotFound, import_callable, source_path
from gymfleet.wire.spaces import Space

Policy = str | Callable[..., Any]
POLICY_FIELD = "policy"


@dataclass(frozen=True)
class PolicyContext:
    """The second argument of a policy that takes two. Each member has one entry for each row."""

    episode: Any
    """The episode's index. Rows shift as episodes end."""
    state: list[Any]
    """That row's part of the state that the policy last returned in this episode. None at first."""
    first: Any
    """Whether this is the episode's first step."""
    info: list[dict[Any, Any]]
    """The info that came with the observation."""
    rng: list[np.random.Generator]
    """A generator seeded for this episode alone. Draw from it, and episodes repeat exactly."""
    task: list[str | None]
    """The name of the episode's task, or None in a job without `env.tasks`."""


@dataclass(frozen=True)
class PolicyOutput:
    """What a policy may return instead of bare actions. Each part has one entry for each row."""

    actions: Any
    extras: Mapping[str, Any] | None = None
    """Kept with each step, such as log-probabilities and values."""
    state: Any = None
    """Comes back in `context.state` at the episode's next step."""


class Choices(NamedTuple):
    """Each has an entry for each episode."""

    actions: Sequence[Any]
    extras: Sequence[dict[str, Any]]
    states: Sequence[Any]


class Chooser(Protocol):
    def __call__(self, episodes: Sequence[Recording]) -> Choices:
        """The next action of each episode."""


@dataclass(frozen=True)
class Packed:
    """A name or a pickle. With `kwargs`, pickled too, that is a factory of the policy."""

    policy: str | bytes
    kwargs: bytes | None = None


def pack(policy: Policy, kwargs: Mapping[str, Any] | None = None) -> Packed:
    named = isinstance(policy, str) and (policy == "random" or ":" in policy)
    if not (named or callable(policy)):
        raise PolicyError(f'a policy is a callable, "random" or "module:attribute", not {policy!r:.60}')
    if kwargs is not None and (not isinstance(kwargs, Mapping) or (named and policy == "random")):
        raise PolicyError("policy_kwargs must be a dict, and the policy a factory that takes them")
    try:
        return Packed(
            policy if isinstance(policy, str) else bytes(cloudpickle.dumps(policy)),
            None if kwargs is None else bytes(cloudpickle.dumps(dict(kwargs))),
        )
    except Exception as error:
        raise PolicyError(f"the policy cannot be pickled, so it cannot reach the workers: {error}") from error


def extend_import_path(packed: Packed, client_paths: list[str]) -> None:
    """A name means what it means to the simulators; a pickle, what it meant where it was made."""
    first = source_path() + client_paths if isinstance(packed.policy, str) else client_paths + source_path()
    sys.path[:] = dict.fromkeys(first + sys.path)


def unpack(packed: Packed, observation_space: Space, action_space: Space, masked: bool = False) -> Chooser:
    """`masked`: the random policy keeps to `info["action_mask"]`."""
    if packed.policy == "random":
        return _Random(action_space, masked)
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
    return _Batched(policy, observation_space, action_space)


def _load(packed: Packed) -> Any:
    source = packed.policy
    try:
        found = import_callable(source) if isinstance(source, str) else cloudpickle.loads(source)
        return found if packed.kwargs is None else found(**cloudpickle.loads(packed.kwargs))
    except NameNotFound as error:
        raise PolicyError(str(error), POLICY_FIELD) from None
    except ModuleNotFoundError as error:
        raise PolicyError(
            f"the policy needs the module {error.name}, which the workers lack; add it to the job's "
            "requirements, source or image, or send it along with ray.cloudpickle.register_pickle_by_value"
        ) from None
    except (Exception, SystemExit) as error:
        raise _raised("loading the policy", error) from None


class _Random:
    def __init__(self, action_space: Space, masked: bool) -> None:
        self._action_space, self._masked = action_space, masked
        self._by_slot: dict[int, Space] = {}

    def __call__(self, episodes: Sequence[Recording]) -> Choices:
        for episode in episodes:
            if episode.is_new or episode.slot not in self._by_slot:
                if episode.slot not in self._by_slot:
                    self._by_slot[episode.slot] = copy.deepcopy(self._action_space)
                self._by_slot[episode.slot].seed(int(episode.rng.integers(2**63)))
        return Choices(list(map(self._sample, episodes)), [{}] * len(episodes), [None] * len(episodes))

    def _sample(self, episode: Recording) -> Any:
        space = self._by_slot[episode.slot]
        mask = episode.infos[-1].get("action_mask") if self._masked else None
        return space.sample() if mask is None else space.sample(_laid_out(mask, space))


def _laid_out(mask: Any, space: Space) -> Any:
    """All branches' masks in one array, as `sample` wants them."""
    if isinstance(space, spaces.Dict):
        return {key: _laid_out(mask, inner) for key, inner in space.items()}
    if isinstance(space, spaces.MultiDiscrete):
        return tuple(np.split(mask, np.cumsum(space.nvec)[:-1]))
    return mask if isinstance(space, spaces.Discrete) else None


class _Batched:
    def __init__(self, policy: Callable[..., Any], observation_space: Space, action_space: Space) -> None:
        self._policy = policy
        self._observation_space, self._action_space = observation_space, action_space
        self._wants_context = _wants_context(policy)

    def __call__(self, episodes: Sequence[Recording]) -> Choices:
        latest = [episode.observations[-1] for episode in episodes]
        arguments = [stack(self._observation_space, latest, "the observation", cast=True)]
        if self._wants_context:
            arguments.append(_context(episodes))
        try:
            result = self._policy(*arguments)
        except (Exception, SystemExit) as error:
            raise _raised("the policy", error) from None
        try:
            return self._choices(
                result if isinstance(result, PolicyOutput) else PolicyOutput(result), len(episodes)
            )
        except Misfit as error:
            pair = isinstance(result, tuple) and not isinstance(self._action_space, spaces.Tuple)
            hint = "; to return more than actions, use gymfleet.PolicyOutput, not a tuple" if pair else ""
            raise PolicyError(f"{error}{hint}") from None

    def _choices(self, output: PolicyOutput, count: int) -> Choices:
        if not (output.extras is None or isinstance(output.extras, Mapping)):
            raise Misfit(f"the policy's extras must be a dict, not a {type(output.extras).__name__}")
        actions = unstack(self._action_space, output.actions, count, "the policy's result")
        extras = split_rows(output.extras, count, "the policy's extras") if output.extras else [{}] * count
        states = (
            [None] * count if output.state is None else split_rows(output.state, count, "the policy's state")
        )
        return Choices(actions, extras, states)


def _context(episodes: Sequence[Recording]) -> PolicyContext:
    return PolicyContext(
        episode=np.array([episode.index for episode in episodes]),
        state=[episode.state for episode in episodes],
        first=np.array([episode.is_new for episode in episodes]),
        info=[dict(episode.infos[-1]) for episode in episodes],
        rng=[episode.rng for episode in episodes],
        task=[episode.task for episode in episodes],
    )


def _wants_context(policy: Callable[..., Any]) -> bool:
    """An optional second parameter, such as `deterministic=False`, is not a place for the context."""
    # A torch module's own signature is (*args, **kwargs).
    if hasattr(policy, "forward") and type(policy).__call__.__module__.startswith("torch."):
        policy = policy.forward
    try:
        parameters = list(inspect.signature(policy).parameters.values())
    except (TypeError, ValueError):
        return False
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return len(positional) > 1 and (
        positional[1].default is inspect.Parameter.empty or positional[1].name == "context"
    )


def _raised(who: str, error: BaseException) -> PolicyError:
    details = "".join(traceback.format_exception(error, limit=-20))
    return PolicyError(f"{who} raised {type(error).__name__}: {error!s:.500}", details=details)
