"""Films an episode that is over, by carrying out its actions again. That needs no policy."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import Any

import ray
from ray.exceptions import RayError

from gymfleet.episodes.recording import Recording, add_steps
from gymfleet.episodes.score import Score, ScoreKeeper
from gymfleet.episodes.success import SuccessRule
from gymfleet.episodes.video import Video
from gymfleet.leasing.lease import LeasedSimulator, SimulatorGone, Unavailable, describe
from gymfleet.leasing.tasks import for_task, success_rule_of, video_rate
from gymfleet.leasing.workers import Workers, placement
from gymfleet.process.signals import checkpoint
from gymfleet.process.waiting import DEFAULT_WAIT_SECONDS, Wait
from gymfleet.raycompat import shared
from gymfleet.wire.actions import unpack_actions
from gymfleet.wire.lease_messages import Render, Reset, Step
from gymfleet.wire.messages import Description

_PAUSE_SECONDS = 0.25
Filmed = bytes | str
"""A video, or why there is none."""


class NotFilmed(Exception):
    """An episode has no video, for the reason in the text."""


def film(
    simulator: LeasedSimulator,
    scored: Score,
    actions: Sequence[Any],
    rule: SuccessRule,
    rate: float,
    compare_start: bool = True,
) -> bytes:
    """Returns an MP4 file. Raises NotFilmed unless the episode goes as it did when it was scored."""
    episode = Recording(scored.number, scored.seed, 0, task=scored.task, success_rule=rule)
    tasks = None if scored.task is None else [scored.task]
    [[observation, info]] = simulator.run(
        Reset([0], [scored.seed], tasks=tasks, independent=True, numbers=[scored.number], scored=True)
    )
    episode.observations, episode.infos = [observation], [info]
    video = Video(rate)
    keeper = ScoreKeeper.of(episode)
    if compare_start and keeper.score(episode).start != scored.start:
        raise NotFilmed("it began with another observation when it ran again")
    video.add(_frame(simulator))
    for action in actions:
        checkpoint()
        episode.planned = [(action, {}, None)]
        add_steps([episode], simulator.run(Step([0], [action])))
        ScoreKeeper.of(episode)
        video.add(_frame(simulator))
        if episode.has_ended:
            break
    again = keeper.score(episode)
    if not (episode.has_ended and again.has_outcome_of(scored)):
        raise NotFilmed(f"it was scored with {_outcome(scored)}, and ran again with {_outcome(again)}")
    encoded = video.finish()
    assert encoded
    return encoded


def _frame(simulator: LeasedSimulator) -> Any:
    [[frame]] = simulator.run(Render([0]))
    if frame is None:
        raise NotFilmed(simulator.warnings.get("video", "").partition(": ")[2] or "render() gave no frame")
    return frame


def _outcome(score: Score) -> str:
    success = {True: "success, ", False: "no success, ", None: ""}[score.success]
    return f"{success}{score.length:,} steps and a return of {score.total_reward:.7g}"


def film_on_workers(
    workers: Workers, description: Description, groups: Sequence[Sequence[tuple[Score, str]]]
) -> Iterator[tuple[int, list[Filmed]]]:
    """Films each group of scores and packed actions on one simulator. Yields its position and videos."""
    left = dict(enumerate(groups))
    while left:
        with shared.unless_lost(shared.await_head()):
            yield from _film_on_one_head(workers, description, left)


def _film_on_one_head(
    workers: Workers, description: Description, left: dict[int, Sequence[tuple[Score, str]]]
) -> Iterator[tuple[int, list[Filmed]]]:
    """Takes each group out of `left` as it yields that group's videos."""
    task = ray.remote(**placement(workers.resource, description.recipe_hash))(_film_group)
    calls = {task.remote(group): position for position, group in left.items()}
    without_workers = Wait(DEFAULT_WAIT_SECONDS)
    try:
        while calls:
            for call in ray.wait(list(calls), timeout=_PAUSE_SECONDS)[0]:
                position = calls.pop(call)
                try:
                    filmed = ray.get(call)
                except RayError as error:
                    filmed = [f"filming failed: {str(error).strip().splitlines()[-1]}"] * len(left[position])
                del left[position]
                yield position, filmed
            if workers.simulators():
                without_workers.reset()
            without_workers.check(lambda: workers.shortage(""))
    finally:
        for call in calls:
            ray.cancel(call, force=True)


def _film_group(group: Sequence[tuple[Score, str]]) -> list[Filmed]:
    description, filmed = describe(), list[Filmed]()
    while len(filmed) < len(group):
        with contextlib.closing(_lease()) as simulator:
            for score, actions in group[len(filmed) :]:
                rate = video_rate(for_task(description, score.task))
                rule = success_rule_of(description, score.task)
                try:
                    filmed.append(film(simulator, score, unpack_actions(actions), rule, rate))
                except NotFilmed as reason:
                    filmed.append(str(reason))
                except SimulatorGone as gone:
                    filmed.append(gone.fault.message if gone.fault else "its worker has gone")
                    break
                if simulator.spent:
                    break
    return filmed


def _lease() -> LeasedSimulator:
    """Waits for the simulator, which may still be building new envs after its last lease."""
    wait = Wait(DEFAULT_WAIT_SECONDS)
    while True:
        try:
            return LeasedSimulator.from_agent(can_move=False)
        except Unavailable as reason:
            if reason.unfit:
                raise
            wait.check(reason.__str__)
            time.sleep(_PAUSE_SECONDS)
