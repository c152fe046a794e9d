"""A manifest's `evaluate`. The same on a cluster and on a laptop."""

from gymfleet.client.fleet import Fleet
from gymfleet.errors import PolicyError, UsageError
from gymfleet.leasing.fault_history import OnFault
from gymfleet.runs.evaluate.ledger import PolicyRecord
from gymfleet.runs.evaluate.run import Evaluation
from gymfleet.runs.folder import Destination
from gymfleet.sampling.sampler import Sampler
from gymfleet.spec.model import RolloutJob


class JobEvaluation(Evaluation):
    """Scores the policies that the job names."""

    def __init__(self, job: RolloutJob, output: Destination | None) -> None:
        assert job.spec.evaluate
        self._spec, self._evaluate = job.spec, job.spec.evaluate
        policies = {
            policy.name: PolicyRecord(label=policy.policy_label, definition=policy.what_decides_actions())
            for policy in self._evaluate.policies
        }
        super().__init__(job, self._evaluate, policies, output)

    def run_on(self, fleet: Fleet, on_fault: OnFault) -> None:
        def open_sampler(name: str, note_fault: OnFault) -> Sampler:
            try:
                return fleet.sampler_for(self._spec, self._evaluate.names.index(name), 0, note_fault)
            except UsageError as error:  # such as a key that is missing, which the others do not need
                raise PolicyError(error.message) from None

        workers, at_once = fleet.provider.workers, self._evaluate.parallel_policies
        if workers.local:  # on a cluster, more workers may be on their way
            at_once = min(at_once, self._spec.simulators)
        self.run(workers, open_sampler, fleet.wait_timeout, at_once, on_fault)

    def _described(self, policy: str, error: PolicyError) -> PolicyError:
        field = f"spec.evaluate.policies[{self._evaluate.names.index(policy)}].{error.field}"
        return PolicyError(error.message, error.field and field, error.details)
