import random

import pytest

from gymfleet import Fault, episode_seed
from gymfleet.client import schedule as schedule_module
from gymfleet.client.schedule import Schedule


def test_seeds_are_these_for_ever():
    assert [episode_seed(0, i) for i in range(3)] == [2120497276, 1885820228, 796696673]
    assert episode_seed(7, 2**31 - 1) == 1521174893


def test_seeds_are_distinct_31_bit_numbers_and_unrelated_between_jobs():
    seeds = {episode_seed(0, i) for i in range(200_000)}
    assert len(seeds) == 200_000
    assert 0 <= min(seeds) <= max(seeds) < 2**31
    assert not seeds & {episode_seed(1, i) for i in range(1000)}


@pytest.mark.parametrize("seed", range(20))
def test_each_index_comes_out_once_and_in_order_whatever_is_lost(seed, monkeypatch):
    monkeypatch.setattr(schedule_module, "MAX_BUFFERED_BYTES", 20)
    chance = random.Random(seed)
    schedule, runners, delivered = Schedule(5, 200), [set(), set(), set()], []
    for _ in range(50_000):
        held = chance.choice(runners)
        held.update(schedule.assign(4 - len(held), held))
        if held and chance.random() < 0.1:
            schedule.blame(Fault(chance.choice(["lost", "crash"]), "", tuple(held)))
            schedule.hand_back(held)
            held.clear()
        elif held:
            held.remove(index := chance.choice(sorted(held)))
            schedule.finish(index, b"%d" % index)
        while schedule.deliverable:
            delivered.append(int(schedule.deliver()))
    assert delivered == list(range(5, 205))


def test_nothing_new_starts_while_one_slow_episode_holds_a_full_buffer_up(monkeypatch):
    monkeypatch.setattr(schedule_module, "MAX_BUFFERED_BYTES", 10)
    schedule = Schedule(0, 100)
    assert schedule.assign(2, set()) == [0, 1]
    schedule.finish(1, bytes(10))
    assert schedule.assign(5, set()) == []
    schedule.hand_back([0])
    assert schedule.assign(5, set()) == [0]


def test_after_a_crash_each_episode_runs_alone_so_only_the_culprit_runs_out_of_tries():
    schedule = Schedule(0, 10)
    together = schedule.assign(2, set())
    assert schedule.blame(Fault("crash", "", tuple(together))) is None
    schedule.hand_back(together)
    assert (schedule.assign(8, set()), schedule.assign(8, {0})) == ([0], [])
    schedule.finish(0, b"")
    assert [schedule.blame(Fault("crash", "", (1,))) for _ in range(2)] == [None, 1]


def test_lost_workers_use_up_no_tries():
    schedule = Schedule(0, 1)
    assert [schedule.blame(Fault("lost", "", (0,))) for _ in range(5)] == [None] * 5
