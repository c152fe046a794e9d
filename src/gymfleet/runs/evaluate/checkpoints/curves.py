"""Results for checkpoints: each entry's curve, the comparisons with its best, and the words for those."""

import itertools
from collections.abc import Callable, Iterator, Mapping

from gymfleet.runs.evaluate import wording
from gymfleet.runs.evaluate.analysis import Scores, judged_tasks
from gymfleet.runs.evaluate.checkpoints.best import best_of
from gymfleet.runs.evaluate.comparing import Pair
from gymfleet.runs.evaluate.ledger import CheckpointRecord, PolicyRecord
from gymfleet.runs.evaluate.results import Curve, Results
from gymfleet.spec.model import RolloutJob

Analyse = Callable[..., Results]
"""`analyse`, with all its arguments but the scores and `pairs`."""
Records = Mapping[str, PolicyRecord]
_WARNINGS_A_CURVE = 5


def why_no_replay(job: RolloutJob) -> str:
    """Why a best checkpoint has played no new episodes, unless it has failed in those."""
    usual = "a run plays those at its end, if the checkpoint is still there"
    return (job.spec.evaluate and new_episodes(job)[1]) or usual


def replay_of(best: str) -> str:
    """The name under which a checkpoint plays new episodes."""
    return f"{best} on new episodes"


def new_episodes(job: RolloutJob) -> tuple[range, str | None]:
    """The numbers of the episodes that the best checkpoint plays again, or why there are none."""
    settings, env = job.spec.evaluate, job.spec.env
    assert settings
    played, starts = settings.episodes_a_task, env.stored_starts
    if settings.seeds:
        return range(0), "the job lists its seeds; use episodes instead"
    if starts and played >= starts:
        return range(0), f"{env.benchmark} has no more than the {starts} starts that were played"
    return range(played, min(2 * played, starts or 2 * played)), None


def analyse_curves(
    scores: Scores, records: Records, analyse: Analyse, why_no_new_episodes: str
) -> tuple[Scores, Results]:
    """The scores, with checkpoints in step order and without their replays, and the results of those."""
    checkpoints = {name: it for name in scores if (it := records[name].checkpoint)}
    if not checkpoints:
        return scores, analyse(scores)
    entries: dict[str, list[str]] = {it.of: [] for name in records if (it := checkpoints.get(name))}
    for name in sorted(checkpoints, key=lambda name: checkpoints[name].step):
        if not checkpoints[name].is_replay:
            entries[checkpoints[name].of].append(name)
    plain = [name for name in scores if name not in checkpoints]
    shown = {name: scores[name] for name in itertools.chain(*entries.values(), plain)}

    def pairs(results: Results) -> Iterator[Pair]:
        results.curves = {
            entry: _curve(names, checkpoints, shown, results) for entry, names in entries.items()
        }
        complete = (name for name in results.contenders if results.policies[name].complete)
        yield from itertools.combinations(complete, 2)
        for curve in results.curves.values():
            yield from ((curve.best, name) for name in curve.policies if curve.best and name != curve.best)

    results = analyse(shown, pairs=pairs)
    winners = {(it.a, it.b) for it in results.comparisons if it.better == it.a}
    replays = {(it.of, it.step): name for name, it in checkpoints.items() if it.is_replay}
    for entry, curve in results.curves.items():
        curve.behind_best = [(curve.best, name) in winners for name in curve.policies]
        if curve.best is None or curve.best_step is None:
            continue
        replay, why_none = replays.get((entry, curve.best_step)), why_no_new_episodes
        # Once episodes have been added, those of an earlier replay are new no longer.
        if replay and {it.key for it in scores[replay]}.isdisjoint(it.key for it in scores[curve.best]):
            again = analyse({replay: scores[replay]}).policies[replay]
            why_none = again.error or why_none
            if again.complete:
                curve.best_on_new_episodes, curve.replay = again, replay
        curve.why_no_new_episodes = None if curve.replay else why_none
    results.verdict = verdict(results)
    return shown, results


def note_failures(results: Results, entry: str, left_out: Mapping[int, str]) -> None:
    """Add the checkpoints that never loaded to the entry's curve, and warn of all that have no score."""
    curve = results.curves.setdefault(entry, Curve())
    curve.failed |= {str(step): why for step, why in left_out.items() if step not in curve.steps}
    curve.failed = dict(sorted(curve.failed.items(), key=lambda item: int(item[0])))
    for step, why in itertools.islice(curve.failed.items(), _WARNINGS_A_CURVE):
        results.warnings.append(f"{entry}@{step} has no score: {why}")
    if (more := len(curve.failed) - _WARNINGS_A_CURVE) > 0:
        results.warnings.append(f"{more:,} more of the checkpoints of {entry} have no score")


def verdict(results: Results) -> str:
    """A few sentences on each curve, and then on how the best compare with the other policies."""
    sentences = [_of_curve(entry, curve, results) for entry, curve in results.curves.items() if curve.best]
    rivals = results.of_contenders()
    if len(rivals.policies) > len(sentences) or len(sentences) > 1:
        sentences.append(wording.standings(rivals))
    return " ".join([*sentences, wording.of_stopping(results)]).strip()


def _curve(
    names: list[str], checkpoints: Mapping[str, CheckpointRecord], scores: Scores, results: Results
) -> Curve:
    """`names` are in step order, so among equals the latest is the best."""
    complete = [name for name in names if results.policies[name].complete]
    figures = [results.policies[name] for name in complete]
    best = best_of({name: scores[name] for name in complete}, judged_tasks(scores)) if complete else None
    return Curve(
        steps=[checkpoints[name].step for name in complete],
        policies=complete,
        success_rate=[it.success_rate for it in figures],
        success_ci95=[it.success_ci95 for it in figures],
        mean_return=[it.mean_return for it in figures],
        return_ci95=[it.return_ci95 for it in figures],
        best_step=checkpoints[best].step if best else None,
        best=best,
        unfinished=[name for name in names if name not in complete],
        failed={str(checkpoints[it].step): error for it in names if (error := results.policies[it].error)},
    )


def _of_curve(entry: str, curve: Curve, results: Results) -> str:
    assert curve.best
    count, behind = len(curve.steps), sum(curve.behind_best)
    standing = wording.standing(results.policies[curve.best])
    if count == 1:
        text = f"{entry} has one checkpoint with a score, at step {curve.best_step:,}. It {standing}."
    else:
        text = f"The best of {count:,} checkpoints of {entry} is at step {curve.best_step:,}. It {standing}."
    if curve.best_on_new_episodes:
        text += f" On new episodes it {wording.standing(curve.best_on_new_episodes)}."
    else:
        doubt = ", so its score may be flattered" * (count > 1)
        text += f" It has played no new episodes{doubt}: {curve.why_no_new_episodes}."
    if count > 1 and not behind:
        text += " No other checkpoint was shown to be worse."
    elif count > 1:
        last = f", including the latest, at step {curve.steps[-1]:,}" * curve.behind_best[-1]
        text += f" It is better than {behind:,} of the other {count - 1:,}{last}."
    return text
