"""What it costs an evaluation to go from one small torch policy to the next."""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.figure import RATE, Figure
from benchmarks.fleets import evaluated_steps, launched
from benchmarks.options import OPTIONS
from benchmarks.pairs import PROCESSES, interleaved, rate
from benchmarks.torch_policy import new_network
from benchmarks.work import CARTPOLE

_CHECKPOINTS, _EPISODES, _UPDATES_APART = 20, 20, 50
# Pushing the cart towards this sum of the observation keeps the pole up.
_BALANCE = 0.1, 0.5, 10.0, 2.0


def checkpoints() -> Iterator[Figure]:
    count, episodes = OPTIONS.scaled(_CHECKPOINTS), OPTIONS.scaled(_EPISODES)
    with tempfile.TemporaryDirectory() as folder, launched(**CARTPOLE.spec()) as fleet:
        policies = {
            path.stem: {"policy": "benchmarks.torch_policy:load", "policy_kwargs": {"path": str(path)}}
            for path in _trained(Path(folder), count)
        }
        last = dict([*policies.items()][-1:])
        each, one = (functools.partial(evaluated_steps, fleet, chosen) for chosen in (policies, last))
        one(PROCESSES)
        ours, theirs = interleaved(lambda: rate(each, episodes), lambda: rate(one, count * episodes))
    work = f"`evaluate`, {count} torch checkpoints of {episodes} episodes"
    yield Figure(work, f"One of {count * episodes}", RATE, ours, theirs)


def _trained(folder: Path, count: int) -> Iterator[Path]:
    """Yields the checkpoints of a network that imitates a rule, so that all play episodes of full length."""
    torch.manual_seed(0)
    network = new_network()
    optimizer = torch.optim.Adam(network.parameters())
    for number in range(count):
        for _ in range(_UPDATES_APART):
            observations = 0.1 * torch.randn(256, 4)
            wanted = (observations @ torch.tensor(_BALANCE) > 0).long()
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(observations), wanted).backward()
            optimizer.step()
        torch.save(network.state_dict(), path := folder / f"checkpoint-{number}.pt")
        yield path
