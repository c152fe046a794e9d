"""A driver that needs the package `tiny`. It notes what it finds, and steps until it has lost a worker."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import ray
import tiny

import gymfleet


def policy(observations):
    import tiny  # on the worker

    return np.full_like(observations, tiny.ACTION)


def step_until_a_worker_is_replaced(envs):
    first, faults = envs.call("worker"), []
    envs.reset(seed=0)
    # A worker that goes between two episodes truncates none, so these last until it has gone.
    envs.set_attr("left", 10**9)
    print("stepping")
    while not faults:
        _, _, _, truncated, infos = envs.step(envs.action_space.sample())
        faults += [[int(slot), infos["fault"][slot]] for slot in np.flatnonzero(truncated)]
    envs.step(envs.action_space.sample())  # resets the lost slot, on the new worker
    envs.set_attr("left", 1)
    ends = sum(envs.step(envs.action_space.sample())[2] for _ in range(100))
    return {"faults": faults, "workers": [first, envs.call("worker")], "episodes": ends.tolist()}


ray.init()  # as many trainers do
with gymfleet.connect() as fleet:
    with fleet.sampler(policy) as sampler:
        [episode] = sampler.episodes(1)
    envs = fleet.vector_env(2)
    found = {
        "arguments": sys.argv[1:],
        "action": [tiny.ACTION, float(episode.actions[0, 0])],
        "in_simulators": envs.call("can_import", "tiny"),
    }
    if "--lose-a-worker" in sys.argv:
        found |= step_until_a_worker_is_replaced(envs)
Path(os.environ["GYMFLEET_OUTPUT"], "found.json").write_text(json.dumps(found))
print("done")
