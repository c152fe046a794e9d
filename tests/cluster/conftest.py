import contextlib
import os
import secrets
import shutil

import pytest

from tests.cluster.harness.cluster import Cluster
from tests.cluster.harness.layout import FIRST
from tests.cluster.harness.own import own_cluster
from tests.cluster.namespace import Namespace
from tests.support.machine import cannot_run
from tests.support.s3 import S3Server, install_minio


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
        if kubeconfig:
            stack.callback(cluster.uninstall_chart)
        cluster.install_chart()
        yield cluster
        cluster.assert_operator_logged_no_traceback()


@pytest.fixture
def namespace(cluster):
    with Namespace(cluster, f"test-{secrets.token_hex(3)}") as namespace:
        yield namespace


@pytest.fixture
def default_storage_class(namespace, tmp_path_factory):
    """The cluster has no provisioner, so the class has a few volumes that are made here."""
    marked = {"storageclass.kubernetes.io/is-default-class": "true"}
    namespace.apply(
        {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": namespace.name, "annotations": marked},
            "provisioner": "kubernetes.io/no-provisioner",
        }
    )
    for number in range(3):
        # Any user may write to it, as `fsGroup` would see to on a real volume.
        folder = tmp_path_factory.mktemp("volume")
        folder.chmod(0o777)
        volume = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "10Gi"}}
        place = {"hostPath": {"path": str(folder) if namespace.cluster.prefix else "/tmp"}}
        namespace.create(
            "PersistentVolume",
            f"{namespace.name}-{number}",
            labels={"test": namespace.name},
            spec=volume | place | {"storageClassName": namespace.name},
        )
    yield
    namespace.kubectl("delete", "storageclass", namespace.name)


@pytest.fixture
def server(cluster, tmp_path):
    if not cluster.prefix:
        pytest.skip("the S3 server runs on the node of the tests' own cluster")
    install_minio()
    with S3Server(tmp_path / "minio", f"{FIRST.ip}:9000", cluster.prefix) as server:
        yield server
