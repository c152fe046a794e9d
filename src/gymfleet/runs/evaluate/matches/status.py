"""How far the matches have come, as the job's status shows it."""

from collections.abc import Mapping, Sequence

from gymfleet.runs.evaluate.matches import terminal
from gymfleet.runs.evaluate.matches.results import MatchResults
from gymfleet.runs.work import Progress
from gymfleet.spec.status import EvaluationStatus, PolicyStatus

_MAX_ERROR, _MAX_VERDICT, _MAX_DETAILS = 300, 1000, 40


def matches_status(
    seatings: Mapping[str, Sequence[Progress]], final: MatchResults | None, is_filming: bool
) -> EvaluationStatus:
    """`seatings` has, by policy, the progress of each seating that it plays in."""
    policies = [_policy_status(name, own, final) for name, own in seatings.items()]
    # Two policies count each game.
    done = sum(it.episodes for it in policies) // 2
    wanted = sum(it.episodes_wanted or 0 for it in policies) // 2
    headline = "filming" if is_filming and not final else f"{done}/{wanted} games"
    return EvaluationStatus(
        episodes=done,
        episodes_wanted=wanted,
        headline=(final and terminal.headline(final)) or headline,
        verdict=final.verdict[:_MAX_VERDICT] if final else None,
        policies=policies,
        details=terminal.table_lines(final)[:_MAX_DETAILS] if final else None,
    )


def _policy_status(name: str, seatings: Sequence[Progress], final: MatchResults | None) -> PolicyStatus:
    """The operator gives pods to the two policies that are `Running`."""
    status = PolicyStatus(
        name=name, episodes=sum(it.done for it in seatings), episodes_wanted=sum(it.wanted for it in seatings)
    )
    errors = [it.error.headline[:_MAX_ERROR] for it in seatings if it.error]
    if len(errors) == len(seatings):
        return status.model_copy(update={"state": "Failed", "error": errors[0]})
    if any(it.is_playing for it in seatings):
        return status.model_copy(update={"state": "Running"})
    if any(it.done < it.wanted and not it.error for it in seatings):
        return status
    figures = final.policies[name].model_dump(include={"faulted", "mean_return"}) if final else {}
    return status.model_copy(update={"state": "Finished", **figures})
