"""Runs a policy on the CartPole fleet.

python examples/sample.py            starts the fleet on this machine
python examples/sample.py --cluster  uses the one from `kubectl apply -f examples/cartpole-fleet.yaml`
"""

import sys
from pathlib import Path

import numpy as np

import gymfleet


def follow_the_pole(observations):
    """Pushes each cart towards the side that its pole is falling to."""
    return (observations[:, 2] + observations[:, 3] > 0).astype(np.int64)


if "--cluster" in sys.argv:
    fleet = gymfleet.connect("cartpole")
else:
    fleet = gymfleet.launch(Path(__file__).with_name("cartpole-fleet.yaml"))

with fleet, fleet.sampler(follow_the_pole) as sampler:
    returns = [episode.rewards.sum() for episode in sampler.episodes(100)]

print(f"mean return of {len(returns)} episodes: {np.mean(returns):.1f}")
