"""What keeps a job from being ready shows in its Ready condition, and clears when it is fixed."""

from tests.cluster.harness.cluster import image_names
from tests.cluster.namespace import condition
from tests.support.jobs import job_body
from tests.support.waiting import wait_for


def test_one_obstacle_after_another(namespace):
    missing = "localhost/gymfleet-no-such-image:1"
    namespace.apply(
        job_body(env={"id": "CartPol-v1"}, image=missing, resources={"requests": {"cpu": 10_000}})
    )
    assert missing in namespace.wait_for_reason("job", "ImagePullFailed")

    namespace.patch("job", image=None)
    assert "Insufficient cpu" in namespace.wait_for_reason("job", "Unschedulable")

    namespace.patch("job", resources=None, podTemplate={"spec": {"toleration": []}})
    assert 'unknown field "spec.toleration"' in namespace.wait_for_reason("job", "Refused")

    mount = {"name": "worker", "volumeMounts": [{"name": "v", "mountPath": "/v"}]}
    volume = {
        "toleration": None,
        "volumes": [{"name": "v", "configMap": {"name": "absent"}}],
        "containers": [mount],
    }
    namespace.patch("job", podTemplate={"spec": volume})
    assert 'configmap "absent" not found' in namespace.wait_for_reason("job", "PodStuck")

    namespace.patch("job", podTemplate=None)
    message = condition(namespace.wait_until_ended("job", "Failed"), "Failed")["message"]
    assert message.startswith("spec.env.id: no env is registered as CartPol-v1; did you mean CartPole-v1?")
    assert ("Warning", "EnvFailed", message) in namespace.events()

    namespace.patch("job", env={"id": "CartPole-v1", "kwargs": {"text": "x" * 50_000}})
    assert "the limit is 49,152" in namespace.wait_for_reason("job", "InvalidSpec")

    namespace.patch("job", env={"kwargs": None})
    assert namespace.wait_until_ready("job", 1)["image"] == image_names()["worker"]


def test_a_quota_that_refuses_pods_and_then_the_driver(namespace):
    namespace.create("ResourceQuota", "few", spec={"hard": {"pods": "0"}})
    namespace.kubectl("wait", "resourcequota/few", "--for=jsonpath={.status.hard.pods}=0")
    namespace.apply(
        job_body(
            replicas=0, collect={"episodes": 1, "resources": {"limits": {"memory": "64Gi"}}}, summaryOnly=True
        )
    )
    assert "the head was refused: exceeded quota: few" in namespace.wait_for_reason("job", "QuotaExceeded")

    namespace.create("ResourceQuota", "few", spec={"hard": {"limits.memory": "8Gi"}})
    message = namespace.wait_for_reason("job", "QuotaExceeded", containing="the driver was refused")
    assert "limits.memory=64Gi" in message


def test_a_quota_that_runs_out_amid_many_workers_loses_and_doubles_none(namespace):
    namespace.create("ResourceQuota", "few", spec={"hard": {"pods": "8"}})
    namespace.kubectl("wait", "resourcequota/few", "--for=jsonpath={.status.hard.pods}=8")
    unscheduled = {"podTemplate": {"spec": {"schedulerName": "nobody"}}}
    namespace.apply(job_body(replicas=40, ray={"head": unscheduled}, **unscheduled))
    assert "exceeded quota: few" in namespace.wait_for_reason("job", "QuotaExceeded")
    wait_for(lambda: len(namespace.pods("worker")) == 7, "the workers that the quota allows")

    namespace.kubectl("delete", "resourcequota/few")
    namespace.wait_for_status("job", lambda status: status.get("replicas") == 40)
    assert len(namespace.pods("worker")) == 40
    assert not [text for *_, text in namespace.events() if text.startswith("Deleted")]


def test_a_service_of_the_same_name_is_left_alone(namespace):
    namespace.create("Service", "job-head", spec={"ports": [{"port": 80}]})
    namespace.apply(job_body(replicas=0))
    assert "the Service job-head belongs to something else" in namespace.wait_for_reason("job", "NameTaken")
    assert [port["port"] for port in namespace.get("service/job-head")["spec"]["ports"]] == [80]


def test_a_deleted_token_is_made_again_and_users_text_stays_text(namespace):
    text = "$(RAY_AUTH_TOKEN) $$ `id` é"
    env = {"factory": "sample_envs:complains", "kwargs": {"text": text}}
    namespace.apply(job_body(env=env, replicas=0, source=namespace.add_samples()))
    heads = wait_for(lambda: namespace.pods("head"), "the head")
    namespace.kubectl("delete", "secret", "job-ray-token")
    namespace.kubectl("scale", "rj/job", "--replicas=1")
    assert f"ValueError: {text}" in namespace.wait_for_reason("job", "EnvFailed")
    assert any(
        f"{next(iter(heads))}" in text and "Secret was deleted" in text for *_, text in namespace.events()
    )
