import itertools
import os
import time

import numpy as np

from gymfleet import PolicyOutput

_calls = itertools.count()


def home(observations):
    print("a policy that prints")
    return np.clip(-observations, -1, 1)


def raises(observations):
    raise KeyError("no such layer")


def _hold(steps=500):
    """Stops after those steps unless its pod has /tmp/go, so that a test can catch a run in its middle."""
    if next(_calls) > steps:
        while not os.path.exists("/tmp/go"):
            time.sleep(0.1)


def random_until_held(observations, context):
    _hold()
    return np.array([rng.uniform(-1, 1, 3) for rng in context.rng], np.float32)


def still_until_held(observations):
    _hold()
    time.sleep(0 if os.path.exists("/tmp/go") else 0.03)  # so that episodes are handed over before it stops
    return np.zeros_like(observations["position"])


def home_until_held(observations):
    _hold(100)
    time.sleep(0 if os.path.exists("/tmp/go") else 0.02)  # so that episodes are handed over before it stops
    return np.clip(-observations, -1, 1)


def constant(value, tally=None):
    """A factory. It adds a line to the file `tally` each time that it is called."""
    print("a policy that prints")
    if tally:
        with open(tally, "a") as file:
            print(os.getpid(), file=file)
    return lambda observations: PolicyOutput(np.full_like(observations, value), {"seen": observations})


def home_slowly(observations):
    """Until its pod has /tmp/go, so that a run lasts as long as a test needs."""
    time.sleep(0 if os.path.exists("/tmp/go") else 0.1)
    return np.clip(-observations, -1, 1)


def home_slowly_until(path):
    """A factory. Its policy is slow until that file exists, so that a run lasts as long as a test needs."""

    def act(observations):
        time.sleep(0 if os.path.exists(path) else 0.05)
        return np.clip(-observations, -1, 1)

    return act


def random_above_the_table(observations, context):
    """For a few steps of PandaReach. With $PACE, a test can catch a run in its middle."""
    time.sleep(float(os.environ.get("PACE", 0)))
    return np.array([rng.uniform([-1, -1, -0.2], 1) for rng in context.rng], np.float32)
