"""A trainer that updates in the middle of a call gets short orders, and so little of an older policy."""

from unittest import mock

import pytest

from gymfleet.sampling.options import SamplerOptions
from gymfleet.sampling.orders import Report
from gymfleet.sampling.plan import RunnerState
from gymfleet.sampling.sampler import Sampler
from gymfleet.sampling.sinks import SLICE_SECONDS, Receipt
from tests.support.datasets import SMALL, described


def next_sink(call, updates_in_it):
    """The sink of the order that follows one quick report."""
    sampler = Sampler(mock.Mock(closed=False, options=SamplerOptions(None, None, 0, 0, None)))
    sampler.update("random")
    call(sampler)
    if updates_in_it:
        sampler.update("random")
    plan, runner = sampler._plan, RunnerState(width=1, leased=True)
    plan.begin(described(SMALL))
    plan.enter(runner, Report([Receipt(0, 10, b"")], seconds=1e-3))
    getattr(plan, "_receipts", []).clear()
    return next(plan.orders([runner]))[1].sink


@pytest.mark.parametrize("updates", [True, False])
def test_an_order_of_fragments_then_has_one_window(updates):
    assert (next_sink(lambda it: it.fragments(10, total=10**6), updates).steps == 10) == updates


@pytest.mark.parametrize("updates", [True, False])
def test_an_order_of_episodes_then_lasts_one_slice(updates):
    assert (next_sink(lambda it: it.episodes(10**6), updates).seconds == SLICE_SECONDS) == updates
