"""A second node, with its own kubelet, container runtime and network, which a test may kill or cut off."""

import contextlib

from tests.cluster.harness import own
from tests.cluster.harness.layout import FIRST, LINK, LINK_IP, SECOND


class SecondNode:
    def __init__(self, cluster, init):
        self._cluster, self._init = cluster, init

    def kill(self):
        """As a power cut would: nothing tells its peers that their connections have ended."""
        self._cluster.run("ip", "link", "delete", LINK)
        self._init.kill()

    @contextlib.contextmanager
    def cut_off(self):
        """Its pods go on running."""
        with self._cluster.dropping("prerouting", f"iifname {LINK}"):
            yield


@contextlib.contextmanager
def second_node(cluster):
    with own.running(SECOND) as init:
        try:
            link = f"""
                link add {LINK} type veth peer name uplink netns {init.pid}
                link set {LINK} up
                address add {LINK_IP}/24 dev {LINK}
                route add {SECOND.pods} via {SECOND.ip}
            """
            cluster.run("ip", "-batch", "-", input=link)
            own.await_boot(SECOND, init)
            own.await_ready(cluster, SECOND)
            yield SecondNode(cluster, init)
        finally:
            cluster.run("ip", "link", "delete", LINK, check=False)
            there = f"--field-selector=spec.nodeName={SECOND.name}"
            cluster.kubectl("delete", "node", SECOND.name, "--ignore-not-found")
            cluster.kubectl("delete", "pods", "--all-namespaces", there, "--force", "--wait=false")
            cluster.kubectl("uncordon", FIRST.name)


def on(node):
    """Pod settings that put a pod there whenever it can go there."""
    name = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node.name]}
    wish = {"weight": 50, "preference": {"matchExpressions": [name]}}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}}
    return {"podTemplate": {"spec": {"affinity": affinity}}}


_APART = {
    "topologyKey": "kubernetes.io/hostname",
    "labelSelector": {"matchLabels": {"gymfleet.dev/role": "worker"}},
}
_WISH = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": _APART}]}
# Settings of workers that keep to different nodes if they can.
SPREAD = {"podTemplate": {"spec": {"affinity": {"podAntiAffinity": _WISH}}}}
