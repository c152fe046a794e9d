"""Frames from the real image, and a GPU that is only advertised."""

import json

import pytest

from tests.cluster.namespace import condition
from tests.support.episodes import open_dataset
from tests.support.frames import colours, decoded, keep_for_a_look
from tests.support.jobs import example
from tests.support.waiting import wait_for

OUTPUT = {"claimName": "data"}


def collected(namespace, job, folder):
    name = job["metadata"]["name"]
    job["spec"]["output"] = OUTPUT
    namespace.add_claim("data")
    namespace.apply(job)
    status = namespace.wait_until_ended(name, "Succeeded")
    assert "llvmpipe" in status["renderer"]
    frames = open_dataset(namespace.fetch(name, folder))[0].observations
    frames = frames["pixels"] if isinstance(frames, dict) else frames
    keep_for_a_look(f"cluster-{name}", frames[:6])
    assert frames.shape[1:] == (84, 84, 3)
    assert colours(frames[0]) > 50
    assert (frames[0] != frames[-1]).any()
    return status


def test_a_window_is_drawn_through_the_sidecars_display(namespace, tmp_path):
    job = example("panda-reach-xvfb.yaml")
    job["spec"]["collect"] = {"episodes": 1}
    job["spec"]["env"]["maxEpisodeSteps"] = 8
    collected(namespace, job, tmp_path)


@pytest.mark.long
def test_mujoco_draws_with_no_display_and_tasks_videos_and_the_report_come_back(namespace, tmp_path):
    job = example("cheetah-pixels.yaml")
    job["spec"] |= {"collect": {"episodes": 3, "videos": 1}, "simulatorsPerReplica": 1}
    tasks = [{"name": "<fast>"}, {"name": "$(HOME)", "kwargs": {"ctrl_cost_weight": 100}}]
    job["spec"]["env"] |= {"maxEpisodeSteps": 8, "tasks": tasks}
    by_task = collected(namespace, job, tmp_path)["collect"]["tasks"]
    assert {name: task["episodes"] for name, task in by_task.items()} == {"<fast>": 2, "$(HOME)": 1}
    assert by_task["$(HOME)"]["meanReturn"] < -100 < by_task["<fast>"]["meanReturn"]
    assert len(decoded((tmp_path / "videos/episode-0000.mp4").read_bytes())[0]) == 9
    assert "<td>&lt;fast&gt;</td>" in (tmp_path / "report.html").read_text()


@pytest.mark.long
def test_every_engine_of_the_default_image_draws(namespace):
    namespace.start_pod("engines", {"env": [{"name": "HOME", "value": "/tmp"}]})
    command = [
        "exec",
        "engines",
        "--",
        "python",
        "-m",
        "gymfleet.simulator.rendering",
        "--mode=egl",
        "--size=32",
    ]
    for kind, name in (
        ("pybullet", "panda_gym:PandaReach-v3"),
        ("atari", "ALE/Pong-v5"),
        ("gymnasium", "Acrobot-v1"),
    ):
        said = namespace.kubectl(*command, f"--type={kind}", f"--id={name}")
        assert json.loads(said.splitlines()[-1])["ok"]
    namespace.kubectl("exec", "engines", "--", "python", "-c", "import cv2, metaworld")


def test_a_gpu_job_waits_for_a_gpu_and_is_then_refused_for_drawing_in_software(namespace, request):
    [node] = [node["metadata"]["name"] for node in namespace.cluster.get("nodes")["items"]]

    def advertise(count):
        patch = json.dumps({"status": {"capacity": {"nvidia.com/gpu": count}}})
        namespace.kubectl("patch", "node", node, "--subresource=status", "--type=merge", f"--patch={patch}")

    job = example("cheetah-pixels.yaml")
    del job["spec"]["collect"]
    job["spec"]["rendering"]["mode"] = "gpu"
    namespace.apply(job)
    assert "Insufficient nvidia.com/gpu" in namespace.wait_for_reason("cheetah", "Unschedulable")

    request.addfinalizer(lambda: advertise("0"))
    advertise("1")
    wait_for(
        lambda: [pod for pod in namespace.pods("worker").values() if "nodeName" in pod["spec"]], "a node"
    )
    status = namespace.wait_until_ended("cheetah", "Failed")
    message = condition(status, "Failed")["message"]
    assert message.startswith("spec.rendering.mode: is gpu, but frames would be drawn by llvmpipe")
    assert "no NVIDIA device" in message
    assert not status["envHasStarted"]
