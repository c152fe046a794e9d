import heapq

import pytest

from gymfleet.policies.shared.batching import Batching, Caller


def simulate(runners, step, call, max_batch=16, seconds=20.0):
    """Runners of one row each, on a clock of its own. Returns rows a second, and the model's busy share."""
    batching, callers = Batching(max_batch), [Caller() for _ in range(runners)]
    arrivals = [(number * step / runners, number) for number in range(runners)]
    now = busy = rows = 0
    since = None
    while now < seconds:
        while arrivals and arrivals[0][0] <= now:
            moment, number = heapq.heappop(arrivals)
            batching.add(callers[number], 0, [number], moment)
        if not batching.has_rows:
            now = arrivals[0][0]
            continue
        since = now if since is None else since
        if pause := batching.pause(now, now - since):
            now = min([now + pause, *(moment for moment, _ in arrivals[:1])])
            continue
        batch, since = batching.take(), None
        now, busy, rows = now + call(len(batch)), busy + call(len(batch)), rows + len(batch)
        batching.note_call(len(batch), call(len(batch)))
        for turn, (caller, [number]) in enumerate(batch):
            batching.note_answer(caller, now)
            heapq.heappush(arrivals, (now + step + turn / 5000, number))
    return rows / now, busy / now


def test_runners_that_would_take_turns_come_to_share_one_call():
    assert simulate(16, 0.01, lambda rows: 0.04)[0] == pytest.approx(16 / 0.053, rel=0.03)


def test_a_lone_runner_never_waits():
    assert simulate(1, 0.01, lambda rows: 0.04)[0] == pytest.approx(1 / 0.05, rel=0.01)


def test_a_full_batch_never_waits():
    assert simulate(32, 0.01, lambda rows: 0.04)[1] > 0.99


def test_a_model_whose_time_grows_with_its_rows_is_kept_busy():
    assert simulate(16, 0.01, lambda rows: 0.005 * rows)[1] > 0.99


def test_a_runner_that_has_stopped_asking_is_not_waited_for_again():
    batching, gone, asking = Batching(16), Caller(), Caller()
    batching.add(gone, 0, [0], 0)
    batching.take()
    batching.note_call(1, 0.04)
    batching.note_answer(gone, 0.04)
    batching.add(asking, 0, [1], 1)
    assert batching.pause(1, 0) == 0


def test_a_batch_has_one_version_and_a_large_request_is_split():
    batching, callers = Batching(4), [Caller() for _ in range(3)]
    for caller, version, rows in zip(callers, (0, 1, 0), ("abc", "d", "efg"), strict=True):
        batching.add(caller, version, list(rows), 0)
    batches = ["".join(row for _, rows in batching.take() for row in rows) for _ in range(3)]
    assert (batches, batching.has_rows) == (["abce", "d", "fg"], False)
