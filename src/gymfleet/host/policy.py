"""The main process of a shared policy's pod: a Ray node, on which a sampler places one replica."""

import os
import sys
from functools import partial

from gymfleet.host.pod import SCRATCH, exit_status_of, install_requirements
from gymfleet.process.assignment import NodeResources, assigned_head
from gymfleet.process.signals import stop_on_signals
from gymfleet.process.threads import thread_counts
from gymfleet.raycompat.node import RayNode
from gymfleet.spec import names
from gymfleet.worker.ray_membership import RayMembership
from gymfleet.worker.status_server import serve_status


def main() -> None:
    """Stays in the job's Ray cluster until told to stop."""
    stopping = stop_on_signals()
    head, resources = assigned_head(), NodeResources.from_environment()
    position = os.environ.get(names.POLICY_POSITION_VARIABLE)
    role = names.numbered("policy", int(position) if position else None)
    offers = {names.node_resource(role, os.environ[names.FLEET_VARIABLE]): 1}
    threads = thread_counts(resources.cpus)
    join = partial(RayNode.joining, head, SCRATCH, resources, cpus=0, offers=offers, env=threads)
    membership = RayMembership(head, join)
    serve_status(
        resources.ip,
        {"status": lambda _: (200, "{}"), "ready": lambda _: (200 if membership.joined else 503, "{}")},
    )
    # There is nothing to drain: a replica keeps nothing, and runners ask its successor again.
    membership.run(install_requirements(stopping), stopping, drain=lambda *_: None)


if __name__ == "__main__":
    sys.exit(exit_status_of(main))
