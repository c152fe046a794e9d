import pytest

import gymfleet
from tests.support.jobs import write_job


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("policies")


@pytest.fixture(scope="package")
def fleet(folder):
    """Two simulators of two envs. Each task has its instruction from another place."""
    tasks = [
        {"name": "text"},
        {"name": "info", "instruction": {"info": "goal"}},
        {"name": "attribute", "instruction": {"attribute": "mission"}},
    ]
    env = {"factory": "sample_envs:Told", "instruction": "walk home", "tasks": tasks}
    spec = {"simulatorsPerReplica": 2, "envsPerSimulator": 2, "health": {"policyTimeoutSeconds": 5}}
    with gymfleet.launch(write_job(folder, env=env, **spec)) as fleet:
        yield fleet
