"""A torch module acts as after eval(), except in a trainer's fragments."""

import functools
import gc

import numpy as np
import pytest
import torch

from gymfleet.policies.loading import unpack
from gymfleet.policies.packing import pack
from tests.unit.policies.playing import BOX, episode_of, loaded, step


class Net(torch.nn.Module):
    """It returns its observations in evaluation mode. In training mode it drops or doubles each number."""

    def __init__(self):
        super().__init__()
        self.dropout, self.frozen = torch.nn.Dropout(0.5), torch.nn.Dropout(1.0).eval()

    def forward(self, observations):
        return self.frozen(self.dropout(torch.as_tensor(observations))).numpy()

    def act(self, observations):
        return torch.nn.functional.dropout(torch.as_tensor(observations), training=self.training).numpy()


class Learner(torch.nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, observations):
        return self.net(observations) * (not self.training)

    def train(self, steps):
        raise AssertionError("this is its learning step")


class Agent:
    def __init__(self, net):
        self.parts = {"actor": [net]}

    def __call__(self, observations):
        return self.parts["actor"][0](observations)


@pytest.mark.parametrize(
    "policy_of",
    [
        lambda net: net,
        lambda net: net.act,
        lambda net: lambda observations: net(observations),
        lambda net: functools.partial(Net.act, net),
        Agent,
        Learner,
    ],
    ids=["itself", "method", "closure", "partial", "attribute", "own train"],
)
def test_a_module_in_training_mode_acts_as_after_eval(policy_of):
    assert step(loaded(policy_of(Net())), episode_of(0)).tolist() == [[1, 1]]


def test_fragments_get_each_part_in_the_mode_that_it_came_in():
    policy = loaded(Net())
    for for_training in (True, False, True):
        episode = episode_of(0, for_training=for_training)
        numbers = {number for _ in range(10) for number in step(policy, episode).flat}
        assert numbers == ({0, 2} if for_training else {1})


def test_a_network_that_the_first_call_builds_acts_in_that_call_as_in_any_other():
    def build():
        nets = []

        def act(observations, context):
            if not nets:
                nets.append(torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2)))
                nets[0][0].load_state_dict({"weight": torch.eye(2), "bias": torch.zeros(2)})
            noisy = torch.randn(1, 2) + context.rng[0].random()
            return nets[0](noisy).detach().numpy()

        return act

    step(loaded(Net()), episode_of(0))  # as before an update
    policy = loaded(build, {})
    np.testing.assert_array_equal(step(policy, episode_of(0)), step(policy, episode_of(0)))


def test_an_exported_graph_is_left_as_it_is():
    graph = torch.export.export(torch.nn.Tanh(), (torch.ones(1, 2),)).module()
    try:
        policy = unpack(pack(np.negative), {None: (BOX, BOX)})
        assert step(policy, episode_of(0)).tolist() == [[-1, -1]]
    finally:
        del graph
        gc.collect()
