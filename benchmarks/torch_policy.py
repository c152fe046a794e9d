"""A small torch policy for CartPole, in a module that imports no more than a user's would."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn


def new_network() -> Any:
    return nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 2))


def load(path: str) -> Callable[[Any], Any]:
    network = new_network()
    network.load_state_dict(torch.load(path))

    def act(observations: Any) -> Any:
        with torch.no_grad():
            return network(torch.tensor(observations)).argmax(1)

    return act
