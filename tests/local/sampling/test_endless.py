"""What never ends is stopped, and named."""

import pytest

import gymfleet
from tests.support.jobs import write_job

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    manifest = write_job(
        tmp_path_factory.mktemp("job"),
        env={"factory": "sharing_envs:Endless"},
        health={"policyTimeoutSeconds": 3},
    )
    with gymfleet.launch(manifest) as fleet:
        yield fleet


def test_an_episode_that_never_ends_is_stopped_by_its_memory(fleet):
    words = r"episode 0 has not ended after [\d,]+ steps, and holds 1,\d\d\d MiB.*set env\.maxEpisodeSteps"
    with fleet.sampler() as sampler, pytest.raises(gymfleet.EnvError, match=words):
        next(sampler.episodes(1))


def test_a_policy_that_hangs_with_the_gil_is_stopped_with_its_stack_and_a_better_one_goes_on(fleet):
    with fleet.sampler("sharing_envs:stuck_in_native_code") as sampler:
        with pytest.raises(gymfleet.PolicyError, match=r"within 3 s.*health\.policyTimeoutSeconds") as raised:
            next(sampler.episodes(1))
        assert "in stuck_in_native_code" in raised.value.details
        sampler.update("random")
        assert sum(map(len, sampler.fragments(5, total=5))) == 5
