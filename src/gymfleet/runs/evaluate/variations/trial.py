"""Refuses, before any episode, a variation that the env or a policy has no place for."""

import contextlib
from collections.abc import Mapping, Sequence

from ray.exceptions import RayError

from gymfleet.errors import PolicyError, UsageError
from gymfleet.leasing.lease import LeasedSimulator, SimulatorGone
from gymfleet.leasing.workers import Workers
from gymfleet.policies.deadline import LOADING_FACTOR, Deadline
from gymfleet.policies.loading import extend_import_path, kwargs_read, options_of_models
from gymfleet.policies.packing import PackedPolicy
from gymfleet.runs.policy import RunPolicy
from gymfleet.sampling.on_simulators import lease_here, on_simulators, scored_reset
from gymfleet.simulator.ignored import why_unknown
from gymfleet.spec.patterns import BUILT_IN_POLICIES, is_saved_model
from gymfleet.wire.lease_messages import TryVariation
from gymfleet.wire.messages import Description
from gymfleet.wire.variation import ACTION_DELAY, CHUNK, KWARGS, POLICY_KWARGS, Variation

_FIELD = "spec.evaluate.vary"
# An env may fail now and then whatever is varied.
_TRIES = 3
_Trial = tuple[str | None, Variation]


def require_playable(
    variations: Sequence[Variation],
    policies: Mapping[str, RunPolicy],
    workers: Workers,
    description: Description,
) -> None:
    """Raise UsageError for the first variation that cannot be played, or that would change nothing."""
    if description.agents:
        raise UsageError("only an env of one agent can be varied", _FIELD)
    for name, policy in policies.items():
        with contextlib.suppress(PolicyError):  # its own turn reports that
            _try_policy(name, policy, variations, workers, description)
    trials = _env_trials(variations, description)
    count = min(len({task for task, _ in trials}), max(1, workers.simulators()))
    size = -(-len(trials) // max(1, count))
    pieces = [trials[at * size : (at + 1) * size] for at in range(count)]
    # Pieces end in any order, and the same mistake should always get the same message.
    for _, complaint in sorted(on_simulators(workers, description, _first_complaint, pieces)):
        if isinstance(complaint, str):
            raise UsageError(complaint, _FIELD)


def _try_policy(
    name: str, policy: RunPolicy, variations: Sequence[Variation], workers: Workers, description: Description
) -> None:
    packed, pattern = policy.pack(workers), policy.checkpoints
    is_model = not pattern.has_factory if pattern else not packed.server and is_saved_model(packed.policy)
    is_code = not (is_model or packed.server or packed.policy in BUILT_IN_POLICIES)
    if is_code and not packed.chunk and any(it.kind == CHUNK for it in variations):
        raise UsageError(f"chunk: the policy {name} has no chunk, so it returns one action at a time", _FIELD)
    if not (own := [it for it in variations if it.kind == POLICY_KWARGS]):
        return
    if packed.kwargs is None and not (is_model or pattern):
        raise UsageError(f"{own[0].setting}: the policy {name} is not made from policyKwargs", _FIELD)
    # Only a match of a pattern says what kind of model it is.
    known = options_of_models() if pattern and is_model else _ask_for_kwargs(packed, workers, description)
    for variation in own:
        if complaint := why_unknown(variation.name, known, f"the policy {name} has no argument"):
            raise UsageError(f"{variation.setting}: {complaint}", _FIELD)


def _ask_for_kwargs(packed: PackedPolicy, workers: Workers, description: Description) -> set[str] | None:
    piece = packed, workers.client_paths, description.policy_seconds * LOADING_FACTOR
    # The policy's imports must not stay in a process that Ray would use again.
    [(_, known)] = on_simulators(workers, description, _kwargs_read, [piece], max_calls=1, max_retries=1)
    return None if isinstance(known, RayError) else known


def _kwargs_read(piece: tuple[PackedPolicy, list[str], float]) -> set[str] | None:
    packed, client_paths, seconds = piece
    extend_import_path(packed, client_paths)
    # A shared policy may need its own image, and one that cannot load says so in its own turn.
    with contextlib.suppress(Exception, SystemExit), Deadline(seconds):
        return kwargs_read(packed)
    return None


def _env_trials(variations: Sequence[Variation], description: Description) -> list[_Trial]:
    """Every value on the first task, and every name on the others. A benchmark's tasks are alike."""
    # Arguments come last, since each of them costs a new env.
    of_env = [it for it in variations if it.is_of_env and it.kind != ACTION_DELAY]
    of_env.sort(key=lambda it: it.kind == KWARGS)
    one_of_each = {it.setting: it for it in of_env}.values()
    first, *others = list[str | None](description.tasks) or [None]
    trials = [(first, it) for it in of_env]
    return trials if description.benchmark else trials + [(task, it) for task in others for it in one_of_each]


def _first_complaint(trials: Sequence[_Trial]) -> str | None:
    """Runs on a worker. A value that crashes or hangs the simulator passes, since its faults are a result."""
    with contextlib.ExitStack() as leases:
        simulator: LeasedSimulator | None = None
        for task, variation in trials:
            for number in range(_TRIES):
                simulator = simulator or leases.enter_context(contextlib.closing(lease_here()))
                complaint, is_spent = _try(simulator, task, variation, number)
                if is_spent:
                    leases.close()
                    simulator = None
                if not (complaint and is_spent):
                    break
            if complaint:
                return f"{variation}{'' if task is None else f' in the task {task}'}: {complaint}"
    return None


def _try(
    simulator: LeasedSimulator, task: str | None, variation: Variation, number: int
) -> tuple[str | None, bool]:
    """The simulator's complaint, and whether the simulator is to be replaced, as after an env's error."""
    try:
        simulator.send(TryVariation(scored_reset(task, number, number, variation)).to_bytes())
        [[complaint]] = simulator.results()
    except SimulatorGone:
        return None, True
    return complaint, simulator.spent
