"""One deterministic model of `Walk`, as a policy, and as what a server's adapter needs."""

import collections
import contextlib
import ctypes
import os
import signal
import time

import numpy as np

from gymfleet import PolicyOutput

HORIZON = 4


def plan(position, calls):
    """A chunk that depends on the observation, and on how often the episode has asked before."""
    gains = np.arange(1, HORIZON + 1, dtype=np.float32)[:, None] / 8
    return np.clip(np.float32(calls / 16) - gains * position, -1, 1)


def die_once(marker):
    """Only the first process that gets here."""
    with contextlib.suppress(FileExistsError), open(marker, "x"):
        os.kill(os.getpid(), signal.SIGKILL)


def remembering(chunked=True, noise=0.0, dies=None, seconds=0.0, loads=None):
    """A factory. With `dies`, a file's path, it is killed once, in the middle of an episode."""
    if loads:
        with open(loads, "a") as file:
            print(os.getpid(), file=file)

    def act(observations, context):
        time.sleep(seconds)
        # A deque would come back as a list if states travelled as plain data.
        states = [state or collections.deque([0], maxlen=1) for state in context.state]
        chunks = np.array([plan(row, state[0]) for row, state in zip(observations, states, strict=True)])
        chunks += np.array([[rng.normal(0, noise, 2)] for rng in context.rng], np.float32)
        for state in states:
            state.append(state[0] + 1)
        if dies and not context.first.all():
            die_once(dies)
        extras = {"calls": [state[0] for state in states], "batch": [len(states)] * len(states)}
        return PolicyOutput(chunks if chunked else chunks[:, 0], extras, states)

    return act


def adapter(observation, context, infer):
    """For a server that remembers nothing. It changes its state and draws before the call, which may fail."""
    state = context.state or {"calls": -1}
    state["calls"] += 1
    draw = context.rng.random()
    actions = infer({"observation": observation, "calls": state["calls"]})["actions"]
    return PolicyOutput(actions, {"calls": state["calls"] + 1, "draw": draw}, state)


def held():
    """A factory. It loads once its pod has /tmp/load, and is slow until that has /tmp/go."""
    while not os.path.exists("/tmp/load"):
        time.sleep(0.1)
    slow, quick = remembering(seconds=0.3), remembering()
    return lambda rows, context: (quick if os.path.exists("/tmp/go") else slow)(rows, context)


def growing(observations):
    return np.ones(2**31, np.uint8)


def out_of_memory(observations):
    return np.empty(2**60, np.uint8)


def killed(observations):
    os.kill(os.getpid(), signal.SIGKILL)


def stuck(observations):
    ctypes.PyDLL(None).sleep(3600)


def scaled(path):
    """A factory that reads its weights from a file."""
    with open(path) as file:
        gain = np.float32(file.read())
    return lambda observations: np.clip(gain * observations, -1, 1)
