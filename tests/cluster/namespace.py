"""A namespace for one test. It enforces the restricted Pod Security level on every pod of the tier."""

import contextlib
import json
import sys

from prometheus_client.parser import text_string_to_metric_families

from gymfleet.spec.names import ROLE_LABEL
from tests.cluster.harness.cluster import image_names
from tests.support.jobs import source_config_map
from tests.support.paths import GYMFLEET
from tests.support.waiting import wait_for

RESTRICTED_POD = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
RESTRICTED_CONTAINER = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
USER = 1000770000
# As OpenShift assigns them: an id with no name, in the root group.
IDS = {"runAsUser": USER, "runAsGroup": None, "fsGroup": None}

_POLLED = {
    "pods": "/api/v1/namespaces/{}/pods",
    "rj": "/apis/gymfleet.dev/v1alpha1/namespaces/{}/rolloutjobs",
    "pdb": "/apis/policy/v1/namespaces/{}/poddisruptionbudgets",
}
_KILL = """
import os, sys, psutil
for process in psutil.process_iter(["cmdline"]):
    if process.pid not in (1, os.getpid()) and sys.argv[1] in " ".join(process.info["cmdline"] or ()):
        process.kill()
"""


class Namespace:
    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name

    def __enter__(self):
        api, path = self.cluster.api, f"/api/v1/namespaces/{self.name}"
        wait_for(lambda: api.read(path)[0] == 404, "an earlier run's namespace to go")
        self.create("Namespace", self.name, labels={"pod-security.kubernetes.io/enforce": "restricted"})
        wait_for(lambda: api.read(f"{path}/serviceaccounts/default")[0] == 200, "the service account")
        return self

    def __exit__(self, *_):
        api = self.cluster.api
        api.delete(f"/api/v1/namespaces/{self.name}")
        # The next test needs the room. Kubernetes would wait 5 s before it began, and let workers drain.
        api.delete(_POLLED["pods"].format(self.name) + "?gracePeriodSeconds=1")
        api.delete(_POLLED["rj"].format(self.name))
        wait_for(lambda: not self.get("pods")["items"], "the namespace's pods to go", period=0.2)
        api.delete(f"/api/v1/persistentvolumes?labelSelector=test={self.name}")

    def kubectl(self, *args, **options):
        return self.cluster.kubectl(f"--namespace={self.name}", *args, **options)

    def get(self, *args):
        """As `kubectl get` would."""
        kind, *name = args
        if kind not in _POLLED or any(word.startswith("-") for word in name):
            return self.cluster.get(*args, f"--namespace={self.name}")
        return json.loads(self.cluster.read("/".join([_POLLED[kind].format(self.name), *name])))

    def apply(self, body):
        self.kubectl("apply", "--filename=-", input=json.dumps(body))

    def create(self, kind, name, labels=None, **fields):
        self.apply({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": labels}, **fields})

    def patch(self, job, **spec):
        self.kubectl("patch", "rj", job, "--type=merge", f"--patch={json.dumps({'spec': spec})}")

    def pods(self, role):
        pods = [
            p for p in self.get("pods")["items"] if p["metadata"].get("labels", {}).get(ROLE_LABEL) == role
        ]
        return {pod["metadata"]["name"]: pod for pod in pods if "deletionTimestamp" not in pod["metadata"]}

    def owned(self):
        """Everything that any job made here."""
        kinds = "pods,services,secrets,jobs,endpointslices,configmaps,persistentvolumeclaims,pdb,netpol"
        return set(self.kubectl("get", kinds, "--output=name").split()) - {"configmap/kube-root-ca.crt"}

    def events(self):
        events = self.get("events", "--field-selector=involvedObject.kind=RolloutJob")["items"]
        return [(event["type"], event["reason"], event["message"]) for event in events]

    def wait_for_status(self, job, holds, timeout=300):
        """Returns the first status that describes the current spec and of which `holds` is true."""

        def current():
            body = self.get("rj", job)
            status = body.get("status", {})
            return (
                status.get("observedGeneration") == body["metadata"]["generation"]
                and holds(status)
                and status
            )

        return wait_for(current, lambda: f"another status than this:\n{self.evidence()}", timeout, period=0.3)

    def wait_for_reason(self, job, reason, containing=""):
        """Returns the Ready condition's message."""

        def message(status):
            ready = condition(status, "Ready")
            return ready["reason"] == reason and containing in ready["message"] and ready["message"]

        return message(self.wait_for_status(job, message))

    def wait_until_ready(self, job, workers):
        return self.wait_for_status(
            job, lambda s: condition(s, "Ready")["status"] == "True" and s["ready"] == f"{workers}/{workers}"
        )

    def wait_until_ended(self, job, phase):
        status = self.wait_for_status(job, lambda status: status["phase"] in ("Succeeded", "Failed"))
        assert status["phase"] == phase, self.evidence()
        return status

    def evict(self, pod):
        """Returns what the API server said against it, if anything."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"--raw=/api/v1/namespaces/{self.name}/pods/{pod}/eviction"
        return self.cluster.run(
            "kubectl", "create", path, "--filename=-", input=json.dumps(eviction), check=False
        ).stderr

    def scrape(self, pod, port):
        """Its metrics, by name and label values."""
        text = self.cluster.read(f"/api/v1/namespaces/{self.name}/pods/{pod}:{port}/proxy/metrics")
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        return {" ".join([sample.name, *sample.labels.values()]): sample.value for sample in samples}

    def log_of(self, pod):
        status, text = self.cluster.api.read(f"/api/v1/namespaces/{self.name}/pods/{pod}/log")
        return text if status == 200 else ""

    def driver_that_said(self, words):
        def running():
            return next((pod for pod in self.pods("driver") if words in self.log_of(pod)), None)

        return wait_for(running, lambda: f"a driver to say {words}:\n{self.evidence()}", 300, period=0.5)

    def evidence(self):
        logs = (
            "logs",
            "--selector=gymfleet.dev/job",
            "--all-containers",
            "--prefix",
            "--tail=15",
            "--ignore-errors",
        )
        return "".join(
            self.kubectl(*args, check=False) for args in (("get", "pods"), ("describe", "rj"), logs)
        )

    def add_claim(self, name, folder="/tmp", mode="ReadWriteOnce"):
        """Backed by a folder of the node, so the cluster needs no provisioner. Any user may write to /tmp."""
        common = {"accessModes": [mode], "storageClassName": ""}
        size = {"storage": "1Gi"}
        volume, spec = f"{self.name}-{name}", common | {"capacity": size, "hostPath": {"path": folder}}
        self.create("PersistentVolume", volume, labels={"test": self.name}, spec=spec)
        self.create(
            "PersistentVolumeClaim",
            name,
            spec=common | {"volumeName": volume, "resources": {"requests": size}},
        )

    def add_samples(self):
        """Returns a `source` with the sample envs and policies."""
        self.apply(source_config_map())
        return {"configMap": "samples"}

    def gymfleet(self, *args, **options):
        return self.cluster.run(GYMFLEET, *args, f"--namespace={self.name}", **options)

    def kill(self, pod, container, containing):
        """SIGKILL for that container's processes whose command holds that text."""
        self.kubectl(
            "exec", pod, f"--container={container}", "--", "python", "-c", _KILL, containing, check=False
        )

    def start_pod(self, name, container=None, **spec):
        """An idle pod of the worker image, to run things in."""
        main = {
            "name": name,
            "image": image_names()["worker"],
            "args": ["sleep", "3600"],
            "securityContext": RESTRICTED_CONTAINER,
        }
        self.create(
            "Pod",
            name,
            spec={"securityContext": RESTRICTED_POD, "containers": [main | (container or {})], **spec},
        )
        self.kubectl("wait", "--for=condition=Ready", f"pod/{name}", "--timeout=180s")

    @contextlib.contextmanager
    def lasting_client(self, *arguments):
        """Yields a function that waits until a condition holds for what the client has done."""
        with self.cluster.started(
            sys.executable, "-m", "tests.cluster.lasting_client", self.name, *arguments
        ) as (client, said):

            def latest(holds):
                assert client.poll() is None, said()[-5000:]
                lines = [line for line in said().split("\n")[:-1] if line.startswith('{"episodes"')]
                return lines and holds(seen := json.loads(lines[-1])) and seen

            yield lambda holds: wait_for(
                lambda: latest(holds), lambda: said()[-3000:] + self.evidence(), 300, 0.5
            )

    def fetch(self, job, destination):
        self.gymfleet("fetch", job, destination)
        return destination


def condition(status, kind):
    return next(c for c in status["conditions"] if c["type"] == kind)
