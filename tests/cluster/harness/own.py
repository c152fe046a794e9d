"""Starts and destroys the test cluster."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import sys

import psutil

from tests.cluster.harness import cgroups, image_store, images
from tests.cluster.harness.cluster import Cluster, image_names
from tests.cluster.harness.layout import (
    CACHE,
    FIRST,
    KUBECONFIG,
    KUBERNETES_VERSION,
    LOGS,
    SEARCH_PATH,
    SECOND,
    STATE,
    TOOLS,
)
from tests.support.machine import IS_ROOT, cannot_run, require_packages
from tests.support.paths import ROOT
from tests.support.waiting import wait_for

_PACKAGES = {
    "buildah": "buildah",
    "catatonit": "catatonit",
    "conntrack": "conntrack",
    "containerd": "containerd",
    "containernetworking-plugins": "/usr/lib/cni/bridge",
    "iproute2": "ip",
    "iptables": "iptables",
    "mmdebstrap": "mmdebstrap",
    "nftables": "nft",
    "runc": "runc",
}
_OTHERWISE = "or name a cluster in GYMFLEET_TEST_KUBECONFIG (see docs/contributing.md)"


def prepare():
    """Fills the cache ahead of a run."""
    with _turn_to_prepare(), _sole_use():
        _build()


@contextlib.contextmanager
def own_cluster():
    with contextlib.ExitStack() as held:
        with _turn_to_prepare():
            held.enter_context(_sole_use())
        _build()
        with running(FIRST) as init:
            await_boot(FIRST, init)
            cluster = Cluster(
                KUBECONFIG, STATE, SEARCH_PATH, prefix=["nsenter", f"--target={init.pid}", "--net"]
            )
            await_ready(cluster, FIRST)
            yield cluster


@contextlib.contextmanager
def running(node):
    """Yields the first process of the node's namespaces. Killing that kills all the others."""
    node.state.mkdir(mode=0o700)
    with (LOGS / f"{node.name}.log").open("w") as log:
        # If the tests are killed, so is the node.
        command = ["setpriv", "--pdeathsig=KILL", sys.executable, "-m", "tests.cluster.harness.node"]
        env = os.environ | {"PATH": SEARCH_PATH, "KUBECONFIG": str(KUBECONFIG), "HOME": str(node.state)}
        outer = subprocess.Popen(
            [*command, "enter", node.name], cwd=ROOT, env=env, stdout=log, stderr=log, start_new_session=True
        )
    try:
        [init] = wait_for(psutil.Process(outer.pid).children, (LOGS / f"{node.name}.log").read_text)
        yield init
    finally:
        outer.kill()
        outer.wait()
        _clear(node)


def await_boot(node, init):
    wait_for(lambda: (node.state / "booted").exists() or not init.is_running(), f"{node.name} to boot", 180)
    assert init.is_running(), (LOGS / f"{node.name}.log").read_text()


def await_ready(cluster, node):
    for condition in ("create", "condition=Ready"):
        cluster.kubectl("wait", f"--for={condition}", f"node/{node.name}", "--timeout=120s")


@contextlib.contextmanager
def _turn_to_prepare():
    """A run waits for `prepare`, which ends soon, but not for another run."""
    _require_machine()
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "preparing").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def _sole_use():
    with (CACHE / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            cannot_run("another run is using the test cluster")
        yield


def _build():
    _install()
    for node in (SECOND, FIRST):
        _clear(node)
    shutil.rmtree(LOGS, ignore_errors=True)
    LOGS.mkdir()
    image_store.fill(images.build_all(image_names()))


def _require_machine():
    if sys.platform != "linux" or not IS_ROOT:
        cannot_run(f"starting a cluster needs root on Linux; {_OTHERWISE}")
    if subprocess.run(
        ["unshare", "--net", "--mount", "--pid", "--fork", "true"], capture_output=True
    ).returncode:
        cannot_run(f"starting a cluster needs the right to make namespaces; {_OTHERWISE}")
    if not ((TOOLS / "complete").exists() or shutil.which("micromamba")):
        cannot_run(f"starting a cluster needs micromamba, to install Kubernetes; {_OTHERWISE}")


def _install():
    require_packages(_PACKAGES)
    if not (TOOLS / "complete").exists():
        shutil.rmtree(TOOLS, ignore_errors=True)
        kubernetes = [f"kubernetes-{part}={KUBERNETES_VERSION}" for part in ("client", "node", "server")]
        create = ["micromamba", "create", "--quiet", "--yes", f"--prefix={TOOLS}", "--channel=conda-forge"]
        subprocess.run([*create, *kubernetes, "kubernetes-helm", "etcd", "coredns"], check=True)
        (TOOLS / "complete").touch()


def _clear(node):
    # A cgroup goes only once it is empty, so this also waits for the processes.
    wait_for(lambda: cgroups.remove(node.cgroup), "the node's processes to end")
    shutil.rmtree(node.state, ignore_errors=True)
