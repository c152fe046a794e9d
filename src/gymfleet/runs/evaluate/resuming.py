"""Whether the scores in a folder are of the same test and the same policies as a new run's."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from gymfleet.errors import UsageError
from gymfleet.runs.evaluate.ledger import Ledger, PolicyRecord
from gymfleet.runs.evaluate.paths import trajectories_of
from gymfleet.sampling.orders import EvaluationNumbering
from gymfleet.spec.env import Env
from gymfleet.storage.store import Store


def require_same_test(
    ledger: Ledger,
    folder: Store,
    env: Env,
    policies: Mapping[str, PolicyRecord],
    numbering: EvaluationNumbering,
    episodes: int,
) -> None:
    """Raises UsageError if anything that has scores is now another. `Folder` checks what tasks share."""

    def require_equal(what: str, then: Mapping[str, Any], now: Mapping[str, Any], cure: str) -> None:
        now = json.loads(json.dumps(now))
        for field in then.keys() | now.keys():
            if then.get(field) != now.get(field):
                was, wanted = (f"{json.dumps(values.get(field)):.200}" for values in (then, now))
                raise UsageError(
                    f"cannot resume {folder}: {what} was scored with {field} {was}, not {wanted}; {cure}"
                )

    scored = {key: score for own in ledger.scores.values() for key, score in own.items()}
    rename, played = "give it another name, or choose a new folder", {task for task, _ in scored}
    for task in env.tasks:
        if task.name in played:
            require_equal(f"the task {task.name}", ledger.record.tasks[task.name], task.plain(), rename)
    for name, policy in policies.items():
        if not ledger.scores.get(name):
            continue
        then = ledger.record.policies[name].definition
        if (
            then != policy.definition
            and then | {"digest": policy.definition.get("digest")} == policy.definition
        ):
            raise UsageError(
                f"cannot resume {folder}: the policy {name} was scored with other weights or arguments, or "
                'is an object that pickles differently each time, unlike a "module:attribute". Leave it out '
                f"to keep its scores, or {rename}"
            )
        require_equal(f"the policy {name}", then, policy.definition, rename)
    for (task_name, number), score in scored.items():
        if number < episodes and (seed := numbering.seed(0, task_name, number)) != score.seed:
            cure = "add seeds only at the end, or choose a new folder"
            require_equal(f"episode {number}", {"the seed": score.seed}, {"the seed": seed}, cure)


def require_same_measure(ledger: Ledger, wrappers: str) -> None:
    """Raise UsageError if stored returns came through training wrappers, which new ones would not."""
    if wrappers and ledger.record.measured_below is None and any(ledger.scores.values()):
        raise UsageError(
            f"cannot resume: an earlier gymfleet took these returns through {wrappers}, so they are not the "
            "game's score; evaluate again into a new folder"
        )


def require_no_stale_trajectories(
    ledger: Ledger, folder: Store, policies: Sequence[str], metrics: Sequence[str]
) -> None:
    """A new metric has episodes played again, and those may go otherwise than the ones that were kept."""
    for name in policies:
        kept = folder.inside(trajectories_of(name, None))
        new = [key for key in metrics if any(key not in it.metrics for it in ledger.scores[name].values())]
        if new and kept.entries():
            raise UsageError(
                f"cannot resume {folder}: the new metric {new[0]} has {name} play again, so its trajectories "
                f"would no longer be the scored ones; move {kept} away, or choose a new folder"
            )
