"""What a sampler was asked for, and whether the job can do that."""

from dataclasses import dataclass

from gymfleet.errors import PolicyError, UsageError
from gymfleet.spec import names
from gymfleet.spec.capabilities import capabilities_of
from gymfleet.wire.messages import Description


@dataclass(frozen=True)
class SamplerOptions:
    """The arguments of `Fleet.sampler`, checked."""

    envs: int | None
    task: str | None
    gpus: float
    videos: int
    wait_timeout: float | None

    def check(self, description: Description) -> dict[str, str]:
        """Raises for what is impossible, and returns warnings by topic."""
        can = capabilities_of(description.env_type)
        if self.gpus and not description.gpus:
            raise PolicyError(
                "the policy asks for a GPU, and the job's workers have none; "
                f"use rendering.mode gpu, or put {names.GPU_RESOURCE} in resources.limits"
            )
        if self.videos and not can.renders:
            raise UsageError(f"env type {description.env_type} has no render(), so no videos")
        if self.envs and can.calls_in:
            raise UsageError("a sampler of env type external answers every worker's clients; leave out envs")
        each = description.simulators_per_replica
        fit = description.gpus * int(1 / self.gpus + 1e-6) if self.gpus else each
        if self.envs or fit >= each:
            return {}
        idle = f"with {self.gpus:g} of a GPU each, only {fit} of a worker's {each} simulators get a runner"
        return {"gpus": f"{idle}; ask for less"}
