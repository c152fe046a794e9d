"""A manifest's `collect`. The same on a cluster and on a laptop."""

from collections.abc import Callable

from gymfleet.client.fleet import Fleet
from gymfleet.errors import PolicyError
from gymfleet.leasing.fault_history import OnFault
from gymfleet.runs.collect.run import Collection


class JobCollection(Collection):
    """Collects with the policy that the job names."""

    def run_on(
        self,
        fleet: Fleet,
        on_episode: Callable[[], object] = lambda: None,
        on_fault: OnFault = lambda _: None,
    ) -> None:
        spec, description = self._job.spec, fleet.description_for(None)
        try:
            self.run(
                description,
                lambda note: fleet.sampler_for(spec, None, spec.videos, note),
                on_episode,
                on_fault,
            )
        except PolicyError as error:
            raise PolicyError(
                error.message, error.field and f"spec.collect.{error.field}", error.details
            ) from None
