import random

import pytest

from gymfleet.episodes.score import Score
from gymfleet.runs.collect.plan import Attempts
from gymfleet.runs.datasets.entries import Entry
from gymfleet.runs.datasets.selection import Selection

RATES = (0.9, 0.2, 0.5)


def succeeds(attempt, rates=RATES):
    return random.Random(attempt).random() < rates[attempt % 3]


def run(selection, order, by_task=False, rates=RATES):
    """Finishes what is in flight in a random order. Returns the attempts that were decided."""
    chance, attempts, flying, decided = random.Random(order), Attempts(selection, 3, by_task), [], []
    while not selection.finished:
        flying += attempts.assign(chance.randrange(4), set(), chance.randrange(3))
        if flying:
            attempt = flying.pop(chance.randrange(len(flying)))
            assert selection.needs(attempt)
            decided += selection.arrive(Entry(attempt, Score(None, 0, 0, success=succeeds(attempt, rates))))
    return decided


def kept(entries):
    return [(it.position, it.attempt) for it in entries if it.position is not None]


@pytest.mark.parametrize("by_task", [False, True])
@pytest.mark.parametrize("order", range(5))
def test_each_tasks_first_successes_are_kept_whatever_the_order(order, by_task):
    firsts = [[a for a in range(task, 999, 3) if succeeds(a)][:share] for task, share in enumerate((7, 7, 6))]
    decided = run(Selection(20, 3, True, 999), order, by_task)
    assert kept(decided) == list(enumerate(sorted(a for own in firsts for a in own)))
    assert len(decided) == sum(own[-1] // 3 + 1 for own in firsts)


@pytest.mark.parametrize("by_task", [False, True])
def test_if_all_are_kept_each_has_its_own_index(by_task):
    assert kept(run(Selection(50, 3, False, 50), 0, by_task)) == [(i, i) for i in range(50)]


def test_a_task_that_never_succeeds_uses_only_its_share_of_attempts_and_holds_no_other_back():
    selection = Selection(9, 3, True, 60)
    decided = run(selection, 0, rates=(1, 0, 1))
    assert ([lane.filled for lane in selection.lanes], selection.lacking, len(decided)) == ([3, 0, 3], 3, 26)


def test_a_run_that_is_resumed_for_more_has_the_episodes_of_one_that_asked_for_those():
    resumed, earlier = Selection(30, 3, True, 999), run(Selection(10, 3, True, 999), 0)
    for entry in earlier:
        resumed.replay(entry)
    both, whole = kept(earlier + run(resumed, 1)), kept(run(Selection(30, 3, True, 999), 2))
    assert [position for position, _ in both] == list(range(30))
    assert sorted(attempt for _, attempt in both) == [attempt for _, attempt in whole]


def test_the_episodes_before_one_fault_too_many_are_kept_although_that_finished_first():
    selection = Selection(9, 1, False, 9, faults_allowed=1)
    arrivals = (Entry(a, Score(None, a, 0, fault="crash" if a in (1, 3) else None)) for a in (3, 4, 2, 1, 0))
    decided = [it.attempt for entry in arrivals for it in selection.arrive(entry)]
    assert (decided, selection.one_too_many, selection.finished) == ([0, 1, 2], 3, True)


@pytest.mark.parametrize("limit", [9, 999])
def test_a_resume_runs_the_attempts_before_successes_that_already_wait(limit):
    selection = Selection(3, 3, True, limit)
    for attempt in (6, 7, 11):
        assert not list(selection.arrive(Entry(attempt, Score(None, 0, 0, success=True))))
    for attempt in Attempts(selection, 3, False).assign(20, set()):
        list(selection.arrive(Entry(attempt, Score(None, 0, 0, success=False))))
    assert (selection.finished, selection.count) == (True, 3 if limit > 11 else 2)
