import pytest
import ray

import gymfleet
from tests.support.jobs import write_job
from tests.support.waiting import wait_for


@pytest.fixture(scope="package")
def launched(tmp_path_factory):
    """Two workers, each with one simulator of two envs."""
    folder = tmp_path_factory.mktemp("training")
    with gymfleet.launch(
        write_job(folder, env={"factory": "sample_envs:Walk"}, replicas=2, envsPerSimulator=2)
    ) as fleet:
        yield fleet


@pytest.fixture
def fleet(launched):
    yield launched
    wait_for(
        lambda: ray.available_resources().get(launched.resource) == 2, "both simulators to be given back"
    )
