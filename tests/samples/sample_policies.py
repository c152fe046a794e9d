import numpy as np


def home(observations):
    print("a policy that prints")
    return np.clip(-observations, -1, 1)


def raises(observations):
    raise KeyError("no such layer")
