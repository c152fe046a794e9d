"""What `require` means for a policy that has checkpoints."""

from gymfleet.runs.evaluate.analysis import Scores
from gymfleet.runs.evaluate.checkpoints.curves import replay_of
from gymfleet.runs.evaluate.gate import judge
from gymfleet.runs.evaluate.results import Requirement, Results
from gymfleet.spec.evaluate import Require


def judge_best(results: Results, scores: Scores, require: Require) -> Requirement:
    """Judge an entry by its best checkpoint on new episodes, since those that chose it would flatter it.

    A baseline is its best checkpoint on the shared episodes. `scores` has the replays too.
    """
    own, other = results.curves.get(require.policy or ""), results.curves.get(require.not_worse_than or "")
    for name, curve in (require.policy, own), (require.not_worse_than, other):
        if curve and not curve.best:
            return Requirement(met=False, message=f"no checkpoint of {name} has a score")
    if own and own.best and not own.replay and replay_of(own.best) in scores:
        message = f"{own.best} has not finished its new episodes: {own.why_no_new_episodes}"
        return Requirement(met=False, message=message)
    names = {"not_worse_than": other.best} if other else {}
    if own:
        names["policy"] = own.replay or own.best
    if own and own.replay:
        results = results.model_copy(
            update={"policies": results.policies | {own.replay: own.best_on_new_episodes}}
        )
    found = judge(results, scores, require.model_copy(update=names))
    if own and not own.replay:
        found.message += ", on the episodes that chose it"
    return found
