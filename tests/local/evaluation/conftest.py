import pytest

import gymfleet
from tests.support.jobs import write_job

TASKS = [{"name": "small"}, {"name": "large", "kwargs": {"size": 3}}]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Two simulators of two envs. Its tasks differ in their spaces."""
    env = {"factory": "scored_envs:Aim", "tasks": TASKS}
    spec = {"simulatorsPerReplica": 2, "envsPerSimulator": 2, "rendering": {"width": 48}}
    with gymfleet.launch(write_job(tmp_path_factory.mktemp("fleet"), env=env, **spec)) as fleet:
        yield fleet
