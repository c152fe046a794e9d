from unittest import mock

import numpy as np
import pytest
from matplotlib.axes import Axes

from gymfleet.runs.pages.charts import histogram, rate_over_time


@pytest.fixture
def stairs():
    with mock.patch.object(Axes, "stairs", autospec=True, side_effect=Axes.stairs) as spy:
        yield spy


@pytest.mark.parametrize("returns", [[0.0], [1e17, 1e17], [-1e299, 1e299], [5, 5 + 1e-14], [1, np.inf]])
def test_odd_returns_are_charted(returns, stairs):
    assert ">return</text>" in histogram(returns, "return", "episodes")
    assert sum(stairs.call_args.args[1]) == np.isfinite(returns).sum()


def test_throughput_is_by_interval(stairs):
    assert rate_over_time([(2, 100), (2, 100), (3, 400)], "steps")
    assert stairs.call_args.args[1:] == ([50, 300], [0, 2, 3])
    assert rate_over_time([(0, 0)], "steps") is None
