"""Films an episode that is over, by carrying out its actions again. That needs no policy."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ray.exceptions import RayError

from gymfleet.episodes.match import Match
from gymfleet.episodes.recording import Recording, add_steps
from gymfleet.episodes.score import Score, ScoreKeeper
from gymfleet.episodes.success import SuccessRule
from gymfleet.episodes.video import Video
from gymfleet.leasing.lease import LeasedSimulator, SimulatorGone, describe
from gymfleet.leasing.tasks import for_task, success_rule_of, video_rate
from gymfleet.leasing.workers import Workers
from gymfleet.process.signals import checkpoint
from gymfleet.sampling.on_simulators import lease_here, on_simulators, scored_reset
from gymfleet.spec.figures import listed
from gymfleet.wire.actions import unpack_actions
from gymfleet.wire.lease_messages import Render, Step
from gymfleet.wire.messages import Description
from gymfleet.wire.variation import Variation

Filmed = bytes | str
"""A video, or why there is none."""


class Played(NamedTuple):
    """An episode to film: its score, its packed actions, and the variation that it was played under."""

    score: Score
    actions: str
    variation: Variation | None = None


class NotFilmed(Exception):
    """An episode has no video, for the reason in the text."""


def film(
    simulator: LeasedSimulator,
    scored: Score,
    actions: Sequence[Any],
    rule: SuccessRule,
    rate: float,
    compare_start: bool = True,
    variation: Variation | None = None,
) -> bytes:
    """Returns an MP4 file. Raises NotFilmed unless the episode goes as it did when it was scored."""
    episode = Recording(scored.number, scored.seed, 0, task=scored.task, success_rule=rule)
    [[observation, info]] = simulator.run(scored_reset(scored.task, scored.number, scored.seed, variation))
    episode.observations, episode.infos = [observation], [info]
    if scored.returns:  # in a zero-sum game, only the agents' own returns show who has won
        episode = Match(**vars(episode), agent_slots=defaultdict(int))
        episode.note_reset(observation, info)
    video = Video(rate)
    keeper = ScoreKeeper.of(episode)
    if compare_start and keeper.score(episode).start != scored.start:
        raise NotFilmed("it began with another observation when it ran again")
    video.add(_frame(simulator))
    for action in actions:
        checkpoint()
        _plan(episode, action)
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


def _plan(episode: Recording, action: Any) -> None:
    episode.planned = [(action, {}, None)]
    if isinstance(episode, Match):
        if action.keys() != {agent.agent for agent in episode.acting}:
            raise NotFilmed("other agents had to act when it ran again")
        for agent in episode.acting:
            agent.planned = [(action[agent.agent], {}, None)]


def _frame(simulator: LeasedSimulator) -> Any:
    [[frame]] = simulator.run(Render([0]))
    if frame is None:
        raise NotFilmed(simulator.warnings.get("video", "").partition(": ")[2] or "render() gave no frame")
    return frame


def _outcome(score: Score) -> str:
    success = {True: "success, ", False: "no success, ", None: ""}[score.success]
    own = [f"{it:.7g} for {agent}" for agent, it in score.returns.items()]
    return f"{success}{score.length:,} steps and a return of {listed(own or [f'{score.total_reward:.7g}'])}"


def film_on_workers(
    workers: Workers, description: Description, groups: Sequence[Sequence[Played]]
) -> Iterator[tuple[int, list[Filmed]]]:
    """Films each group on one simulator. Yields the group's position and its videos."""
    for position, filmed in on_simulators(workers, description, _film_group, groups):
        if isinstance(filmed, RayError):
            filmed = [f"filming failed: {str(filmed).strip().splitlines()[-1]}"] * len(groups[position])
        yield position, filmed


def _film_group(group: Sequence[Played]) -> list[Filmed]:
    description, filmed = describe(), list[Filmed]()
    while len(filmed) < len(group):
        with contextlib.closing(lease_here()) as simulator:
            for score, packed, variation in group[len(filmed) :]:
                rate = video_rate(for_task(description, score.task))
                rule = success_rule_of(description, score.task)
                try:
                    filmed.append(
                        film(simulator, score, unpack_actions(packed), rule, rate, variation=variation)
                    )
                except NotFilmed as reason:
                    filmed.append(str(reason))
                except SimulatorGone as gone:
                    filmed.append(gone.fault.message if gone.fault else "its worker has gone")
                    break
                if simulator.spent:
                    break
    return filmed
