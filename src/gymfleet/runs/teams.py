"""Several of a run's policies in one env, each for the agents of one pattern."""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from gymfleet.errors import PolicyError, UsageError
from gymfleet.leasing.workers import Workers
from gymfleet.policies.packing import PackedPolicy
from gymfleet.policies.team import pack_team
from gymfleet.runs.policy import SOLE, RunPolicy
from gymfleet.sampling.options import SamplerOptions
from gymfleet.spec.model import Spec


@dataclass(frozen=True)
class _Team(RunPolicy):
    members: Mapping[str, RunPolicy] = field(default_factory=dict)

    def locate(self, error: PolicyError) -> PolicyError:
        for pattern, member in self.members.items():
            own = (error.field or "").removeprefix(f"agents.{pattern}.")
            if member.field and own != (error.field or ""):
                return member.locate(PolicyError(error.message, own, error.details))
        return error


def as_played(spec: Spec, policies: Mapping[str, RunPolicy]) -> Mapping[str, RunPolicy]:
    """The policies that a run plays. Those of `collect.agents`, and of each seating, become one team."""
    if spec.collect and spec.collect.agents:
        return {SOLE: _team_of(policies, spec.collect.policy_gpus)}
    if spec.evaluate and (seats := spec.evaluate.seats):
        return {
            name: _team_of({seat: policies[it] for seat, it in zip(seats, players, strict=True)})
            for name, players in spec.evaluate.seatings.items()
        }
    return policies


def _team_of(members: Mapping[str, RunPolicy], gpus: float = 0) -> RunPolicy:
    """The policies, by pattern, as one policy of a run."""
    members = dict(sorted(members.items()))
    states = {pattern: it.state for pattern, it in members.items() if it.state}
    own = {pattern: it.options for pattern, it in members.items()}
    first = next(iter(own.values()))
    # The members share each runner, and so its part of a GPU.
    gpus = min(1, gpus + sum(it.gpus for it in own.values()))
    options = SamplerOptions(None, None, gpus, first.videos, first.wait_timeout, agents=own)
    return _Team(
        ", ".join(f"{it.label} for {pattern}" for pattern, it in members.items()),
        {pattern: it.definition for pattern, it in members.items()},
        options,
        functools.partial(_pack, members),
        state=json.dumps(states) if states else None,
        texts=[text for it in members.values() for text in it.texts],
        members=members,
    )


def _pack(members: Mapping[str, RunPolicy], workers: Workers) -> PackedPolicy:
    servers = [it.options.server for it in members.values()]
    ports = [server.port for server in servers if server and server.command]
    if workers.local and len(set(ports)) < len(ports):
        raise UsageError(
            "policies that play together run their servers at once; give each its own server.port"
        )
    packed = {}
    for pattern, member in members.items():
        try:
            packed[pattern] = member.pack(workers)
        except PolicyError as error:
            raise member.locate(error) from None
    return pack_team(packed)
