"""How a policy travels to runners, and how they call it."""

import contextlib
import copy
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from ray import cloudpickle

from gymfleet.episodes.batches import SpaceMismatch, stack, unstack
from gymfleet.episodes.extras import split_rows
from gymfleet.episodes.recording import Recording
from gymfleet.errors import PolicyError
from gymfleet.policies.stateful import PolicyCopies, reset_of
from gymfleet.wire.arguments import ManifestArguments, MistypedArgument, as_expected, parameters_of
from gymfleet.wire.lookup import NameNotFound, import_callable, source_path
from gymfleet.wire.snapshot import snapshot
from gymfleet.wire.spaces import Space

Policy = str | Callable[..., Any]
POLICY_FIELD = "policy"
_MOST_SLOTS = 1024
_FACTORY_NAME = re.compile(r"(load|make|create|build|get|from)(_(?!act)|$)")
_FACTORY_ADVICE = "set policyKwargs (in Python, policy_kwargs), to {} if it takes no arguments"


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

    @classmethod
    def joined(cls, parts: Iterable["Choices"]) -> "Choices":
        whole: tuple[list[Any], list[Any], list[Any]] = [], [], []
        for part in parts:
            for column, more in zip(whole, part, strict=True):
                column += more
        return cls(*whole)


class LoadedPolicy:
    copies: PolicyCopies | None = None
    """If the policy remembers its episode. It is then best given one at a time."""

    def __call__(self, episodes: Sequence[Recording]) -> Choices:
        """The next action of each episode."""
        raise NotImplementedError


@dataclass(frozen=True)
class PackedPolicy:
    """A name or a pickle. With `kwargs`, pickled too, that is a factory of the policy."""

    policy: str | bytes
    kwargs: bytes | None = None


def pack(policy: Policy, kwargs: Mapping[str, Any] | None = None) -> PackedPolicy:
    named = isinstance(policy, str) and (policy == "random" or ":" in policy)
    if not (named or callable(policy)):
        raise PolicyError(f'a policy is a callable, "random" or "module:attribute", not {policy!r:.60}')
    if kwargs is not None and (not isinstance(kwargs, Mapping) or (named and policy == "random")):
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
    """`masked`: the random policy keeps to `info["action_mask"]`. `deadline` is entered around each call."""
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
    if packed.kwargs is None and not _takes_observations(policy):
        raise PolicyError(
            f"the policy cannot be called with observations; if it is a factory, {_FACTORY_ADVICE}", field
        )
    return _Batched(policy, observation_space, action_space, deadline or contextlib.nullcontext())


def _takes_observations(policy: Callable[..., Any]) -> bool:
    try:
        inspect.signature(policy).bind(*[None] * (1 + _wants_context(policy)))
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
        raise _raised("loading the policy", error) from None


class _Random(LoadedPolicy):
    def __init__(self, action_space: Space, masked: bool) -> None:
        self._action_space, self._masked = action_space, masked
        self._by_slot: dict[int, Space] = {}

    def __call__(self, episodes: Sequence[Recording]) -> Choices:
        if len(self._by_slot) > _MOST_SLOTS:  # each episode that calls in has a slot of its own
            self._by_slot.clear()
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


class _Batched(LoadedPolicy):
    def __init__(
        self,
        policy: Callable[..., Any],
        observation_space: Space,
        action_space: Space,
        deadline: contextlib.AbstractContextManager[Any],
    ) -> None:
        self._policy, self._deadline = policy, deadline
        self._observation_space, self._action_space = observation_space, action_space
        self._wants_context = _wants_context(policy)
        self.copies = PolicyCopies(policy) if reset_of(policy) else None

    def __call__(self, episodes: Sequence[Recording]) -> Choices:
        return Choices.joined(self._ask([e]) for e in episodes) if self.copies else self._ask(episodes)

    def _ask(self, episodes: Sequence[Recording]) -> Choices:
        latest = [episode.observations[-1] for episode in episodes]
        arguments = [stack(self._observation_space, latest, "the observation", cast=True)]
        if self._wants_context:
            arguments.append(_context(episodes))
        try:
            with self._deadline:
                result = (self.copies.for_episode(episodes[0]) if self.copies else self._policy)(*arguments)
        except PolicyError:
            raise
        except (Exception, SystemExit) as error:
            may_be_factory = _FACTORY_NAME.match(getattr(self._policy, "__name__", ""))
            hint = f"; if it is a factory, {_FACTORY_ADVICE}" if may_be_factory else ""
            raise _raised("the policy", error, hint) from None
        if callable(result):
            raise PolicyError(f"the policy returned a policy, so it is a factory; {_FACTORY_ADVICE}")
        try:
            return self._choices(
                result if isinstance(result, PolicyOutput) else PolicyOutput(result), len(episodes)
            )
        except SpaceMismatch as error:
            pair = isinstance(result, tuple) and not isinstance(self._action_space, spaces.Tuple)
            hint = (
                "; the policy returned a tuple, as Stable-Baselines3's predict does. Return its first part, "
                "or to keep more than actions, a gymfleet.PolicyOutput"
            )
            raise PolicyError(f"{error}{hint * pair}") from None

    def _choices(self, output: PolicyOutput, count: int) -> Choices:
        if not (output.extras is None or isinstance(output.extras, Mapping)):
            raise SpaceMismatch(f"the policy's extras must be a dict, not a {type(output.extras).__name__}")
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
        info=[snapshot(episode.infos[-1], copy.deepcopy) for episode in episodes],
        rng=[episode.rng for episode in episodes],
        task=[episode.task for episode in episodes],
    )


def _wants_context(policy: Callable[..., Any]) -> bool:
    """An optional second parameter, such as `deterministic=False`, is not a place for the context."""
    # A torch module's own signature is (*args, **kwargs).
    if hasattr(policy, "forward") and type(policy).__call__.__module__.startswith("torch."):
        policy = policy.forward
    positional = [p for p in parameters_of(policy) if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return len(positional) > 1 and (
        positional[1].default is inspect.Parameter.empty or positional[1].name == "context"
    )


def _raised(who: str, error: BaseException, hint: str = "") -> PolicyError:
    details = "".join(traceback.format_exception(error, limit=-20))
    return PolicyError(f"{who} raised {type(error).__name__}: {error!s:.500}{hint}", details=details)
