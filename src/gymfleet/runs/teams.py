"""Several of a run's policies in one env, each for the agents of one pattern."""

import functools
from collections.abc import Mapping

from gymfleet.errors import PolicyError, UsageError
from gymfleet.leasing.workers import Workers
from gymfleet.policies.packing import PackedPolicy
from gymfleet.policies.team import pack_team
from gymfleet.runs.policy import SOLE, RunPolicy
from gymfleet.sampling.options import SamplerOptions
from gymfleet.spec.model import Spec


def as_played(spec: Spec, policies: Mapping[str, RunPolicy]) -> Mapping[str, RunPolicy]:
    """The policies that a run plays. Those of `collect.agents`, and of each seating, become one team."""
    if spec.collect and spec.collect.agents:
        return {SOLE: _team_of({it: it for it in policies}, policies, spec.collect.policy_gpus)}
    if spec.evaluate and (seats := spec.evaluate.seats):
        return {
            name: _team_of(dict(zip(seats, players, strict=True)), policies)
            for name, players in spec.evaluate.seatings.items()
        }
    return policies


def _team_of(names: Mapping[str, str], policies: Mapping[str, RunPolicy], gpus: float = 0) -> RunPolicy:
    """Join policies into one policy of a run. `names` has the name of each pattern's."""
    members = {pattern: policies[name] for pattern, name in sorted(names.items())}
    own = {pattern: it.options for pattern, it in members.items()}
    first = next(iter(own.values()))
    # The members share each runner, and so its part of a GPU.
    gpus = min(1, gpus + sum(it.gpus for it in own.values()))
    options = SamplerOptions(None, None, gpus, first.videos, first.wait_timeout, agents=own)
    return RunPolicy(
        ", ".join(f"{it.label} for {pattern}" for pattern, it in members.items()),
        {pattern: it.definition for pattern, it in members.items()},
        options,
        functools.partial(_pack, members),
        texts=[text for it in members.values() for text in it.texts],
        members={pattern: (names[pattern], it) for pattern, it in members.items()},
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
