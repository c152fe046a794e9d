import contextlib
import os
import secrets
import shutil

import pytest

from tests.cluster.harness.cluster import Cluster
from tests.cluster.harness.own import own_cluster
from tests.cluster.namespace import Namespace
from tests.support.machine import cannot_run


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    """A cluster with the real chart installed."""
    with contextlib.ExitStack() as stack:
        if kubeconfig := os.environ.get("GYMFLEET_TEST_KUBECONFIG"):
            if missing := [tool for tool in ("kubectl", "helm") if not shutil.which(tool)]:
                cannot_run(f"needs {' and '.join(missing)} on the PATH")
            cluster = Cluster(kubeconfig, tmp_path_factory.mktemp("kubectl"))
        else:
            cluster = stack.enter_context(own_cluster())
        stack.enter_context(cluster.connected())
        # Removing the chart removes the CRD, and with it every RolloutJob in the cluster.
        if cluster.kubectl("get", "crd", "rolloutjobs.gymfleet.dev", "--ignore-not-found"):
            pytest.fail("this cluster already has gymfleet; give the tests one that has not", pytrace=False)
        stack.enter_context(Namespace(cluster, "gymfleet-system"))
        stack.callback(cluster.uninstall_chart)
        cluster.install_chart()
        yield cluster
        cluster.assert_operator_logged_no_traceback()


@pytest.fixture
def namespace(cluster):
    with Namespace(cluster, f"test-{secrets.token_hex(3)}") as namespace:
        yield namespace


@pytest.fixture
def default_storage_class(namespace):
    """The cluster has no provisioner, so the class has one volume that is made here."""
    marked = {"storageclass.kubernetes.io/is-default-class": "true"}
    namespace.apply(
        {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": namespace.name, "annotations": marked},
            "provisioner": "kubernetes.io/no-provisioner",
        }
    )
    volume = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "10Gi"}, "hostPath": {"path": "/tmp"}}
    namespace.create(
        "PersistentVolume",
        namespace.name,
        labels={"test": namespace.name},
        spec=volume | {"storageClassName": namespace.name},
    )
    yield
    namespace.kubectl("delete", "storageclass", namespace.name)
