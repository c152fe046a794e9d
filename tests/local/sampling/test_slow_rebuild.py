import itertools

import pytest

import gymfleet
from tests.support.jobs import write_job


@pytest.mark.slow
@pytest.mark.timeout(120)
def test_fragments_go_on_after_a_long_wait_for_a_simulator_and_need_no_room_for_whole_episodes(tmp_path):
    env = {"factory": "sharing_envs:SlowToRebuild", "kwargs": {"folder": str(tmp_path)}}
    manifest = write_job(tmp_path, env=env, health={"maxEpisodeMemory": "1Mi"})

    def bulky(observations):
        return gymfleet.PolicyOutput([[0.0]], {"plan": [bytes(2**20)]})

    with gymfleet.launch(manifest) as fleet, fleet.sampler(bulky) as sampler:
        stream = sampler.fragments(2)
        next(stream)
        (tmp_path / "crash").touch()
        fragments = list(itertools.islice(stream, 20))
    assert sampler.fault_counts == {"crash": 1}
    assert fragments[-1].index > 5
