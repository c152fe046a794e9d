"""Short pieces of work that need a simulator and no policy. Each is a Ray task on a worker."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError

from gymfleet.leasing.lease import LeasedSimulator, Unavailable
from gymfleet.leasing.workers import Workers, placement
from gymfleet.process.waiting import DEFAULT_WAIT_SECONDS, Wait
from gymfleet.raycompat import shared
from gymfleet.wire.lease_messages import Reset
from gymfleet.wire.messages import Description
from gymfleet.wire.variation import Variation

_PAUSE_SECONDS = 0.25
_Piece = TypeVar("_Piece")
_Result = TypeVar("_Result")


def on_simulators(
    workers: Workers,
    description: Description,
    function: Callable[[_Piece], _Result],
    pieces: Sequence[_Piece],
    **options: Any,
) -> Iterator[tuple[int, _Result | RayError]]:
    """Calls the function with each piece, where a simulator is free. Yields its position and its result."""
    left = dict(enumerate(pieces))
    while left:
        with shared.unless_lost(shared.await_head()):
            task = ray.remote(**placement(workers.resource, description.recipe_hash), **options)(function)
            yield from _on_one_head(workers, task, left)


def _on_one_head(workers: Workers, task: Any, left: dict[int, Any]) -> Iterator[tuple[int, Any]]:
    """Takes each piece out of `left` as it yields that piece's result."""
    calls = {task.remote(piece): position for position, piece in left.items()}
    without_workers = Wait(DEFAULT_WAIT_SECONDS)
    try:
        while calls:
            for call in ray.wait(list(calls), timeout=_PAUSE_SECONDS)[0]:
                position = calls.pop(call)
                try:
                    result = ray.get(call)
                except RayError as error:
                    result = error
                del left[position]
                yield position, result
            if workers.simulators():
                without_workers.reset()
            without_workers.check(lambda: workers.shortage(""))
    finally:
        for call in calls:
            ray.cancel(call, force=True)


def scored_reset(task: str | None, number: int, seed: int, variation: Variation | None) -> Reset:
    """The request that begins an evaluation's episode in slot 0."""
    reset = Reset([0], [seed], independent=True, numbers=[number], scored=True)
    reset.tasks = None if task is None else [task]
    reset.variation = list(variation) if variation else None
    return reset


def lease_here() -> LeasedSimulator:
    """Waits for the task's simulator, which may still be building new envs after its last lease."""
    wait = Wait(DEFAULT_WAIT_SECONDS)
    while True:
        try:
            return LeasedSimulator.from_agent(can_move=False)
        except Unavailable as reason:
            if reason.unfit:
                raise
            wait.check(reason.__str__)
            time.sleep(_PAUSE_SECONDS)
