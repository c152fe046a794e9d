"""How far an evaluation has come, as the job's status shows it.

The status has one row for each policy of the spec, however many checkpoints and variations derive from it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gymfleet.runs.evaluate import wording
from gymfleet.runs.evaluate.results import Curve, PolicyResult, Results
from gymfleet.runs.evaluate.terminal import detail_lines
from gymfleet.runs.work import Progress
from gymfleet.spec.evaluate import Evaluate
from gymfleet.spec.status import CheckpointStatus, CurveStatus, EvaluationStatus, PolicyStatus

_MAX_ERROR, _MAX_VERDICT, _MAX_DETAILS, _MAX_DETAIL = 300, 1000, 24, 300
_SHORT_NAME, _CURVES_IN_HEADLINE = 20, 2
_FIGURES = ("successes", "success_rate", "success_ci95", "faulted", "mean_return")


@dataclass
class Standing:
    """What an evaluation knows at one moment."""

    settings: Evaluate
    # For each policy of the spec, the progress of itself and of all that derive from it.
    progress: Sequence[Sequence[Progress]]
    # The results of each policy that has all its episodes.
    finished: Mapping[str, Results]
    curves: Mapping[str, Curve]
    final: Results | None = None
    is_waiting: bool = False
    is_filming: bool = False


def evaluation_status(now: Standing) -> EvaluationStatus:
    """The status, whose size does not grow with the number of checkpoints or variations."""
    policies = [_policy_status(now, position) for position in range(len(now.progress))]
    status = EvaluationStatus(
        episodes=sum(it.episodes for it in policies),
        episodes_wanted=sum(it.episodes_wanted or 0 for it in policies),
        waiting=(now.is_waiting and not now.final) or None,
        policies=policies,
    )
    if not now.final:
        return status.model_copy(update={"headline": _headline(now, status)})
    details = [line[:_MAX_DETAIL] for line in detail_lines(now.final)[:_MAX_DETAILS]]
    ended = {
        "headline": _headline(now, status),
        "verdict": now.final.verdict[:_MAX_VERDICT],
        "stopped_early": now.final.stopped_early or None,
        "details": details or None,
    }
    return status.model_copy(update=ended)


def _headline(now: Standing, status: EvaluationStatus) -> str:
    curves = [(it.name, it.checkpoints) for it in status.policies if it.checkpoints and it.checkpoints.best]
    if curves:
        return "; ".join(
            f"{name[:_SHORT_NAME]} {curve.in_words}" for name, curve in curves[:_CURVES_IN_HEADLINE]
        )
    if now.final and (headline := wording.headline(now.final)):
        return headline
    if status.waiting:
        return "waiting for a checkpoint"
    return "filming" if now.is_filming else f"{status.episodes}/{status.episodes_wanted} episodes"


def _policy_status(now: Standing, position: int) -> PolicyStatus:
    """A policy's rate shows only once it has all its episodes, since it plays one task after another."""
    policy, family = now.settings.policies[position], now.progress[position]
    name, results = policy.name, now.finished.get(policy.name)
    fields: dict[str, Any] = {"state": _state(now, position)}
    figures: PolicyResult | None = results.policies[name] if results else None
    if policy.checkpoints:
        curve = now.curves.get(name, Curve())
        fields["checkpoints"], figures = _curve_status(curve), curve.best_on_new_episodes
    elif error := next((it.error for it in family if it.policy == name), None):
        fields |= {"state": "Failed", "error": error.headline[:_MAX_ERROR]}
    if figures:
        fields |= {field: getattr(figures, field) for field in _FIGURES}
    return PolicyStatus(
        name=name,
        episodes=sum(it.done for it in family),
        episodes_wanted=sum(it.done if policy.checkpoints and it.error else it.wanted for it in family),
        time=results.time.get(name) if results else None,
        **fields,
    )


def _state(now: Standing, position: int) -> str:
    """The operator takes the pods of a policy that has finished, so one with more to come is `Waiting`."""
    policy, family = now.settings.policies[position], now.progress[position]
    if any(it.is_playing for it in family):
        return "Running"
    lacks_variations = now.settings.vary and len(family) == 1
    if (policy.checkpoints or lacks_variations) and not (now.final or now.is_filming):
        return "Waiting"
    if family and all(it.error for it in family):
        return "Failed"
    return "Finished" if family and all(it.error or it.done >= it.wanted for it in family) else "Waiting"


def _curve_status(curve: Curve) -> CurveStatus:
    by_step: dict[int | None, CheckpointStatus] = {
        step: CheckpointStatus(step=step, success_rate=rate, mean_return=mean_return)
        for step, rate, mean_return in zip(curve.steps, curve.success_rate, curve.mean_return, strict=True)
    }
    latest, best = by_step.get(max(curve.steps, default=None)), by_step.get(curve.best_step)
    return CurveStatus(scored=len(by_step), failed=len(curve.failed), latest=latest, best=best)
