"""The cluster with the chart installed, and what a container in it holds."""

import contextlib
import json
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.cluster.harness.cluster import Cluster
from tests.cluster.namespace import Namespace

SYSTEM = "gymfleet-system"
_CENSUS = Path(__file__).with_name("census.py")


@contextlib.contextmanager
def installed() -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as scratch:
        cluster = Cluster(os.environ["GYMFLEET_TEST_KUBECONFIG"], scratch)
        with cluster.connected(), Namespace(cluster, SYSTEM):
            cluster.install_chart()
            try:
                yield cluster
                cluster.assert_operator_logged_no_traceback()
            finally:
                cluster.uninstall_chart()


def new_namespace(cluster: Any) -> Any:
    return Namespace(cluster, f"bench-{secrets.token_hex(3)}")


def census(namespace: Any, target: str) -> list[dict[str, Any]]:
    """The processes of a pod's main container. `target` is as `kubectl exec` takes it."""
    output = namespace.kubectl("exec", target, "--", "python", "-S", "-c", _CENSUS.read_text())
    return list(json.loads(output))
