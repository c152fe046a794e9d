"""Jobs with `driver`."""

import json
import re
import sysconfig

import pytest

from tests.cluster.namespace import condition
from tests.support.jobs import example, job_body
from tests.support.paths import EXAMPLES, SAMPLES
from tests.support.waiting import wait_for
from tests.support.wheels import REQUIREMENTS, write_wheel

OUTPUT = {"claimName": "data"}


@pytest.mark.long
def test_a_vector_env_steps_on_through_the_forced_deletion_of_a_worker(namespace, tmp_path):
    files = (SAMPLES / "sample_envs.py", SAMPLES / "plain_driver.py", write_wheel(tmp_path))
    namespace.kubectl("create", "configmap", "code", *(f"--from-file={file}" for file in files))
    namespace.add_claim("data")
    arguments = ["--lose-a-worker", "$(RAY_AUTH_TOKEN) $$ `id` é"]
    namespace.apply(
        job_body(
            env={"factory": "sample_envs:Walk", "kwargs": {"step_seconds": 0.01}},
            replicas=2,
            drainSeconds=0,
            source={"configMap": "code"},
            requirements=REQUIREMENTS,
            driver={"command": ["python", "plain_driver.py", *arguments]},
            output=OUTPUT,
        )
    )
    driver = namespace.driver_that_said("stepping")
    deleted, kept = namespace.pods("worker")
    namespace.kubectl("delete", "pod", deleted, "--force", "--grace-period=0")

    status = namespace.wait_until_ended("job", "Succeeded")
    assert condition(status, "Complete")["reason"] == "DriverSucceeded"
    wait_for(lambda: not namespace.pods("worker") and not namespace.pods("head"), "the pods to be released")
    assert namespace.log_of(driver).endswith("done\n")
    found = json.loads((namespace.fetch("job", tmp_path / "out") / "found.json").read_text())
    before, after = found.pop("workers")
    lost = before.index(deleted)
    assert (before[1 - lost], after[1 - lost]) == (kept, kept)
    assert after[lost] not in before
    assert min(found.pop("episodes")) >= 7
    assert found == {
        "arguments": arguments,
        "action": [0.25, 0.25],
        "in_simulators": [False, False],
        "faults": [[lost, "lost"]],
    }


@pytest.mark.long
def test_an_evicted_sb3_example_resumes_from_its_checkpoint(namespace):
    if not namespace.cluster.prefix:
        pytest.skip("it borrows torch from this machine, which only the tests' own cluster can see")
    job = example("train-sb3.yaml")
    # No package index can be reached from the cluster.
    del job["spec"]["requirements"]
    namespace.add_claim("packages", sysconfig.get_path("purelib"))
    container = {
        "name": "driver",
        "env": [{"name": "PYTHONPATH", "value": "/packages"}],
        "volumeMounts": [{"name": "packages", "mountPath": "/packages", "readOnly": True}],
    }
    volume = {"name": "packages", "persistentVolumeClaim": {"claimName": "packages"}}
    job["spec"]["driver"]["podTemplate"] = {"spec": {"containers": [container], "volumes": [volume]}}
    # However fast it learns, the first run is still there to be evicted.
    script = 'test -e "$GYMFLEET_OUTPUT/ppo.zip" && exec "$@"; "$@"; sleep 3600'
    job["spec"]["driver"]["command"][:0] = ["sh", "-c", script, "sh"]
    job["spec"]["output"] = OUTPUT
    namespace.add_claim("data")
    namespace.kubectl("create", "configmap", "train-sb3", f"--from-file={EXAMPLES}/train_sb3.py")
    namespace.apply(job)

    first = namespace.driver_that_said("steps 1024,")
    assert not namespace.evict(first)
    namespace.wait_until_ended("train-sb3", "Succeeded")

    log = namespace.log_of(namespace.driver_that_said("resuming after"))
    resumed = int(re.search(r"resuming after (\d+) steps", log)[1])
    rounds = re.findall(r"steps (\d+), faults 0, mean return (\S+)", log)
    assert int(rounds[0][0]) == resumed + 1024 > 1024
    assert float(rounds[-1][1]) >= 150


@pytest.mark.long
def test_a_command_that_fails_and_requirements_that_cannot_be_installed_say_why(namespace, tmp_path):
    namespace.add_claim("data")
    script = "raise KeyError('no such layer')"
    namespace.apply(
        job_body("raises", replicas=0, driver={"command": ["python", "-c", script]}, summaryOnly=True)
    )
    wanted = {"requirements": ["--no-index", "absent"]}
    namespace.apply(job_body("trains", replicas=0, driver={"command": ["python"]}, output=OUTPUT, **wanted))
    namespace.apply(job_body("stands", **wanted))

    refusal = "could not be installed: Could not find a version that satisfies the requirement absent"
    assert refusal in condition(namespace.wait_until_ended("trains", "Failed"), "Failed")["message"]
    namespace.wait_for_status("stands", lambda status: refusal in condition(status, "Ready")["message"])
    namespace.kubectl("delete", "rj/stands")
    failed = condition(namespace.wait_until_ended("raises", "Failed"), "Failed")
    assert (failed["reason"], failed["message"]) == (
        "DriverFailed",
        "the driver exited with status 1: KeyError: 'no such layer'",
    )
    assert not list(namespace.fetch("trains", tmp_path).iterdir())


@pytest.mark.long
def test_a_lost_head_starts_the_driver_again_and_the_loss_of_its_own_node_fails_it(namespace):
    script = "import ray, signal; ray.init(); print('connected'); signal.pause()"
    namespace.apply(job_body(replicas=0, driver={"command": ["python", "-c", script]}, summaryOnly=True))
    first = namespace.driver_that_said("connected")
    namespace.kubectl("delete", "pod", *namespace.pods("head"))
    [second] = wait_for(lambda: namespace.pods("driver").keys() - {first}, namespace.evidence, 300, 0.5)
    assert namespace.log_of(first).endswith("the Ray head has gone, so the driver starts again\n")
    wait_for(lambda: "connected" in namespace.log_of(second), namespace.evidence, 300, 0.5)
    namespace.kill(second, "driver", "gymfleet.raycompat.start")
    failed = condition(namespace.wait_until_ended("job", "Failed"), "Failed")
    assert "the driver's own Ray node was killed by signal 9" in failed["message"]
