import os
import subprocess
import sys

import numpy as np
import pytest
import ray

import gymfleet
from gymfleet.episodes.batches import stack, unstack
from tests.samples.sample_envs import any_space
from tests.support.episodes import assert_identical
from tests.support.jobs import write_job
from tests.support.paths import EXAMPLES

pytestmark = pytest.mark.slow


def test_every_space_crosses_both_ways_and_closing_leaves_this_process_as_it_was(tmp_path, leftovers):
    environment = dict(os.environ)
    with gymfleet.launch(
        write_job(tmp_path, env={"factory": "sample_envs:Echo"}, envsPerSimulator=2)
    ) as fleet:
        assert fleet.observation_space == any_space()
        episodes = list(fleet.sampler(lambda observations: observations).episodes(3))
    for episode in episodes:
        space = any_space()
        space.seed(episode.seed)
        first = stack(space, [space.sample()], "")
        for observation in unstack(space, episode.observations, 4, ""):
            assert_identical(stack(space, [observation], ""), first)
        assert_identical(
            episode.infos[1], {"count": np.int8(1), "nested": {"pair": np.ones(2, np.float16)}, "word": "é"}
        )
        assert episode.rewards.tolist() == [float(np.float32(0.1))] * 3
    assert not leftovers()
    assert not ray.is_initialized()
    assert {name for name in os.environ.keys() - environment.keys() if name.startswith("RAY_AUTH")} == set()
    with pytest.raises(gymfleet.FleetError, match="closed"):
        fleet.sampler()


@pytest.mark.long
def test_a_fleet_that_is_never_closed_stops_with_its_script(tmp_path, leftovers):
    code = "import sys, gymfleet; print(len(list(gymfleet.launch(sys.argv[1]).sampler().episodes(3))))"
    resting = write_job(tmp_path, replicas=0, autoscaling={"maxReplicas": 2})  # here it gets one worker
    result = subprocess.run([sys.executable, "-c", code, resting], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "3\n", "")
    assert not leftovers()


@pytest.mark.long
def test_the_sampling_example_beats_a_random_policy():
    output = subprocess.check_output([sys.executable, EXAMPLES / "sample.py"], text=True)
    assert float(output.rpartition(":")[2]) > 200
