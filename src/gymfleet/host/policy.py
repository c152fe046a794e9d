"""The main process of a shared policy's pod: a Ray node, on which a sampler places one replica."""

import os
import sys
from pathlib import Path

from gymfleet.errors import FleetError
from gymfleet.process.assignment import NodeResources, assigned_head, assigned_requirements
from gymfleet.process.signals import stop_on_signals
from gymfleet.process.threads import thread_counts
from gymfleet.raycompat.node import RayNode
from gymfleet.spec import names
from gymfleet.worker.ray_membership import RayMembership
from gymfleet.worker.requirements import python_with
from gymfleet.worker.status_server import serve_status


def main() -> int:
    """Stays in the job's Ray cluster until told to stop. Returns the exit status."""
    stopping, head = stop_on_signals(), assigned_head()
    scratch, resources = Path(names.POD_SCRATCH), NodeResources.from_environment()
    position = os.environ.get(names.POLICY_POSITION_VARIABLE)
    role = names.numbered("policy", int(position) if position else None)
    offers = {names.node_resource(role, os.environ[names.FLEET_VARIABLE]): 1}
    threads = thread_counts(resources.cpus)
    membership = RayMembership(
        head,
        lambda python: RayNode.joining(
            head, scratch, resources, cpus=0, offers=offers, env=threads, python=python
        ),
    )
    serve_status(
        resources.ip,
        {"status": lambda _: (200, "{}"), "ready": lambda _: (200 if membership.joined else 503, "{}")},
    )
    try:
        python = python_with(
            assigned_requirements(), scratch / names.REQUIREMENTS_FOLDER, Path.cwd(), stopping
        )
    except FleetError as error:
        print(error.details, error.headline, sep="\n", file=sys.stderr)
        return 1
    # There is nothing to drain: a replica keeps nothing, and runners ask its successor again.
    membership.run(python, stopping, drain=lambda *_: None)
    return 0


if __name__ == "__main__":
    sys.exit(main())
