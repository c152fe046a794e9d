"""Samples with a shared policy and steps a vector env until it is stopped: `lasting_client.py NAMESPACE`.

Each line says how far it is. It fails if an episode is not that of a plain loop.
"""

import json
import sys

import numpy as np

import gymfleet
from tests.samples.sample_envs import Walk


def is_true(episode):
    env = Walk()
    observations = [env.reset(seed=gymfleet.episode_seed(0, episode.index))[0]]
    while env.left:
        observations.append(env.step(np.clip(-observations[-1], -1, 1) / 2)[0])
    return np.array_equal(observations, episode.observations)


def main(namespace, simulators="1"):
    with (
        gymfleet.connect("job", namespace=namespace) as fleet,
        gymfleet.connect("job", namespace=namespace) as twin,
    ):
        envs, ends, cut = twin.vector_env(int(simulators)), 0, 0
        sampler = fleet.sampler(lambda rows: np.clip(-rows, -1, 1) / 2, shared=True, envs=int(simulators))
        envs.reset(seed=0)
        for index, episode in enumerate(sampler.episodes(10**6)):
            assert (episode.index, is_true(episode)) == (index, True)
            # An env that waits between two episodes has none to cut, so it steps on into the next.
            while True:
                *_, terminated, truncated, _ = envs.step(np.zeros((envs.num_envs, 2), np.float32))
                ends, cut = ends + int(terminated.sum()), cut + int(truncated.sum())
                if not terminated.any():
                    break
            lost = sampler.fault_counts.get("lost", 0)
            print(json.dumps({"episodes": index, "ends": ends, "cut": cut, "lost": lost}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
