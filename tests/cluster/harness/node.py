"""A node's processes. `enter NAME` makes its namespaces, in which `boot NAME` runs until they end."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from tests.cluster.harness import cgroups, image_store
from tests.cluster.harness.layout import (
    FIRST,
    KUBECONFIG,
    KUBERNETES_VERSION,
    LINK_IP,
    LOGS,
    PAUSE_IMAGE,
    POD_NETWORK,
    SECOND,
    SERVICE_NETWORK,
    STATE,
)
from tests.support.waiting import wait_for

_KUBEADM = [
    f"--cert-dir={STATE / 'pki'}",
    f"--apiserver-advertise-address={FIRST.ip}",
    f"--kubernetes-version={KUBERNETES_VERSION}",
]
# The kubelet insists on these and would set them for the whole machine. It is shown files that agree.
_HOST_WIDE_SETTINGS = {
    "kernel/keys/root_maxbytes": 25_000_000,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}


NODE = SECOND if SECOND.name in sys.argv else FIRST


def run(*command, **options):
    subprocess.run(command, check=True, **options)


def works(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


def daemon(program, flags):
    with (LOGS / f"{'' if NODE is FIRST else 'second-'}{program}.log").open("w") as log:
        subprocess.Popen(
            [program, *(f"--{name}={value}" for name, value in flags.items())], stdout=log, stderr=log
        )


def written(name, content):
    path = NODE.state / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def enter():
    cgroups.enter(NODE.cgroup)
    namespaces = [f"--{kind}" for kind in ("cgroup", "ipc", "mount", "net", "pid", "uts")]
    boot_command = [sys.executable, "-m", __spec__.name, "boot", NODE.name]
    os.execvp(
        "unshare", ["unshare", *namespaces, "--mount-proc", "--kill-child", "catatonit", "--", *boot_command]
    )


def isolate_files():
    cgroups.mount_own_view()
    run("mount", "-t", "tmpfs", "tmpfs", "/run")
    for folder in ("/var/lib", "/var/log"):
        private = NODE.state / folder.lstrip("/")
        private.mkdir(parents=True)
        run("mount", "--bind", private, folder)
    # Not through the mount, since a hard link cannot cross one.
    image_store.copy_to(NODE.state / "var/lib/containerd")
    for key, value in _HOST_WIDE_SETTINGS.items():
        if (real := Path("/proc/sys", key)).exists():
            run("mount", "--bind", written(f"sysctl/{real.name}", f"{value}\n"), real)
    run("mount", "--make-rshared", "/")


def isolate_network():
    """Kubernetes and Ray expect a default route. This one ends in a link with nothing behind it."""
    commands = f"""
        link set lo up
        link add uplink type veth peer name nowhere
        link set nowhere up
        link set uplink up
        address add {FIRST.ip}/24 dev uplink
        route add default dev uplink
    """
    run("ip", "-batch", "-", input=commands, text=True)
    # Every outside address that a pod tries goes into this set, for a test to read.
    # A pod of a node that has gone is not outside.
    rules = f"""
        table ip watch {{
            set tried {{ type ipv4_addr; flags dynamic; }}
            chain out {{
                type filter hook forward priority -10;
                oifname uplink ip daddr {POD_NETWORK} drop
                oifname uplink ip daddr != {SERVICE_NETWORK} add @tried {{ ip daddr }} drop
            }}
        }}
    """
    run("nft", "-f", "-", input=rules, text=True)


def join_first_node():
    """The tests bring the link. It is this node's only way out."""
    wait_for(lambda: works("ip", "link", "show", "uplink"), "the link to the first node")
    commands = f"""
        link set lo up
        link set uplink up
        address add {NODE.ip}/24 dev uplink
        route add default via {LINK_IP}
    """
    run("ip", "-batch", "-", input=commands, text=True)
    options = [f"--kubeconfig-dir={NODE.state}", f"--node-name={NODE.name}", *_KUBEADM]
    run("kubeadm", "init", "phase", "kubeconfig", "kubelet", *options)


