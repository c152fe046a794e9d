"""Whether the scores in a folder are of the same test and the same policies as a new run's."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gymfleet.errors import UsageError
from gymfleet.evaluation.ledger import Ledger, PolicyRecord
from gymfleet.sampling.orders import EvaluationNumbering
from gymfleet.spec.env import Env


def require_same_test(
    ledger: Ledger,
    folder: Path,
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
        if ledger.scores.get(name):
            require_equal(
                f"the policy {name}", ledger.record.policies[name].definition, policy.definition, rename
            )
    for (task_name, number), score in scored.items():
        if number < episodes and (seed := numbering.seed(0, task_name, number)) != score.seed:
            cure = "add seeds only at the end, or choose a new folder"
            require_equal(f"episode {number}", {"the seed": score.seed}, {"the seed": seed}, cure)
