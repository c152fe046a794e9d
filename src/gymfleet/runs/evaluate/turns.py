"""Has policies play on one fleet, a given number at a time."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass

from gymfleet.errors import PolicyError
from gymfleet.external.player import open_player
from gymfleet.policies.input_watch import WatchedPaths
from gymfleet.raycompat.actors import await_any
from gymfleet.sampling.player import Player
from gymfleet.sampling.pool import REPORT_SECONDS, StoreFile
from gymfleet.sampling.sampler import Sampler
from gymfleet.sampling.score_plan import Scored
from gymfleet.wire.messages import Description

# So that one policy with many scores waiting does not keep the others' runners idle.
_SCORES_AT_ONCE = 256


@dataclass(eq=False)
class Turn:
    """One policy, while it plays."""

    policy: str
    sampler: Sampler
    player: Player
    scores: Iterator[Scored | None]


@dataclass(frozen=True)
class Ended:
    """A policy has played all its episodes, or has failed."""

    error: PolicyError | None = None


def player_of(
    sampler: Sampler, description: Description, watched: WatchedPaths | None, store_file: StoreFile | None
) -> Player:
    lazy = sampler._lazy
    lazy.player = lazy.player or open_player(
        lazy._workers, description, lazy.policy, lazy.options, lazy.history, watched, store_file
    )
    return lazy.player


def play(
    policies: Sequence[str], begin: Callable[[str], Turn], at_once: int
) -> Generator[tuple[str, Scored | Ended | None], None, None]:
    """Yields what happens to each policy, and None now and then. Close it, which closes the samplers."""
    waiting, playing = deque(policies), list[Turn]()
    try:
        while waiting or playing:
            while waiting and len(playing) < at_once:
                policy = waiting.popleft()
                try:
                    playing.append(begin(policy))
                except PolicyError as error:
                    yield policy, Ended(error)
            is_idle, sharing = True, list(playing)
            for position, turn in enumerate(sharing):
                for event in _events(turn, position, len(sharing)):
                    if isinstance(event, Ended):
                        turn.sampler.close()
                        playing.remove(turn)
                    is_idle &= event is None
                    yield turn.policy, event
            if is_idle and (calls := [call for turn in playing for call in turn.player.calls]):
                await_any(calls, REPORT_SECONDS)
            elif is_idle and playing:
                time.sleep(REPORT_SECONDS)
    finally:
        with contextlib.ExitStack() as stack:
            for turn in playing:
                stack.enter_context(turn.sampler)


def _events(turn: Turn, position: int, sharing: int) -> Iterator[Scored | Ended | None]:
    try:
        turn.player.share = position, sharing
        for _ in range(_SCORES_AT_ONCE):
            event = next(turn.scores, Ended())
            yield event
            if not isinstance(event, Scored):
                return
    except PolicyError as error:
        yield Ended(error)
