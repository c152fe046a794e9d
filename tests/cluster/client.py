"""A trainer, run from outside the cluster and from pods: `client.py CONNECT_ARGUMENTS_JSON`."""

import json
import socket
import sys

import numpy as np
import psutil
import ray

import gymfleet


def policy(observations):
    if "-worker-" not in socket.gethostname():
        raise RuntimeError(f"the policy ran on {socket.gethostname()}")
    return (observations[:, 2] + observations[:, 3] > 0).astype(np.int64)


def peers():
    return {connection.raddr for connection in psutil.Process().net_connections("tcp") if connection.raddr}


if __name__ == "__main__":
    with gymfleet.connect(**json.loads(sys.argv[1])) as fleet:
        with fleet.sampler(policy) as sampler:
            lengths = [len(episode) for episode in sampler.episodes(20)]
        where = ray.remote(resources={fleet.resource: 1})(lambda: socket.gethostname())
        result = {
            "lengths": lengths,
            "resource": fleet.resource,
            "task": ray.get(where.remote(), timeout=120),
        }
        envs = fleet.vector_env(2)
        envs.reset(seed=5)
        result["stepped"] = envs.step(np.array([0, 1]))[0].tolist()
        result["peers"] = [peer.ip for peer in peers()]
        print(json.dumps(result))
