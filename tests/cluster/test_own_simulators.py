"""Code and packages that are in no image, Unity stand-ins, and simulators that call in."""

import base64
import json

import pytest

from gymfleet.spec.config_map import hash_of
from tests.cluster.harness import image_store, images
from tests.cluster.harness.cluster import needs_own_cluster
from tests.cluster.harness.layout import FIRST
from tests.cluster.namespace import condition
from tests.samples.callers import SPACES
from tests.support.episodes import open_dataset
from tests.support.jobs import example, job_body
from tests.support.unity import PLAYERS, assert_hybrid_dataset
from tests.support.waiting import wait_for
from tests.support.wheels import NAME, REQUIREMENTS, write_wheel

CODE = """
import gymnasium, tiny
def make():
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: tiny.ACTION * {})
"""
ENV = {"factory": "mine:make", "requirements": REQUIREMENTS}


def put_code(namespace, folder, text):
    """Returns its hash."""
    wheel = (folder / NAME if (folder / NAME).exists() else write_wheel(folder)).read_bytes()
    namespace.create(
        "ConfigMap", "code", data={"mine.py": text}, binaryData={NAME: base64.b64encode(wheel).decode()}
    )
    return hash_of([("mine.py", text.encode()), (NAME, wheel)])


@pytest.mark.long
def test_requirements_are_installed_before_ready_and_changed_source_rolls_the_pods(namespace, tmp_path):
    first = put_code(namespace, tmp_path, CODE.format(1))
    namespace.apply(
        job_body(env=ENV | {"requirements": ["--no-index", "absent==3"]}, source={"configMap": "code"})
    )
    message = namespace.wait_for_reason("job", "RequirementsFailed")
    assert message.startswith("spec.env.requirements: could not be installed: Could not find a version")
    assert "absent==3" in message

    namespace.patch("job", env=ENV)
    assert namespace.wait_until_ready("job", 1)["sourceHash"] == first
    [before] = namespace.pods("worker")
    probe = ["exec", before, "--", "python", "-c", "import importlib.util as u; print(u.find_spec('tiny'))"]
    assert namespace.kubectl(*probe).strip() == "None"

    second = put_code(namespace, tmp_path, CODE.format(2))
    namespace.wait_for_status("job", lambda status: status["sourceHash"] == second)
    wait_for(lambda: before not in namespace.pods("worker"), "the first worker to go", 200, period=0.5)
    namespace.wait_until_ready("job", 1)


@pytest.mark.long
def test_mended_source_revives_a_fleet_and_its_hash_goes_into_a_dataset(namespace, tmp_path):
    put_code(namespace, tmp_path, "def other(): pass")
    namespace.apply(job_body(env=ENV, source={"configMap": "code"}))
    assert (
        "mine has no attribute make"
        in condition(namespace.wait_until_ended("job", "Failed"), "Failed")["message"]
    )
    mended = put_code(namespace, tmp_path, CODE.format(2))
    namespace.wait_until_ready("job", 1)
    namespace.kubectl("delete", "rj/job")

    namespace.add_claim("data")
    work = {"collect": {"episodes": 3}, "output": {"claimName": "data"}}
    namespace.apply(job_body("data", env=ENV, source={"configMap": "code"}, **work))
    namespace.wait_until_ended("data", "Succeeded")
    dataset = open_dataset(namespace.fetch("data", tmp_path / "out"))
    assert (set(dataset[0].rewards), dataset.storage.metadata["gymfleet"]["source_hash"]) == ({0.5}, mended)


@pytest.mark.long
def test_changed_code_on_a_claim_rolls_the_pods_once_and_other_files_do_not(namespace):
    namespace.add_claim("code")
    mount = {"volumeMounts": [{"name": "code", "mountPath": "/code"}]}
    namespace.start_pod(
        "editor", mount, volumes=[{"name": "code", "persistentVolumeClaim": {"claimName": "code"}}]
    )

    def write(name, text):
        script = f"mkdir -p /code/{namespace.name} && cat > /code/{namespace.name}/{name}"
        namespace.kubectl("exec", "--stdin", "editor", "--", "sh", "-c", script, input=text)

    write("mine.py", "VERSION = 1")
    namespace.apply(job_body(source={"claimName": "code", "path": namespace.name}))
    namespace.wait_until_ready("job", 1)
    [before] = namespace.pods("worker")
    write("log.txt", "no code")
    write("mine.py", "VERSION = 2")
    status = namespace.wait_for_status("job", lambda status: "sourceHash" in status)
    assert status["sourceHash"] == hash_of([("mine.py", b"VERSION = 2")])
    wait_for(lambda: before not in namespace.pods("worker"), "the first worker to go", 200, period=0.5)
    namespace.wait_until_ready("job", 1)
    assert (
        sum(text.count("job-worker-") for _, reason, text in namespace.events() if reason == "Created") == 2
    )


def test_clients_call_in_through_the_service_to_two_pods(namespace):
    env, driver = {"type": "external", "external": SPACES}, {"command": ["python", "external_driver.py"]}
    namespace.apply(
        job_body(env=env, replicas=2, driver=driver, source=namespace.add_samples(), summaryOnly=True)
    )
    status = namespace.wait_until_ended("job", "Succeeded")
    url = f"http://job-external.{namespace.name}.svc:8480"
    assert status["external"] == {"url": url, "tokenSecret": "job-external-token"}
    [said] = map(namespace.log_of, namespace.pods("driver"))
    assert f"200 whole episodes at {url} from job-worker-" in said


@pytest.mark.long
def test_a_draining_gateway_finishes_its_episodes_and_a_lost_one_is_told(namespace):
    env, driver = (
        {"type": "external", "external": SPACES},
        {"command": ["python", "-u", "draining_driver.py"]},
    )
    namespace.apply(
        job_body(env=env, replicas=2, driver=driver, source=namespace.add_samples(), summaryOnly=True)
    )
    pod = namespace.driver_that_said("open at")
    drained, lost = json.loads(namespace.log_of(pod).partition("open at ")[2].partition("\n")[0])
    namespace.kubectl("delete", "pod", drained, "--wait=false")
    wait_for(lambda: "draining" in namespace.log_of(drained), "the drain")
    namespace.kill(lost, "worker", "gymfleet.agent")
    namespace.wait_until_ended("job", "Succeeded")
    assert f"{lost}, which had this episode, is gone" in namespace.log_of(pod)


@pytest.mark.long
@pytest.mark.timeout(1200)
@needs_own_cluster
def test_eight_unity_stand_ins_play_at_once(namespace, tmp_path):
    image = images.build_unity()
    image_store.load(image, FIRST.containerd_socket)
    namespace.create("ConfigMap", "walkers", data={player.name: player.read_text() for player in PLAYERS})
    namespace.add_claim("data")
    job = example("unity/walkers.yaml")
    job["spec"] |= {"image": image, "replicas": 2, "simulatorsPerReplica": 4, "output": {"claimName": "data"}}
    job["spec"] |= {"collect": {"episodes": 3000}, "resources": {"requests": {"cpu": "100m"}}}
    namespace.apply(job)

    def playing():
        status = json.loads(namespace.gymfleet("status", "walkers", "--json").stdout)
        return sum(
            each["state"] == "leased" and each["steps_per_second"] > 0 for each in status["simulators"]
        )

    wait_for(lambda: playing() == 8, lambda: f"eight players:\n{namespace.evidence()}", 400, period=1)
    assert namespace.wait_until_ended("walkers", "Succeeded")["collect"]["faults"] == {}
    assert_hybrid_dataset(open_dataset(namespace.fetch("walkers", tmp_path)), reward=0.5)
