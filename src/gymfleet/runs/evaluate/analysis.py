"""Turns scores into results: each policy's figures, the comparisons, and warnings."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gymfleet.episodes.score import Score, finite
from gymfleet.episodes.success import judged_by_others, oddity_warning, solved_at_reset_warning
from gymfleet.runs.evaluate import wording
from gymfleet.runs.evaluate.comparing import ByTask, Pair, compare_all
from gymfleet.runs.evaluate.looks import ONE_LOOK, Look, Looks
from gymfleet.runs.evaluate.results import Figures, Metric, PolicyResult, Results
from gymfleet.runs.evaluate.statistics import (
    ALPHA,
    Sample,
    average_rate,
    averaged,
    mean_interval,
    rate_interval,
)
from gymfleet.spec.env import Task
from gymfleet.spec.figures import listed
from gymfleet.spec.status import Interval

Scores = Mapping[str, Sequence[Score]]
"""Scores by policy. Within a task they are in the order of their numbers."""
Groups = Mapping[str | None, str]
"""Each task's group."""
NO_GROUPS: Groups = {}
_LEAST_COPIES = 3


def analyse(
    scores: Scores,
    metrics: Sequence[str] = (),
    unfinished: Mapping[str, str | None] = {},
    groups: Groups = NO_GROUPS,
    pairs: Callable[[Results], Iterable[Pair]] | None = None,
    looks: Looks = ONE_LOOK,
) -> Results:
    """The results of these scores. `unfinished` has the policies that lack episodes, with any error.

    `pairs` chooses, from the policies' figures, which complete ones to compare. Without it, all are.
    """
    by_task = {name: grouped(own) for name, own in scores.items()}
    judged = judged_tasks(scores)
    results = Results()
    with np.errstate(all="ignore"):  # finite rewards can add up to an infinity
        for name, tasks in by_task.items():
            named = {task: own for task, own in tasks.items() if task is not None}
            look = looks.get(name, Look())
            figures = functools.partial(figures_of, judged=judged, metrics=metrics, alpha=look.alpha)
            results.policies[name] = PolicyResult(
                **dict(figures(scores[name])),
                alpha=look.alpha,
                stopped_early=look.stopped_early and name not in unfinished,
                complete=name not in unfinished,
                error=unfinished.get(name),
                retries=sum(score.retries for score in scores[name]),
                tasks={task: figures(own) for task, own in named.items()},
                groups={it: figures(own) for it, own in in_groups(scores[name], groups).items()},
                group_average=figures(scores[name], groups=groups) if groups else None,
            )
        complete = {name: tasks for name, tasks in by_task.items() if name not in unfinished}
        chosen, among = (pairs(results), math.comb(len(complete), 2)) if pairs else (None, 0)
        results.comparisons = compare_all(complete, judged, chosen, among, looks)
    results.stopped_early = any(policy.stopped_early for policy in results.policies.values())
    results.verdict = wording.verdict(results)
    results.warnings = list(_warnings(results, by_task, judged, metrics))
    return results


def grouped(scores: Iterable[Score]) -> ByTask:
    """Group scores by their task."""
    tasks = defaultdict(list)
    for score in scores:
        tasks[score.task].append(score)
    return dict(tasks)


def groups_of(tasks: Sequence[Task]) -> Groups:
    """Empty if no task has a group. Otherwise a task without one is a group of its own."""
    return {task.name: task.group or task.name for task in tasks} if any(it.group for it in tasks) else {}


def in_groups(scores: Iterable[Score], groups: Groups) -> dict[str, list[Score]]:
    """Group scores by their task's group."""
    found = defaultdict(list)
    for score in scores if groups else ():
        found[groups[score.task]].append(score)
    return dict(found)


def judged_tasks(scores: Scores) -> set[str | None]:
    """The tasks whose env gives a verdict. One that always faulted may, so it stays in the rates."""
    tasks = grouped(score for own in scores.values() for score in own)
    judged = {task for task, own in tasks.items() if any(score.success is not None for score in own)}
    broken = {task for task, own in tasks.items() if all(score.fault for score in own)}
    return judged | broken if judged else set()


def counts_for_success(score: Score, judged: Collection[str | None]) -> bool:
    """Whether an episode enters a success rate."""
    return score.task in judged and not score.is_unplayed


def with_failures(scores: Scores, keys: Mapping[str | None, str | None]) -> tuple[Scores, list[str]]:
    """Mark the tasks that `judged_by_others` names as failed, and warn of each key that never came."""
    played = [score for own in scores.values() for score in own if not score.fault]
    reporting = {score.task for score in played if score.success is not None}
    silent = [task for task in grouped(played) if task not in reporting and keys.get(task)]
    failed = judged_by_others(silent, reporting, keys)
    warnings = []
    for key in dict.fromkeys(keys[task] for task in silent):
        tasks = listed([task for task in silent if keys[task] == key])
        effect = "; those episodes count as failures" if key in map(keys.get, failed) else ""
        warnings.append(
            f"env.success.key is {key}, and no info of {tasks} had a number or a truth value there{effect}"
        )
    changed = {
        name: [score._replace(success=False) if score.task in failed else score for score in own]
        for name, own in scores.items()
    }
    return changed, warnings


