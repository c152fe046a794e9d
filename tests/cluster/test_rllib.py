"""RLlib with its EnvRunners in the workers' pods."""

import re
import sysconfig

import pytest

from tests.support.jobs import example
from tests.support.paths import EXAMPLES


def with_this_machines_packages(container_name):
    """A pod template. No package index can be reached from the cluster."""
    container = {
        "name": container_name,
        "env": [{"name": "PYTHONPATH", "value": "/packages"}],
        "volumeMounts": [{"name": "packages", "mountPath": "/packages", "readOnly": True}],
    }
    volume = {"name": "packages", "persistentVolumeClaim": {"claimName": "packages"}}
    return {"spec": {"containers": [container], "volumes": [volume]}}


@pytest.mark.parametrize("to_its_goal", [False, pytest.param(True, marks=pytest.mark.long)])
def test_the_multi_agent_example_trains_in_pods(namespace, to_its_goal):
    if not namespace.cluster.prefix:
        pytest.skip("it borrows torch from this machine, which only the tests' own cluster can see")
    job = example("train-rllib-agents.yaml")
    spec = job["spec"]
    del spec["requirements"], spec["env"]["requirements"]
    spec |= {"podTemplate": with_this_machines_packages("worker"), "summaryOnly": True}
    spec["driver"]["podTemplate"] = with_this_machines_packages("driver")
    namespace.add_claim("packages", sysconfig.get_path("purelib"))
    script = f"--from-file={EXAMPLES}/train_rllib_agents.py"
    namespace.kubectl("create", "configmap", "train-rllib-agents", script)
    namespace.apply(job)

    driver = namespace.driver_that_said("steps 1000,")
    assert len(namespace.pods("worker")) == 2
    assert -200 < float(re.findall(r"mean return (\S+)", namespace.log_of(driver))[0]) < 0
    if not to_its_goal:
        return
    namespace.wait_until_ended("train-rllib-agents", "Succeeded")
    returns = list(map(float, re.findall(r"mean return (\S+)", namespace.log_of(driver))))
    assert sum(returns[:3]) / 3 < -50 < -45 <= returns[-1]