def start_control_plane():
    pki = STATE / "pki"
    run("kubeadm", "init", "phase", "certs", "all", *_KUBEADM)
    run("kubeadm", "init", "phase", "kubeconfig", "all", f"--kubeconfig-dir={STATE}", *_KUBEADM)
    daemon("etcd", {"data-dir": "/run/etcd"})
    daemon(
        "kube-apiserver",
        {
            "advertise-address": FIRST.ip,
            "authorization-mode": "Node,RBAC",
            "client-ca-file": pki / "ca.crt",
            "enable-admission-plugins": "OwnerReferencesPermissionEnforcement",
            "etcd-servers": "http://127.0.0.1:2379",
            "kubelet-client-certificate": pki / "apiserver-kubelet-client.crt",
            "kubelet-client-key": pki / "apiserver-kubelet-client.key",
            "kubelet-preferred-address-types": "InternalIP",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": pki / "sa.pub",
            "service-account-signing-key-file": pki / "sa.key",
            "service-cluster-ip-range": SERVICE_NETWORK,
            "tls-cert-file": pki / "apiserver.crt",
            "tls-private-key-file": pki / "apiserver.key",
        },
    )
    wait_for(lambda: works("kubectl", "get", "--raw=/readyz"), "the API server", period=0.5)
    grant = ["--clusterrole=system:kubelet-api-admin", "--user=kube-apiserver-kubelet-client"]
    run("kubectl", "create", "clusterrolebinding", "logs-and-exec", *grant)
    alone = {"leader-elect": "false", "secure-port": 0}
    daemon("kube-scheduler", {"kubeconfig": STATE / "scheduler.conf", **alone})
    daemon(
        "kube-controller-manager",
        {
            "kubeconfig": STATE / "controller-manager.conf",
            "flex-volume-plugin-dir": STATE / "volume-plugins",
            "horizontal-pod-autoscaler-sync-period": "1s",
            "root-ca-file": pki / "ca.crt",
            "service-account-private-key-file": pki / "sa.key",
            "use-service-account-credentials": "true",
            **alone,
        },
    )


def start_container_runtime():
    addresses = {"type": "host-local", "subnet": NODE.pods, "routes": [{"dst": "0.0.0.0/0"}]}
    bridge = {"type": "bridge", "bridge": "pods", "isGateway": True, "hairpinMode": True, "ipam": addresses}
    network = written("cni/pods.conflist", {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]})
    settings = f"""
        version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        grpc.address = "{NODE.containerd_socket}"
        [plugins."io.containerd.grpc.v1.cri"]
        cni.bin_dir = "/usr/lib/cni"
        cni.conf_dir = "{network.parent}"
        disable_apparmor = true
        disable_hugetlb_controller = true
        # Root in a sandbox may lack the right to lower an OOM score.
        restrict_oom_score_adj = true
        sandbox_image = "{PAUSE_IMAGE}"
    """
    daemon("containerd", {"config": written("containerd.toml", settings)})
    wait_for(lambda: works("ctr", f"--address={NODE.containerd_socket}", "version"), "containerd")


def start_node():
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": str(STATE / "pki/ca.crt")}},
        "cgroupDriver": "cgroupfs",
        "clusterDNS": [FIRST.ip],
        "clusterDomain": "cluster.local",
        "containerRuntimeEndpoint": f"unix://{NODE.containerd_socket}",
        "evictionHard": {"memory.available": "100Mi"},
        "failSwapOn": False,
        "featureGates": {"KubeletInUserNamespace": True},
        # An image that was collected could not be pulled again.
        "imageGCHighThresholdPercent": 100,
        "oomScoreAdj": 0,
        "resolvConf": "",
        "volumePluginDir": str(STATE / "volume-plugins"),
    }
    daemon(
        "kubelet",
        {
            "config": written("kubelet.json", settings),
            "kubeconfig": NODE.state / "kubelet.conf",
            "node-ip": NODE.ip,
        },
    )
    leave_alone = (
        "conntrack-max-per-core",
        "conntrack-tcp-timeout-established",
        "conntrack-tcp-timeout-close-wait",
        "oom-score-adj",
    )
    daemon(
        "kube-proxy", {"kubeconfig": KUBECONFIG, "cluster-cidr": POD_NETWORK, **dict.fromkeys(leave_alone, 0)}
    )


def start_name_server():
    zones = f"""
        .:53 {{
            bind {FIRST.ip}
            log . "asked {{name}}"
            kubernetes cluster.local {{
                kubeconfig {KUBECONFIG}
            }}
        }}
    """
    daemon("coredns", {"conf": written("Corefile", zones)})


def boot():
    isolate_files()
    socket.sethostname(NODE.name)
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    if NODE is FIRST:
        isolate_network()
        start_control_plane()
        start_name_server()
    else:
        join_first_node()
    start_container_runtime()
    start_node()
    written("booted", "")
    signal.pause()


if __name__ == "__main__":
    {"enter": enter, "boot": boot}[sys.argv[1]]()