def figures_of(
    scores: Sequence[Score],
    judged: Collection[str | None],
    metrics: Sequence[str] = (),
    groups: Groups = NO_GROUPS,
    alpha: float = ALPHA,
) -> Figures:
    """The figures of these scores. `judged` has the tasks that count for success.

    With `groups`, each rate and mean is the average of theirs.
    """
    whole = [score for score in scores if not score.fault]
    counted = [score for score in scores if counts_for_success(score, judged)]
    metric = functools.partial(_metric, whole, groups=groups, alpha=alpha)
    returns = metric([score.total_reward for score in whole])
    lengths = metric([score.length for score in whole], least=1)
    figures = Figures(
        episodes=len(scores),
        judged=len(counted),
        faulted=len(scores) - len(whole),
        unplayed=sum(score.is_unplayed for score in scores),
        solved_at_reset=sum(score.solved_at_reset for score in scores),
        mean_return=returns.mean,
        return_ci95=returns.ci95,
        mean_length=lengths.mean,
        length_ci95=lengths.ci95,
        metrics={key: metric([score.metrics.get(key) for score in whole]) for key in metrics},
    )
    if _has_every_group(counted, groups):
        sample = Sample.of(counted, [bool(score.success) for score in counted])

        def rate(flags: Iterable[bool | None]) -> tuple[float, Interval]:
            own = replace(sample, values=np.array([bool(flag) for flag in flags], np.float64))
            if groups:
                return average_rate(own, [groups[score.task] for score in counted], alpha)
            return own.mean, rate_interval(own, alpha)

        figures.successes = int(sample.values.sum())
        figures.success_rate, figures.success_ci95 = rate(score.success for score in counted)
        figures.success_rate_any, _ = rate(score.success_any for score in counted)
        figures.success_rate_last, _ = rate(score.success_last for score in counted)
    return figures


def _metric(
    scores: Sequence[Score],
    values: Sequence[float | None],
    groups: Groups,
    alpha: float,
    least: float = -math.inf,
) -> Metric:
    given = [score for score, value in zip(scores, values, strict=True) if value is not None]
    if not _has_every_group(given, groups):
        return Metric(mean=None, ci95=None, episodes=len(given))
    sample = Sample.of(given, [value for value in values if value is not None])
    if groups:
        sample = averaged(sample, [groups[score.task] for score in given])
    return Metric(mean=finite(sample.mean), ci95=mean_interval(sample, least, alpha), episodes=len(given))


def _has_every_group(scores: Sequence[Score], groups: Groups) -> bool:
    """Whether there are scores, and some of each group."""
    return bool(scores) and in_groups(scores, groups).keys() == set(groups.values())


def _warnings(
    results: Results, policies: Mapping[str, ByTask], judged: set[str | None], metrics: Sequence[str]
) -> Iterator[str]:
    def tasks_where(holds: Callable[[str | None, list[Score]], bool]) -> list[str | None]:
        found = (task for tasks in policies.values() for task, own in tasks.items() if holds(task, own))
        return list(dict.fromkeys(found))

    scores = [score for tasks in policies.values() for own in tasks.values() for score in own]
    if oddity := next((score.oddity for score in scores if score.oddity), None):
        yield oddity_warning(oddity)
    # Policies play the same episodes, so the highest count stands for all.
    solved, episodes = max(
        ((it.solved_at_reset, it.episodes) for it in results.policies.values()), default=(0, 0)
    )
    if solved:
        yield solved_at_reset_warning(solved, episodes)
    if unplayed := max((policy.unplayed for policy in results.policies.values()), default=0):
        names = listed(tasks_where(lambda _, own: any(score.is_unplayed for score in own)))
        yield f"{wording.episodes(unplayed)} of {names} could not be played, and no figure counts them"
    unjudged = tasks_where(lambda task, _: task not in judged)
    if judged and unjudged:
        yield f"success rates and comparisons leave out {listed(unjudged)}, whose env reports no success"
    if scores and all(map(_cancels_out, scores)) and any(any(it.returns.values()) for it in scores):
        yield (
            "the agents' returns add up to 0 in every episode, so the team's return says nothing about a "
            "policy; to have the policies play each other, set seats"
        )
    elif alike := tasks_where(lambda _, own: _are_copies(own)):
        yield (
            f"a policy's episodes of {listed(alike)} all began and ended alike; if they are copies "
            "of one, the intervals are too narrow. Vary the start by seed, or with $episode in "
            "env.resetOptions"
        )
    played = [policy for policy in results.policies.values() if policy.episodes > policy.faulted]
    for key in metrics:
        if played and not any(policy.metrics[key].episodes for policy in played):
            yield f"no episode's info had a number for {key}, which is one of the metrics"


def _cancels_out(score: Score) -> bool:
    return abs(score.total_reward) <= 1e-6 * sum(map(abs, score.returns.values()))


def _are_copies(scores: Sequence[Score]) -> bool:
    whole = [(score.start, score.length, score.total_reward) for score in scores if not score.fault]
    return len(whole) >= _LEAST_COPIES and len(set(whole)) == 1
