"""Runs kubectl, helm and clients against one cluster, and never against the user's current context."""

import json
import os
import subprocess

import gymfleet
from tests.support.paths import ROOT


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

    def kubectl(self, *args, **options):
        return self.run("kubectl", *args, **options).stdout

    def get(self, *args):
        return json.loads(self.kubectl("get", *args, "--output=json"))

    def upgrade_chart(self, *values):
        release = ("gymfleet", ROOT / "charts/gymfleet", "--namespace=gymfleet-system")
        self.run("helm", "upgrade", *release, "--reuse-values", "--wait", *values)

    def assert_operator_logged_no_traceback(self):
        log = self.kubectl("logs", "--namespace=gymfleet-system", "deployment/gymfleet-operator")
        assert "Traceback" not in log
