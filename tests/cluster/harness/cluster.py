"""Runs kubectl, helm and clients against one cluster, and never against the user's current context."""

import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

import gymfleet
from tests.cluster.harness.layout import FIRST
from tests.cluster.harness.proxy import Proxy
from tests.support.paths import ROOT

CHART = ROOT / "charts/gymfleet"
_SYSTEM = "--namespace=gymfleet-system"
needs_own_cluster = pytest.mark.skipif(
    "GYMFLEET_TEST_KUBECONFIG" in os.environ, reason="it reaches into the node of the tests' own cluster"
)


def image_names():
    registry = os.environ.get("GYMFLEET_TEST_REGISTRY", "localhost")
    return {
        target: f"{registry}/gymfleet-{target}:{gymfleet.__version__}" for target in ("operator", "worker")
    }


class Cluster:
    def __init__(self, kubeconfig, scratch, search_path=None, prefix=()):
        """`prefix` leads a command into the network of a cluster that the tests started."""
        self.prefix = list(prefix)
        # Helm's own variables would override the kubeconfig.
        self.env = {
            name: value for name, value in os.environ.items() if not name.startswith(("HELM_", "RAY_"))
        }
        self.env |= {"KUBECONFIG": str(kubeconfig), "KUBECACHEDIR": f"{scratch}/kubectl-cache"}
        self.env["PATH"] = search_path or os.environ["PATH"]
        self._scratch = scratch

    @contextlib.contextmanager
    def connected(self):
        with contextlib.closing(Proxy(self.prefix, self.env, self._scratch)) as self.api:
            yield

    def read(self, path):
        status, text = self.api.read(path)
        assert status == 200, f"{path}: {text}"
        return text

    def run(self, *command, input=None, check=True, timeout=420, text=True):
        result = subprocess.run(
            [*self.prefix, *map(str, command)],
            env=self.env,
            input=input,
            capture_output=True,
            text=text,
            timeout=timeout,
        )
        assert not check or result.returncode == 0, f"{command}\n{result.stdout}\n{result.stderr}"
        return result

    @contextlib.contextmanager
    def started(self, *command):
        """Yields a process that runs beside the test, and a function that gives all its output so far."""
        with tempfile.NamedTemporaryFile() as log:
            process = subprocess.Popen(
                [*self.prefix, *map(str, command)], env=self.env, stdout=log, stderr=log
            )
            try:
                yield process, Path(log.name).read_text
            finally:
                process.kill()
                process.wait()

    def kubectl(self, *args, **options):
        return self.run("kubectl", *args, **options).stdout

    def get(self, *args):
        return json.loads(self.kubectl("get", *args, "--output=json"))

    def install_chart(self):
        values = ["--set=crds.keep=false"]
        if "GYMFLEET_TEST_REGISTRY" in os.environ:
            values += [
                f"--set={role}.image.repository={name.rpartition(':')[0]}"
                for role, name in image_names().items()
            ]
        self.run("helm", "install", "gymfleet", CHART, _SYSTEM, *values)
        self.kubectl("rollout", "status", "deployment/gymfleet-operator", _SYSTEM, "--timeout=180s")

    def upgrade_chart(self, *values, chart=CHART):
        # With --reuse-values, null would not take a value back.
        self.run(
            "helm", "upgrade", "gymfleet", chart, _SYSTEM, "--reset-then-reuse-values", "--wait", *values
        )

    def uninstall_chart(self):
        self.run("helm", "uninstall", "gymfleet", _SYSTEM, "--wait", "--ignore-not-found")

    def ctr(self, *args, node=FIRST):
        """Only in the tests' own cluster, like the next two."""
        self.run("ctr", f"--address={node.containerd_socket}", "--namespace=k8s.io", *args)

    def kill_container(self, pod):
        container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
        self.ctr("tasks", "kill", "--signal=KILL", container)

    @contextlib.contextmanager
    def dropping(self, hook, *matches):
        rules = "".join(f"{match} drop; " for match in matches)
        self.run("nft", f"table ip cut {{ chain cut {{ type filter hook {hook} priority 0; {rules} }}; }}")
        try:
            yield
        finally:
            self.run("nft", "delete table ip cut")

    def assert_operator_logged_no_traceback(self):
        log = self.kubectl("logs", _SYSTEM, "deployment/gymfleet-operator")
        assert "Traceback" not in log
