"""Samples, and steps a vector env on another worker, until it is stopped: `steady_client.py NAMESPACE`."""

import itertools
import json
import sys

import numpy as np

import gymfleet

with gymfleet.connect("job", namespace=sys.argv[1]) as fleet, fleet.sampler(envs=2) as sampler:
    # Of the four simulators, the only one left for the sampler is not on the worker of `envs`.
    envs, *others = (fleet.vector_env(2) for _ in range(4))
    next(other for other in others if other.call("worker") != envs.call("worker")).close()
    episodes = sampler.episodes(10**6)
    indices, ends, cut = [next(episodes).index], 0, 0
    for other in others:
        other.close()
    envs.reset(seed=0)
    while True:
        *_, terminated, truncated, _ = envs.step(np.zeros((2, 2), np.float32))
        ends, cut = ends + int(terminated.sum()), cut + int(truncated.sum())
        indices += (episode.index for episode in itertools.islice(episodes, 1) if episode.terminated)
        seen = {"in_order": indices == list(range(len(indices))), "ends": ends, "cut": cut}
        seen |= {"retries": sampler.retries, "faults": envs.fault_counts | sampler.fault_counts}
        print(json.dumps(seen | {"workers": envs.call("worker")}), flush=True)
