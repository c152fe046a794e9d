import pytest

from gymfleet.episodes.timing import Timing


@pytest.mark.parametrize(
    ("timing", "max_batch", "served", "setting"),
    [
        (Timing(8, 2, rows=10, calls=10), None, False, "simulatorsPerReplica"),
        (Timing(2, 8, rows=10, calls=10), None, False, "set shared"),
        (Timing(1, 4, 5, rows=160, calls=10), 16, False, "shared.maxBatch"),
        (Timing(1, 4, 5, rows=80, calls=10), 16, False, "shared.replicas or chunk"),
        (Timing(2, 8, rows=40, calls=10), 16, False, "room for more rows"),
        (Timing(8, 2, outage=500, rows=10, calls=5), 16, False, "simulatorsPerReplica"),
        (Timing(2, 8, rows=10), None, True, "The server"),
        (Timing(2, 1, idle=7, rows=10, calls=10), None, False, "would not help"),
    ],
)
def test_the_advice_is_about_what_takes_the_time(timing, max_batch, served, setting):
    assert setting in timing.spent(max_batch, served).advice


def test_shares_and_the_batch_size():
    spent = Timing(1, 4, 3, 2, rows=25, calls=10).spent(16, served=False)
    assert spent.in_words == "10% in simulators, 40% in the policy, 50% waiting; 2.5 rows in a call"
