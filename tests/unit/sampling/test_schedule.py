import random

import numpy as np
import pytest

from gymfleet import Fault, episode_seed
from gymfleet.sampling import schedule as schedule_module
from gymfleet.sampling.schedule import InOrder, Tries
from gymfleet.simulator.process_state import seed_global_generators
from gymfleet.spec.health import failures_allowed


def crash(culprit, *running, **more):
    return Fault(kind="crash", message="", simulator=0, episode=culprit, episodes=running, **more)


def test_seeds_are_these_for_ever():
    assert [episode_seed(0, i) for i in range(3)] == [2120497276, 1885820228, 796696673]
    assert episode_seed(7, 2**31 - 1) == 1521174893


def test_the_global_generators_of_an_episode_draw_these_for_ever():
    seed_global_generators(5)
    assert (random.random(), np.random.random()) == pytest.approx((0.622902, 0.441), abs=1e-3)


def test_seeds_are_distinct_31_bit_numbers_and_unrelated_between_jobs():
    seeds = {episode_seed(0, i) for i in range(200_000)}
    assert len(seeds) == 200_000
    assert 0 <= min(seeds) <= max(seeds) < 2**31
    assert not seeds & {episode_seed(1, i) for i in range(1000)}


@pytest.mark.parametrize("seed", range(20))
def test_each_index_comes_out_once_and_in_order_whatever_is_lost(seed, monkeypatch):
    monkeypatch.setattr(schedule_module, "MAX_BUFFERED_BYTES", 20)
    chance = random.Random(seed)
    schedule, runners, delivered = InOrder(5, 200), [set(), set(), set()], []
    for _ in range(50_000):
        held = chance.choice(runners)
        held.update(schedule.assign(4 - len(held), held))
        if held and chance.random() < 0.1:
            schedule.tries.blame(crash(None, *held), list(held))
            schedule.hand_back(held)
            held.clear()
        elif held:
            held.remove(index := chance.choice(sorted(held)))
            schedule.finish(index, b"%d" % index)
        while schedule.deliverable:
            delivered.append(int(schedule.deliver().episode))
    assert delivered == list(range(5, 205))


def test_a_slow_episode_holds_up_no_other_until_the_disks_share_is_full(monkeypatch):
    monkeypatch.setattr(schedule_module, "MAX_BUFFERED_BYTES", 10)
    monkeypatch.setattr(schedule_module, "room_to_spill", lambda: 1000)
    schedule = InOrder(0, 200)
    assert schedule.assign(1, set()) == [0]
    while indices := schedule.assign(1, set()):
        schedule.finish(indices[0], b"%10d" % indices[0])
    schedule.hand_back([0])
    assert (schedule.assign(5, set()), schedule.unassigned) == ([0], 98)
    schedule.finish(0, b"0")
    assert [int(schedule.deliver().episode) for _ in range(102)] == list(range(102))


def test_nothing_new_starts_while_the_caller_leaves_a_full_buffer_untaken(monkeypatch):
    monkeypatch.setattr(schedule_module, "MAX_BUFFERED_BYTES", 10)
    schedule = InOrder(0, 100)
    schedule.finish(*schedule.assign(1, set()), bytes(10))
    assert schedule.assign(5, set()) == []


def test_when_none_is_to_blame_each_episode_runs_alone_next():
    schedule = InOrder(0, 10)
    together = schedule.assign(2, set())
    assert schedule.tries.blame(crash(None, *together), together) is None
    schedule.hand_back(together)
    assert (schedule.assign(8, set()), schedule.assign(8, {0})) == ([0], [])


def test_only_the_culprit_uses_up_tries_and_every_retry_is_counted():
    tries = Tries()
    assert [tries.blame(crash(1, 0, 1), [0, 1]) for _ in range(3)] == [None, None, 1]
    assert tries.blame(crash(0, 0), [0]) is None
    assert (tries.settle(0), tries.settle(1)) == (4, 2)


def test_lost_workers_count_only_against_an_episode_that_keeps_losing_them_alone():
    tries = Tries()
    assert {tries.blame(Fault(kind="lost", message="", episodes=(0, 1)), [0, 1]) for _ in range(9)} == {None}
    assert tries.suspects == {0, 1}
    assert tries.blame(Fault(kind="lost", message="", episodes=(1,)), [1]) == 1


@pytest.mark.parametrize(("steps", "last"), [([4] * 10, 3), (range(10), 10)], ids=["one step", "any step"])
def test_kills_are_an_episodes_own_only_on_one_step_or_without_end(steps, last):
    tries = Tries()
    assert [tries.blame(crash(0, 0, signal="SIGKILL", steps=n), [0]) for n in steps].index(0) + 1 == last


@pytest.mark.parametrize(
    ("limit", "episodes", "allowed"),
    [("1%", 10, 1), ("1%", 299, 2), ("2.5%", 1000, 25), ("0%", 10, 0), (0, 9, 0)],
)
def test_how_many_episodes_may_fail(limit, episodes, allowed):
    assert failures_allowed(limit, episodes) == allowed


@pytest.mark.parametrize(("memory", "disk"), [(10, 0), (10**6, 0), (10, 10**6)])
def test_runners_stay_with_a_task_while_there_is_room_and_get_each_index_once(memory, disk, monkeypatch):
    monkeypatch.setattr(schedule_module, "MAX_BUFFERED_BYTES", memory)
    monkeypatch.setattr(schedule_module, "room_to_spill", lambda: disk)
    schedule, tasks, changes, delivered = InOrder(3, 100), [None, None], 0, []
    schedule.keep_tasks_together(10)
    for runner in [0, 1] * 200:
        for index in schedule.assign(1, set(), tasks[runner]):
            changes, tasks[runner] = changes + (index % 10 != tasks[runner]), index % 10
            schedule.finish(index, b"%d" % index)
        while schedule.deliverable:
            delivered.append(int(schedule.deliver().episode))
    assert (delivered, schedule.unassigned) == (list(range(3, 103)), 0)
    assert (changes <= 12) == (memory + disk > 10)
