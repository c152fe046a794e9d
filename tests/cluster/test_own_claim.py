"""Jobs on a cluster that at first gives them no claim for their results."""

import pytest
import yaml

from tests.cluster.namespace import condition
from tests.support.episodes import open_dataset
from tests.support.jobs import job_body
from tests.support.paths import GYMFLEET
from tests.support.waiting import wait_for

GATED = {"podTemplate": {"spec": {"schedulingGates": [{"name": "example.com/test"}]}}}
TRAINER = "import os, pathlib; pathlib.Path(os.environ['GYMFLEET_OUTPUT'], 'model.txt').write_text('trained')"


@pytest.fixture(autouse=True)
def no_default_class(namespace):
    if "(default)" in namespace.kubectl("get", "storageclass"):
        pytest.skip("this cluster has a default StorageClass")


def write_manifest(folder, **spec):
    folder.mkdir()
    (folder / "job.yaml").write_text(yaml.safe_dump(job_body(**spec)))
    return folder / "job.yaml"


def test_a_job_says_what_it_lacks_and_gets_its_pods_once_it_can_have_its_claim(namespace, tmp_path, request):
    spec = {"collect": {"episodes": 1, **GATED}, "ray": {"head": GATED}, **GATED}
    namespace.apply(job_body("brief", **spec))
    message = namespace.wait_for_reason("brief", "NoStorageClass")
    assert f"Degraded: {message}" in namespace.gymfleet("status", "brief").stdout
    assert ("Warning", "NoStorageClass", message) in namespace.events()
    manifest = write_manifest(tmp_path / "project", **spec)
    assert message in namespace.gymfleet("submit", manifest, "--detach").stderr
    assert namespace.get("pods,jobs,persistentvolumeclaims")["items"] == []

    namespace.patch("brief", summaryOnly=True)
    namespace.wait_for_reason("brief", "Queued")

    namespace.create("ResourceQuota", "none", spec={"hard": {"persistentvolumeclaims": "0"}})
    namespace.wait_for_reason("job", "ClaimRefused", containing="exceeded quota: none")
    request.getfixturevalue("default_storage_class")
    namespace.kubectl("delete", "resourcequota/none")
    status = namespace.wait_for_status("job", lambda it: condition(it, "Ready")["reason"] == "Queued")
    [claim] = namespace.get("persistentvolumeclaims")["items"]
    assert claim["metadata"]["name"] == status["outputClaim"]


@pytest.mark.long
def test_a_collect_and_an_applied_driver_wait_and_then_keep_their_files(namespace, tmp_path, request):
    namespace.apply(job_body("trains", replicas=0, driver={"command": ["python", "-c", TRAINER]}))
    manifest, home = write_manifest(tmp_path / "project", collect={"episodes": 5}), tmp_path / "home"
    submit = (GYMFLEET, "submit", manifest, "-n", namespace.name, "--output", home)
    with namespace.cluster.started(*submit) as (command, said):
        wait_for(lambda: "NoStorageClass: the job waits" in said(), said)
        namespace.wait_for_reason("trains", "NoStorageClass")
        request.getfixturevalue("default_storage_class")
        assert command.wait(400) == 0, said()
    assert len(open_dataset(home)) == 5
    namespace.wait_until_ended("trains", "Succeeded")
    assert (namespace.fetch("trains", tmp_path / "model") / "model.txt").read_text() == "trained"
