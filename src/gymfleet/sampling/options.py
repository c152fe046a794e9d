"""What a sampler was asked for, and whether the job can do that."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gymfleet.errors import PolicyError, UsageError
from gymfleet.leasing.agents import assign
from gymfleet.leasing.tasks import spaces_by_task
from gymfleet.leasing.workers import Workers
from gymfleet.policies.host import PolicyHost
from gymfleet.policies.input_watch import WatchedPaths
from gymfleet.policies.packing import PackedPolicy
from gymfleet.policies.served.process import ServerProcess
from gymfleet.policies.shared.replicas import SharedReplicas, Sharing
from gymfleet.policies.team import TeamHost, agents_in
from gymfleet.spec import names
from gymfleet.spec.capabilities import capabilities_of
from gymfleet.spec.policy import Server, Shared
from gymfleet.wire.messages import Description


@dataclass(frozen=True)
class SamplerOptions:
    """The arguments of `Fleet.sampler`, checked."""

    envs: int | None
    task: str | None
    gpus: float
    videos: int
    wait_timeout: float | None
    chunk: int | None = None
    shared: Shared | None = None
    server: Server | None = None
    # Whether the manifest names the policy. The operator then runs the pods of `shared` and `server`.
    in_manifest: bool = False
    # The policy's place in `evaluate.policies`.
    position: int | None = None
    # For a team: the options of each pattern's policy.
    agents: Mapping[str, "SamplerOptions"] = field(default_factory=dict)

    @property
    def is_elsewhere(self) -> bool:
        """Whether the policy, or any of a team's, runs outside the runners."""
        return bool(self.shared or self.server) or any(it.is_elsewhere for it in self.agents.values())

    def check_place(self, workers: Workers) -> None:
        """Raises for what a Python call cannot have. Pods are made only from the job's own spec."""
        if self.gpus and (self.shared or self.server):
            raise UsageError("gpus is for a policy beside each simulator; a shared one has its pod's GPUs")
        if workers.local:
            return
        if self.shared and self.shared.model_fields_set - {"replicas", "max_batch"}:
            raise UsageError("a shared policy's resources, image and podTemplate go in the job's spec.shared")
        if self.server and self.server.command:
            raise UsageError(
                "on a cluster, gymfleet runs a server's command only if the manifest has it; start it "
                "yourself, and give its url"
            )

    def check(self, description: Description) -> dict[str, str]:
        """Raises for what is impossible, and returns warnings by topic."""
        if self.agents:
            assign(self.agents, agents_in(spaces_by_task(description)))
        if self.gpus and not description.gpus:
            raise PolicyError(
                "the policy asks for a GPU, and the job's workers have none; "
                f"use rendering.mode gpu, or put {names.GPU_RESOURCE} in resources.limits"
            )
        if self.videos and not capabilities_of(description.env_type).renders:
            raise UsageError(f"env type {description.env_type} has no render(), so no videos")
        each = description.simulators_per_replica
        fit = description.gpus * int(1 / self.gpus + 1e-6) if self.gpus else each
        if self.envs or fit >= each:
            return {}
        idle = f"with {self.gpus:g} of a GPU each, only {fit} of a worker's {each} simulators get a runner"
        return {"gpus": f"{idle}; ask for less"}

    def host(
        self, workers: Workers, description: Description, policy: PackedPolicy, watched: WatchedPaths | None
    ) -> PolicyHost:
        """Makes what the policy needs besides runners."""
        if self.agents:
            members = ((key, self.agents[key], member) for key, member in policy.agents.items())
            return TeamHost({key: own.host(workers, description, it, watched) for key, own, it in members})
        if sharing := self.sharing(workers, description):
            return SharedReplicas(workers, description, sharing, watched, self.wait_timeout)
        if policy.server and self.server and self.server.command and workers.local:
            return ServerProcess(policy.server, self.server.command, self.server.port, workers.source_folder)
        return PolicyHost()

    def sharing(self, workers: Workers, description: Description) -> Sharing | None:
        """The settings of a shared policy. The job's `spec.shared` fills in what `shared` leaves out."""
        if not self.shared:
            return None
        given, of_job = self.shared.model_fields_set, description.shared
        replicas = of_job[0] if of_job and "replicas" not in given else self.shared.replicas
        max_batch = of_job[1] if of_job and "max_batch" not in given else self.shared.max_batch
        in_pods = not workers.local and bool(of_job or self.in_manifest)
        return Sharing(replicas, max_batch, in_pods, self.position)
