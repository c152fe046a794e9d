"""Calls a user's function beside the simulator, on a batch of observations."""

import contextlib
import copy
import inspect
import re
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from gymfleet.episodes.batches import (
    SpaceMismatch,
    batch_of_one,
    batch_of_several,
    every_row,
    only_row,
    split_rows,
    unstack,
    unstack_chunks,
)
from gymfleet.episodes.recording import Recording
from gymfleet.episodes.timing import Timing
from gymfleet.errors import PolicyError
from gymfleet.policies.generators import SeededCalls
from gymfleet.policies.interface import (
    ONE_CALL,
    Effort,
    LoadedPolicy,
    PolicyContext,
    PolicyCopies,
    PolicyOutput,
    reset_of,
)
from gymfleet.policies.torch_mode import LateModules, use_evaluation_mode, use_given_modes
from gymfleet.simulator.arguments import parameters_of
from gymfleet.wire.snapshot import snapshot
from gymfleet.wire.spaces import Space
from gymfleet.wire.tensors import without_tensors

_FACTORY_NAME = re.compile(r"(load|make|create|build|get|from)(_(?!act)|$)")
FACTORY_ADVICE = "set policyKwargs (in Python, policy_kwargs), to {} if it takes no arguments"


class BatchedPolicy(LoadedPolicy):
    """The user's function, with checks of what it returns. `deadline` is entered around each call."""

    def __init__(
        self,
        policy: Callable[..., Any],
        task_spaces: tuple[Space, Space],
        chunk: int | None,
        deadline: contextlib.AbstractContextManager[Any],
        warnings: Mapping[str, str] = {},
    ) -> None:
        self._policy, self._chunk, self._deadline = policy, chunk, deadline
        self._observation_space, self._action_space = task_spaces
        self._batch_of_one = batch_of_one(self._observation_space, "the observation")
        self._batch_of_several = batch_of_several(self._observation_space, "the observation")
        self._only_row, self._every_row = only_row(self._action_space), every_row(self._action_space)
        self._wants_context = wants_context(policy)
        self.copies = PolicyCopies(policy) if reset_of(policy) else None
        self._seeded = SeededCalls()
        self._warnings_of_loading = warnings
        # Whether the latest call was for training. None before the first call.
        self._for_training: bool | None = None

    @property
    def warnings(self) -> Mapping[str, str]:
        return {**self._warnings_of_loading, **self._seeded.warnings}

    def choose(self, episodes: Sequence[Recording]) -> Effort:
        if episodes[0].for_training is self._for_training:
            return self._choose(episodes)
        if episodes[0].for_training:
            use_given_modes()
            self._for_training = True
            return self._choose(episodes)
        late = LateModules()
        with late.evaluated(has_network=use_evaluation_mode()):
            effort = self._choose(episodes)
        self._for_training = False
        if late.found and all(episode.is_new for episode in episodes):
            # Building the network drew from the generators, so no other call would give this answer.
            self._seeded = SeededCalls()
            for episode in episodes:
                vars(episode).pop("rng", None)
                episode.has_drawn = False
            return self._choose(episodes)
        return effort

    def _choose(self, episodes: Sequence[Recording]) -> Effort:
        if not self.copies:
            self._call(episodes, self._batch_of_several([episode.observations[-1] for episode in episodes]))
            return ONE_CALL
        for episode in episodes:
            self._call([episode], self._batch_of_one(episode.observations[-1]))
        return Effort(len(episodes))

    def choose_one(self, episode: Recording, timing: Timing) -> None:
        if episode.for_training is not self._for_training:
            super().choose_one(episode, timing)
            return
        timing.calls += 1
        self._call([episode], self._batch_of_one(episode.observations[-1]))

    def _call(self, episodes: Sequence[Recording], observations: Any) -> None:
        context = _context(episodes) if self._wants_context else None
        self._seeded.before(episodes)
        try:
            with self._deadline:
                policy = self.copies.for_episode(episodes[0]) if self.copies else self._policy
                result = policy(observations, context) if context else policy(observations)
        except PolicyError:
            raise
        except (Exception, SystemExit) as error:
            may_be_factory = _FACTORY_NAME.match(getattr(self._policy, "__name__", ""))
            hint = f"; if it is a factory, {FACTORY_ADVICE}" if may_be_factory else ""
            raise policy_raised("the policy", error, hint) from None
        self._seeded.after()
        if len(episodes) == 1 and not self._chunk and (action := self._only_row(result)) is not None:
            episodes[0].planned = [(action, {}, None)]
            return
        if not self._chunk and (actions := self._every_row(result, len(episodes))):
            for episode, action in zip(episodes, actions, strict=True):
                episode.planned = [(action, {}, None)]
            return
        if callable(result):
            raise PolicyError(f"the policy returned a policy, so it is a factory; {FACTORY_ADVICE}")
        try:
            self._plan(result if isinstance(result, PolicyOutput) else PolicyOutput(result), episodes)
        except SpaceMismatch as error:
            pair = isinstance(result, tuple) and not isinstance(self._action_space, spaces.Tuple)
            hint = (
                "; the policy returned a tuple, as Stable-Baselines3's predict does. Return its first part, "
                "or to keep more than actions, a gymfleet.PolicyOutput"
            )
            is_chunk = not self._chunk and getattr(result, "shape", ())[2:] == self._action_space.shape != ()
            chunk_hint = "; if it returns chunks of actions, set chunk to how many of each to play"
            raise PolicyError(f"{error}{hint * pair}{chunk_hint * is_chunk}") from None

    def _plan(self, output: PolicyOutput, episodes: Sequence[Recording]) -> None:
        count, space, name = len(episodes), self._action_space, "the policy's result"
        if not (output.extras is None or isinstance(output.extras, Mapping)):
            raise SpaceMismatch(f"the policy's extras must be a dict, not a {type(output.extras).__name__}")
        if self._chunk:
            chunks = unstack_chunks(space, output.actions, count, self._chunk, name)
        else:
            actions = unstack(space, output.actions, count, name)
        extras: list[Any] = [{}] * count
        if output.extras:
            extras = split_rows(without_tensors(dict(output.extras)), count, "the policy's extras")
        states: list[Any] = [None] * count
        if output.state is not None:
            states = split_rows(output.state, count, "the policy's state")
        if self._chunk:
            for episode, chunk, extra, state in zip(episodes, chunks, extras, states, strict=True):
                episode.planned = [(action, extra, state) for action in chunk]
        else:
            for episode, choice in zip(episodes, zip(actions, extras, states, strict=True), strict=True):
                episode.planned = [choice]


