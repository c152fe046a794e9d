"""Checks the arguments with which a Python call describes a policy."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gymfleet.errors import FleetError, UsageError
from gymfleet.leasing.arguments import fraction, whole_number
from gymfleet.leasing.provider import SimulatorProvider
from gymfleet.policies.packing import PackedPolicy, Policy, pack_server
from gymfleet.policies.settings import endpoint_of, server_argument, shared_argument
from gymfleet.policies.team import pack_team
from gymfleet.sampling.options import SamplerOptions
from gymfleet.sampling.sampler import member_arguments, pack_for
from gymfleet.spec.names import LOOPBACK
from gymfleet.spec.policy import MAX_CHUNK

OF_A_MEMBER = ("policy", "policy_kwargs", "shared", "server", "chunk")


def packed_with_options(
    provider: SimulatorProvider,
    timeout: float | None,
    policy: Policy = "random",
    policy_kwargs: Mapping[str, Any] | None = None,
    shared: bool | Mapping[str, Any] | None = False,
    server: Mapping[str, Any] | None = None,
    chunk: int | None = None,
    gpus: float = 0,
    videos: int = 0,
    agents: Mapping[str, Any] | None = None,
) -> tuple[PackedPolicy, SamplerOptions]:
    """The arguments after `timeout` are those of `Fleet.sampler`."""
    if not provider.has_ray():
        raise FleetError("a sampler needs this process's own connection; call gymfleet.connect in it")
    options = SamplerOptions(
        envs=None,
        task=None,
        gpus=fraction("gpus", gpus),
        videos=whole_number("videos", videos, 0),
        wait_timeout=timeout,
        chunk=None if chunk is None else whole_number("chunk", chunk, 1, MAX_CHUNK),
        shared=shared_argument(shared),
    )
    if agents is not None:
        given = members_of(agents, policy, policy_kwargs, shared, server, chunk)
        members = {pattern: packed_with_options(provider, timeout, **own) for pattern, own in given.items()}
        packed = pack_team({pattern: member for pattern, (member, _) in members.items()})
        options = replace(options, agents={pattern: own for pattern, (_, own) in members.items()})
    elif server is None:
        packed = pack_for(options, policy, policy_kwargs)
    elif policy != "random" or policy_kwargs is not None or options.shared:
        raise UsageError("server takes the place of policy, policy_kwargs and shared; leave those out")
    else:
        settings, adapter, key = server_argument(server)
        options = replace(options, server=settings)
        packed = pack_server(endpoint_of(settings, LOOPBACK, key), adapter, options.chunk)
    options.check_place(provider.workers)
    return packed, options


def members_of(
    agents: object, policy: object, policy_kwargs: object, shared: object, server: object, chunk: object
) -> dict[str, dict[str, Any]]:
    """The arguments of each pattern in `agents`. The others are the call's own, which it must leave out."""
    if not (isinstance(agents, Mapping) and agents):
        raise UsageError("agents must be a dict with a policy for each pattern of agents' names")
    if policy != "random" or shared_argument(shared) or (policy_kwargs, server, chunk) != (None, None, None):
        raise UsageError(
            f"with agents, each pattern has its own {', '.join(OF_A_MEMBER)}, as in "
            'agents={"red_*": {"policy": net, "shared": True}}'
        )
    return {pattern: member_arguments(pattern, given, OF_A_MEMBER) for pattern, given in agents.items()}
