"""A trainer, run from outside the cluster and from pods: `client.py JOB CONNECT_ARGUMENTS_JSON`."""

import json
import socket
import sys

import numpy as np
import ray

import gymfleet


def policy(observations):
    if "-worker-" not in socket.gethostname():
        raise RuntimeError(f"the policy ran on {socket.gethostname()}")
    return (observations[:, 2] + observations[:, 3] > 0).astype(np.int64)


if __name__ == "__main__":
    with gymfleet.connect(sys.argv[1], **json.loads(sys.argv[2])) as fleet:
        with fleet.sampler(policy) as sampler:
            lengths = [len(episode) for episode in sampler.episodes(20)]
        where = ray.remote(resources={fleet.resource: 1})(lambda: socket.gethostname())
        print(
            json.dumps(
                {"lengths": lengths, "resource": fleet.resource, "task": ray.get(where.remote(), timeout=120)}
            )
        )