def _context(episodes: Sequence[Recording]) -> PolicyContext:
    return PolicyContext(
        episode=np.array([episode.index for episode in episodes]),
        state=[episode.state for episode in episodes],
        first=np.array([episode.is_new for episode in episodes]),
        info=[snapshot(episode.infos[-1], copy.deepcopy) for episode in episodes],
        rng=[episode.rng for episode in episodes],
        task=[episode.task for episode in episodes],
        instruction=[episode.instruction for episode in episodes],
        agent=[episode.agent for episode in episodes],
    )


def wants_context(policy: Callable[..., Any]) -> bool:
    """Whether the second parameter takes the context. An optional `deterministic=False` does not."""
    # A torch module's own signature is (*args, **kwargs).
    if hasattr(policy, "forward") and type(policy).__call__.__module__.startswith("torch."):
        policy = policy.forward
    positional = [p for p in parameters_of(policy) if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return len(positional) > 1 and (
        positional[1].default is inspect.Parameter.empty or positional[1].name == "context"
    )


def policy_raised(who: str, error: BaseException, hint: str = "") -> PolicyError:
    """The error for an exception in the user's code, with its traceback."""
    details = "".join(traceback.format_exception(error, limit=-20))
    return PolicyError(f"{who} raised {type(error).__name__}: {error!s:.500}{hint}", details=details)
