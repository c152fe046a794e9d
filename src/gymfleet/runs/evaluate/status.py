"""How far an evaluation has come, as the job's status shows it."""

from collections.abc import Collection, Mapping

from gymfleet.runs.evaluate import wording
from gymfleet.runs.evaluate.results import Results
from gymfleet.runs.work import Progress
from gymfleet.spec.status import EvaluationStatus, PolicyStatus

_MAX_ERROR, _MAX_VERDICT = 300, 1000
_FIGURES = ("successes", "success_rate", "success_ci95", "faulted", "mean_return")


def evaluation_status(
    progress: Collection[Progress], finished: Mapping[str, Results], final: Results | None, is_filming: bool
) -> EvaluationStatus:
    """`finished` has results for each policy that has all its episodes, and `final` those of the whole."""
    episodes, wanted = sum(it.done for it in progress), sum(it.wanted for it in progress)
    headline = "filming" if is_filming and not final else f"{episodes}/{wanted} episodes"
    return EvaluationStatus(
        episodes=episodes,
        episodes_wanted=wanted,
        headline=(final and wording.headline(final)) or headline,
        verdict=final.verdict[:_MAX_VERDICT] if final else None,
        policies=[_policy_status(it, finished.get(it.policy)) for it in progress],
    )


def _policy_status(progress: Progress, results: Results | None) -> PolicyStatus:
    """A policy's rate shows only once it has finished, since it plays one task after another."""
    name, done = progress.policy, progress.done
    if progress.error:
        return PolicyStatus(
            name=name, episodes=done, state="Failed", error=progress.error.headline[:_MAX_ERROR]
        )
    if not results:
        return PolicyStatus(name=name, episodes=done, state="Running" if progress.is_playing else "Waiting")
    figures = {field: getattr(results.policies[name], field) for field in _FIGURES}
    return PolicyStatus(name=name, episodes=done, state="Finished", time=results.time.get(name), **figures)
