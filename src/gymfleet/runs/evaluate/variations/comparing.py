"""Compares each policy under each variation with the same policy in the job as written."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gymfleet.episodes.score import Score
from gymfleet.runs.evaluate.analysis import Scores, figures_of, grouped, judged_tasks, with_failures
from gymfleet.runs.evaluate.comparing import compare_all
from gymfleet.runs.evaluate.ledger import Ledger
from gymfleet.runs.evaluate.results import Results, VariationResult
from gymfleet.runs.evaluate.videos import VARIATION, Pick, pick_episodes
from gymfleet.spec.env import Env


def varied_scores(ledger: Ledger, env: Env, playing: Container[str]) -> Scores:
    """The scores under variations, and those that they are held against.

    `playing` has the run's own policies. An earlier run's variation stays if it has every episode.
    """
    names, tasks = [], env.task_keys
    for name, record in ledger.record.policies.items():
        if record.variation and (name in playing or ledger.is_complete(name, tasks)):
            against = record.variation.against
            # The new episodes of a checkpoint are others once the job has more.
            is_paired = record.numbers == ledger.record.policies[against].numbers
            names += [against, name] if is_paired and ledger.is_complete(against, tasks) else []
    return with_failures({name: ledger.wanted(name, tasks) for name in names}, env.success_keys)[0]


def compare_variations(
    ledger: Ledger, env: Env, scores: Scores, errors: Mapping[str, str]
) -> list[VariationResult]:
    """A result for each variation among the `varied_scores`. They are one family of Holm's correction."""
    records = {name: it for name in scores if (it := ledger.record.policies[name].variation)}
    judged, metrics = judged_tasks(scores), ledger.record.metrics
    complete = [name for name in records if ledger.is_complete(name, env.task_keys) and name not in errors]
    pairs, looks = [(name, records[name].against) for name in complete], ledger.looks
    by_task = {name: grouped(without_starts(own)) for name, own in scores.items()}
    with np.errstate(all="ignore"):  # finite rewards can add up to an infinity
        comparisons = compare_all(by_task, judged, pairs, looks=looks)
    compared = {it.a: it for it in comparisons}
    results = []
    for name, record in records.items():
        # With `stop`, a variation may have played only the first of its policy's episodes.
        numbers = ledger.numbers_of(name)
        usual = [score for score in scores[record.against] if score.number in numbers]
        with np.errstate(all="ignore"):
            own, as_written = (
                figures_of(it, judged, metrics, alpha=looks[name].alpha) for it in (scores[name], usual)
            )
        result = VariationResult(
            **dict(own),
            name=name,
            policy=record.policy,
            setting=record.setting,
            value=record.value,
            against=record.against,
            as_written=as_written,
            complete=name in complete,
            stopped_early=name in complete and looks[name].stopped_early,
            error=errors.get(name),
        )
        if test := compared.get(name):
            result.difference, result.difference_ci95 = test.difference, test.difference_ci95
            result.p_value, result.p_adjusted = test.p_value, test.p_adjusted
            result.by_success, result.significant = test.success_difference is not None, bool(test.better)
            result.changed_nothing = _are_the_same(scores[name], usual)
        results.append(result)
    # A value that a resumed run has added stands with the others of its setting.
    places = {key: at for at, key in enumerate(dict.fromkeys((it.policy, it.setting) for it in results))}
    policies = list(dict.fromkeys(it.policy for it in results))
    return sorted(results, key=lambda it: (policies.index(it.policy), places[it.policy, it.setting]))


def pick_varied_episodes(scores: Scores, results: Results, each_task: int) -> list[Pick]:
    """For each policy, episodes to film as written and under the variation that it did worst in."""
    picks: list[Pick] = []
    for own in results.variations_by_policy.values():
        if compared := [it for it in own if it.difference is not None]:
            worst = min(compared, key=lambda it: it.difference or 0)
            pair = {name: without_starts(scores[name]) for name in (worst.against, worst.name)}
            real = {(name, score.key): score for name in pair for score in scores[name]}
            for pick in pick_episodes(pair, list(pair), each_task):
                plays = tuple((name, real[name, score.key]) for name, score in pick.plays)
                picks.append(replace(pick, kind=VARIATION, plays=plays))
    return picks


def without_starts(scores: Sequence[Score]) -> list[Score]:
    """A variation may change the first observation. Its episodes still pair with those of the same seed."""
    return [score._replace(start=score.start and "any") for score in scores]


def _are_the_same(varied: Sequence[Score], as_written: Sequence[Score]) -> bool:
    by_key = {score.key: score for score in as_written}
    pairs = ((score, by_key[score.key]) for score in varied if score.key in by_key)
    return all(one.has_outcome_of(other) and one.start == other.start for one, other in pairs)
