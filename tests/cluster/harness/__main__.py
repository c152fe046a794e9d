"""`python -m tests.cluster.harness [COMMAND...]` runs a command, or a shell, inside a new test cluster."""

import subprocess
import sys

from tests.cluster.harness.own import own_cluster
from tests.support.machine import outside_pytest

with outside_pytest(), own_cluster() as cluster:
    # With this set, the cluster tier uses this cluster instead of starting another.
    env = cluster.env | {"GYMFLEET_TEST_KUBECONFIG": cluster.env["KUBECONFIG"]}
    sys.exit(subprocess.run([*cluster.prefix, *(sys.argv[1:] or ["bash"])], env=env).returncode)
