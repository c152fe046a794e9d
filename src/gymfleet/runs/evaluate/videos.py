"""Which episodes are worth watching, and filming them."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gymfleet.episodes.score import Score
from gymfleet.leasing.workers import Workers
from gymfleet.runs.evaluate.analysis import Scores, grouped, judged_tasks
from gymfleet.runs.evaluate.comparing import same_start
from gymfleet.runs.evaluate.ledger import Ledger
from gymfleet.runs.evaluate.paths import video_of
from gymfleet.runs.folder import Folder
from gymfleet.sampling.filming import Played, film_on_workers
from gymfleet.spec.names import VIDEOS_FOLDER
from gymfleet.wire.messages import Description

DISAGREEMENT, FAILURE, EXAMPLE = "disagreement", "failure", "example"
VARIATION = "variation"
# Each has the kind of a pick, and its episode's number.
_Reasons = Iterator[tuple[str, int]]


@dataclass(frozen=True)
class Pick:
    """One episode, as each policy played it."""

    kind: str
    plays: tuple[tuple[str, Score], ...]


def pick_episodes(scores: Scores, ranking: Sequence[str], each_task: int) -> list[Pick]:
    """Pick episodes to film for every policy. Disagreements and failures take turns."""
    whole = {policy: [score for score in scores[policy] if not score.fault] for policy in ranking}
    by_policy = {policy: grouped(own) for policy, own in whole.items()}
    judged = judged_tasks(whole)
    picks: list[Pick] = []
    for task in dict.fromkeys(task for tasks in by_policy.values() for task in tasks) if each_task else ():
        plays = {policy: {s.number: s for s in tasks.get(task, ())} for policy, tasks in by_policy.items()}
        disagreements = [_disagreements(plays, a, b, task in judged) for a, b in _neighbours_first(ranking)]
        failures = [_failures(own, task in judged) for own in plays.values()]
        examples = ((EXAMPLE, number) for own in plays.values() for number in own)
        kinds: dict[int, str] = {}
        for kind, number in itertools.chain(
            _in_turn([_in_turn(disagreements), _in_turn(failures)]), examples
        ):
            kinds.setdefault(number, kind)
            if len(kinds) == each_task:
                break
        for number, kind in kinds.items():
            picks.append(Pick(kind, tuple((it, own[number]) for it, own in plays.items() if number in own)))
    return picks


def film_picks(
    picks: Sequence[Pick], ledger: Ledger, folder: Folder, workers: Workers, description: Description
) -> list[str]:
    """Write the videos that the folder lacks, and return a reason for each that cannot be made."""
    there = folder.store.sizes(VIDEOS_FOLDER)
    by_file = {video_of(*play): play for pick in picks for play in pick.plays}
    # A policy's episodes stay together, since a change of variation may build an env.
    lacking = [play for file, play in sorted(by_file.items()) if file not in there]
    problems = []
    by_task: defaultdict[str | None, list[tuple[str, Score, str]]] = defaultdict(list)
    for (policy, score), packed in zip(lacking, ledger.actions_of(lacking), strict=True):
        if packed:
            by_task[score.task].append((policy, score, packed))
        else:
            problems.append("it had too many actions to keep")
    groups = list(by_task.values())
    records = ledger.record.policies
    plays = [
        [Played(score, packed, records[it].env_variation) for it, score, packed in own] for own in groups
    ]
    for position, filmed in film_on_workers(workers, description, plays):
        for (policy, score, _), video in zip(groups[position], filmed, strict=True):
            if isinstance(video, bytes):
                folder.write(video_of(policy, score), video)
            else:
                problems.append(video)
    return problems


def _neighbours_first(ranking: Sequence[str]) -> list[tuple[str, str]]:
    return [pair for gap in range(1, len(ranking)) for pair in zip(ranking, ranking[gap:], strict=False)]


def _disagreements(plays: Mapping[str, Mapping[int, Score]], a: str, b: str, judged: bool) -> _Reasons:
    pairs = [
        (one, plays[b][n]) for n, one in plays[a].items() if n in plays[b] and same_start(one, plays[b][n])
    ]
    if judged:
        pairs = [(one, other) for one, other in pairs if bool(one.success) != bool(other.success)]
    else:
        pairs = [(one, other) for one, other in pairs if one.total_reward != other.total_reward]
        pairs.sort(key=lambda pair: -abs(pair[0].total_reward - pair[1].total_reward))
    return ((DISAGREEMENT, one.number) for one, _ in pairs)


def _failures(plays: Mapping[int, Score], judged: bool) -> _Reasons:
    """Yield a policy's failures. Without a verdict, the lowest returns stand for them."""
    worst = [score for score in plays.values() if not score.success]
    for score in worst if judged else sorted(worst, key=lambda score: score.total_reward):
        yield FAILURE, score.number


def _in_turn(sources: Sequence[_Reasons]) -> _Reasons:
    return (pick for picks in itertools.zip_longest(*sources) for pick in picks if pick)
