"""A policy as a run takes it, from a manifest or from a Python call."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gymfleet.errors import PolicyError, UsageError
from gymfleet.leasing.arguments import fraction
from gymfleet.leasing.workers import Workers
from gymfleet.policies.checkpoints.pattern import Pattern
from gymfleet.policies.packing import PackedPolicy
from gymfleet.policies.settings import pack_from_manifest
from gymfleet.policies.team import members_own
from gymfleet.sampling.options import SamplerOptions
from gymfleet.spec import names
from gymfleet.spec.evaluate import NamedPolicy
from gymfleet.spec.model import Spec
from gymfleet.spec.policy import PolicyFields

# The name of the policy of a job that has just one, and gives it no name.
SOLE = ""


@dataclass(frozen=True)
class RunPolicy:
    """What a run records of a policy, and what it needs to play it."""

    label: str
    # What decides its actions, by field. A resumed run knows the policy by this.
    definition: dict[str, Any]
    options: SamplerOptions
    pack: Callable[[Workers], PackedPolicy]
    # The manifest's field that describes it, if a manifest does.
    field: str | None = None
    # For a policy that was given in Python: a digest of its pickle, and its texts that may name files.
    state: str | None = None
    texts: Sequence[str] = ()
    # With this it never plays itself. Each match does, as a policy that derives from it.
    checkpoints: Pattern | None = None
    # For a team: by pattern, each member's name and its policy.
    members: Mapping[str, tuple[str, "RunPolicy"]] = dataclasses.field(default_factory=dict)

    def with_checkpoints(self, pattern: Pattern) -> "RunPolicy":
        """The policy that stands for the matches of this pattern."""
        return replace(self, definition=self.definition | {"checkpoints": pattern.text}, checkpoints=pattern)

    def locate(self, error: PolicyError) -> PolicyError:
        """Returns the error with the whole path of the field that it blames, or with the member's name."""
        for pattern, (name, member) in self.members.items():
            if own := members_own(error, pattern):
                if member.field and own.field:
                    return member.locate(own)
                return PolicyError(f"for {name}, {own.message}", own.field, own.details)
        if not (self.field and error.field):
            return error
        return PolicyError(error.message, f"{self.field}.{error.field}", error.details)


def policies_of(spec: Spec, wait_timeout: float | None, folder: Path = Path()) -> dict[str, RunPolicy]:
    """A manifest's policies, by name or pattern. `folder` is the manifest's, outside a pod."""
    policies = {}
    for index, policy in enumerate(spec.policies):
        name, position, field = SOLE, None, f"spec.{spec.work_field}"
        if isinstance(policy, NamedPolicy):
            name, position, field = policy.name, index, f"{field}.policies[{index}]"
        elif spec.collect and spec.collect.agents:
            name, position = list(spec.collect.by_pattern)[index], index
            field = f"{field}.agents.{name}"
        options = SamplerOptions(
            envs=None,
            task=None,
            gpus=fraction("gpus", policy.policy_gpus),
            videos=spec.collect.videos if spec.collect else 0,
            wait_timeout=wait_timeout,
            chunk=policy.chunk,
            shared=policy.shared,
            server=policy.server,
            in_manifest=True,
            position=position,
        )
        pack = functools.partial(_pack, spec, policy, position)
        policies[name] = RunPolicy(policy.policy_label, policy.what_decides_actions(), options, pack, field)
        if pattern := Pattern.of(spec, policy, folder):
            policies[name] = policies[name].with_checkpoints(pattern)
    return policies


def _pack(spec: Spec, policy: PolicyFields, position: int | None, workers: Workers) -> PackedPolicy:
    service = f"{names.server_service(workers.job, position)}.{workers.namespace}.svc"
    try:
        return pack_from_manifest(spec, policy, names.LOOPBACK if workers.local else service)
    except UsageError as error:  # a missing key stops only the policy that needs it
        raise PolicyError(error.message, "server.keySecret") from None
