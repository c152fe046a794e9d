"""How far an evaluation has come, for the terminal and for the job's status."""

from collections.abc import Callable, Sequence

from gymfleet.runs.evaluate import wording
from gymfleet.runs.evaluate.results import Results
from gymfleet.spec.status import EvaluationStatus, PolicyStatus

_MAX_ERROR, _MAX_VERDICT = 300, 1000


class Progress:
    """A policy's rate shows only once it has finished, since it plays one task after another."""

    def __init__(self, policies: Sequence[str], wanted: int) -> None:
        self.wanted = wanted
        """The episodes of each policy."""
        self.on_change: Callable[[PolicyStatus], object] = lambda _: None
        """Called when a policy begins or ends."""
        self.on_count: Callable[[str], object] = lambda _: None
        """Called with a policy's name for each of its scores."""
        self.is_filming = False
        self._policies = {name: PolicyStatus(name=name) for name in policies}
        self._counts = dict.fromkeys(policies, 0)
        self._results: Results | None = None

    def begin_at(self, policy: str, episodes: int, playing: bool = False) -> None:
        self._counts[policy] = episodes
        self._change(policy, state="Running" if playing else "Waiting")

    def count(self, policy: str) -> None:
        self._counts[policy] += 1
        self.on_count(policy)

    def end(self, policy: str, results: Results, error: str | None = None) -> None:
        """`results` need have only this policy."""
        shown = {"successes", "success_rate", "success_ci95", "faulted", "mean_return"}
        figures = {} if error else {field: getattr(results.policies[policy], field) for field in shown}
        self._change(
            policy, state="Failed" if error else "Finished", error=error and error[:_MAX_ERROR], **figures
        )

    def finish(self, results: Results) -> None:
        for name in self._policies:
            if results.policies[name].complete:
                self.end(name, results)
        self._results = results

    def status(self) -> EvaluationStatus:
        """Another thread may ask."""
        policies = [
            it.model_copy(update={"episodes": self._counts[name]}) for name, it in self._policies.items()
        ]
        episodes, wanted, results = sum(self._counts.values()), self.wanted * len(policies), self._results
        headline = "filming" if self.is_filming and not results else f"{episodes}/{wanted} episodes"
        return EvaluationStatus(
            episodes=episodes,
            episodes_wanted=wanted,
            headline=(results and wording.headline(results)) or headline,
            verdict=results.verdict[:_MAX_VERDICT] if results else None,
            policies=policies,
        )

    def _change(self, policy: str, **fields: object) -> None:
        self._policies[policy] = self._policies[policy].model_copy(
            update=fields | {"episodes": self._counts[policy]}
        )
        self.on_change(self._policies[policy])
