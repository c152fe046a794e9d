"""Jobs whose workers write the dataset themselves: to a bucket, and to a claim that they share."""

import pytest

from gymfleet import episode_seed
from tests.cluster.namespace import condition
from tests.samples.camera_envs import Arm
from tests.support.episodes import assert_dataset_replays
from tests.support.jobs import job_body
from tests.support.lerobot import assert_rows_as_in_a_plain_loop, read_rows
from tests.support.s3 import BUCKET, KEYS
from tests.support.waiting import wait_for

pytestmark = pytest.mark.long


def arm_job(namespace, episodes, seconds, **spec):
    env = {"factory": "camera_envs:Arm", "instruction": {"info": "words"}, "kwargs": {"seconds": seconds}}
    collect = {"episodes": episodes, "policy": "camera_envs:follow"}
    return job_body(env=env, source=namespace.add_samples(), collect=collect, **spec)


def test_a_bucket_loses_nothing_when_a_worker_the_server_and_the_driver_are_killed(
    namespace, server, tmp_path
):
    namespace.create("Secret", "keys", stringData=KEYS)
    url = f"s3://{BUCKET}/arm"
    output = {"url": url, "secretName": "keys", "endpoint": server.endpoint, "format": "lerobot"}
    namespace.apply(arm_job(namespace, 120, 0.2, replicas=2, output=output))
    namespace.apply(
        job_body("typo", collect={"episodes": 1}, replicas=0, output=output | {"url": "s3://resutls/a"})
    )
    assert (
        "bucket does not exist"
        in condition(namespace.wait_until_ended("typo", "Failed"), "Failed")["message"]
    )
    namespace.kubectl("delete", "rj", "typo", "--cascade=foreground")

    def await_more():
        before = namespace.get("rj", "job")["status"]["collect"]["episodes"]
        namespace.wait_for_status("job", lambda status: status["collect"]["episodes"] > before + 3)

    await_more()
    [lost, _], [driver] = namespace.pods("worker"), namespace.pods("driver")
    assert "this worker cannot write" not in namespace.log_of(driver)
    namespace.kill(lost, "worker", "gymfleet.agent")
    await_more()
    server.kill()
    namespace.driver_that_said("this worker cannot write")
    namespace.driver_that_said("has been waiting")
    server.start()
    await_more()
    namespace.kill(driver, "driver", "gymfleet.collect")
    wait_for(lambda: namespace.driver_that_said("resuming after") != driver, "another driver")
    assert namespace.wait_until_ended("job", "Succeeded")["collect"]["dataset"] == url
    rows = read_rows(namespace.fetch("job", tmp_path / "fetched"))
    assert_rows_as_in_a_plain_loop(rows, [episode_seed(0, index) for index in range(120)])


def test_workers_mount_a_claim_that_many_can_and_write_to_it(namespace, tmp_path):
    namespace.add_claim("data", mode="ReadWriteMany")
    namespace.apply(arm_job(namespace, 60, 0.05, output={"claimName": "data"}))
    namespace.wait_for_status("job", lambda status: status["collect"]["episodes"] > 0)
    [worker] = namespace.pods("worker")
    seen = namespace.kubectl(
        "exec",
        worker,
        "--",
        "sh",
        "-c",
        f"cat /output/job-{namespace.get('rj', 'job')['metadata']['uid'][:8]}/.owner",
    )
    assert " open " in seen
    namespace.wait_until_ended("job", "Succeeded")
    assert_dataset_replays(Arm(), namespace.fetch("job", tmp_path), 60)
