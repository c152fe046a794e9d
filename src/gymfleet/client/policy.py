"""How a policy travels to runners, and how they call it."""

import copy
import inspect
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from ray import cloudpickle

from gymfleet.client.batches import Misfit, stack, unstack
from gymfleet.client.recording import Recording
from gymfleet.errors import PolicyError
from gymfleet.wire.lookup import NameNotFound, import_callable
from gymfleet.wire.spaces import Space

Policy = str | Callable[..., Any]
POLICY_FIELD = "spec.collect.policy"


@dataclass(frozen=True)
class PolicyContext:
    """The second argument of a policy that takes two. Each member has one entry for each row."""

    episode: Any
    """The episode's index. Rows shift as episodes end, so keep any state by this and not by row."""
    first: Any
    """Whether this is the episode's first step."""
    info: list[dict[Any, Any]]
    """The info that came with the observation."""
    rng: list[np.random.Generator]
    """A generator seeded for this episode alone. Draw from it, and episodes repeat exactly."""


class Chooser(Protocol):
    def __call__(self, episodes: Sequence[Recording]) -> Sequence[Any]:
        """The next action of each episode."""


def pack(policy: Policy) -> str | bytes:
    if isinstance(policy, str) and (policy == "random" or ":" in policy):
        return policy
    if not callable(policy):
        raise PolicyError(f'a policy is a callable, "random" or "module:attribute", not {policy!r:.60}')
    try:
        return bytes(cloudpickle.dumps(policy))
    except Exception as error:
        raise PolicyError(f"the policy cannot be pickled, so it cannot reach the workers: {error}") from error


def unpack(packed: str | bytes, observation_space: Space, action_space: Space) -> Chooser:
    if packed == "random":
        return _Random(action_space)
    try:
        policy = import_callable(packed) if isinstance(packed, str) else cloudpickle.loads(packed)
    except NameNotFound as error:
        raise PolicyError(str(error), POLICY_FIELD) from None
    except ModuleNotFoundError as error:
        raise PolicyError(
            f"the policy needs the module {error.name}, which the workers lack; add it to the job's "
            "source or image, or send it along with ray.cloudpickle.register_pickle_by_value"
        ) from None
    except Exception as error:
        raise _raised("loading the policy", error) from None
    if isinstance(policy, type):
        message = f"{policy.__name__} is a class; a policy is a function, or an instance that can be called"
        raise PolicyError(message, POLICY_FIELD if isinstance(packed, str) else None)
    return _Batched(policy, observation_space, action_space)


class _Random:
    def __init__(self, action_space: Space) -> None:
        self._action_space = action_space
        self._by_slot: dict[int, Space] = {}

    def __call__(self, episodes: Sequence[Recording]) -> Sequence[Any]:
        for episode in episodes:
            if not episode.actions:
                if episode.slot not in self._by_slot:
                    self._by_slot[episode.slot] = copy.deepcopy(self._action_space)
                self._by_slot[episode.slot].seed(int(episode.rng.integers(2**63)))
        return [self._by_slot[episode.slot].sample() for episode in episodes]


class _Batched:
    def __init__(self, policy: Callable[..., Any], observation_space: Space, action_space: Space) -> None:
        self._policy = policy
        self._observation_space, self._action_space = observation_space, action_space
        self._wants_context = _wants_context(policy)

    def __call__(self, episodes: Sequence[Recording]) -> Sequence[Any]:
        latest = [episode.observations[-1] for episode in episodes]
        arguments = [stack(self._observation_space, latest, "the observation", cast=True)]
        if self._wants_context:
            arguments.append(_context(episodes))
        try:
            actions = self._policy(*arguments)
        except (Exception, SystemExit) as error:
            raise _raised("the policy", error) from None
        try:
            return unstack(self._action_space, actions, len(episodes), "the policy's result")
        except Misfit as error:
            raise PolicyError(str(error)) from None


def _context(episodes: Sequence[Recording]) -> PolicyContext:
    return PolicyContext(
        episode=np.array([episode.index for episode in episodes]),
        first=np.array([not episode.actions for episode in episodes]),
        info=[dict(episode.infos[-1]) for episode in episodes],
        rng=[episode.rng for episode in episodes],
    )


def _wants_context(policy: Callable[..., Any]) -> bool:
    """An optional second parameter, such as `deterministic=False`, is not a place for the context."""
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
