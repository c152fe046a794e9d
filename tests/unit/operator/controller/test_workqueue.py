import asyncio

import pytest

from gymfleet_operator.controller import workqueue
from gymfleet_operator.controller.workqueue import WorkQueue

A, B = ("team", "a"), ("team", "b")


def test_events_during_a_pass_become_one_more_and_hold_no_other_job_up():
    async def scenario():
        passes, release = asyncio.Queue(), asyncio.Event()

        async def reconcile(key):
            passes.put_nowait(key)
            await release.wait()

        queue = WorkQueue(reconcile)
        queue.mark(A)
        seen = [await passes.get()]
        for key in (A, A, A, B):
            queue.mark(key)
        seen.append(await passes.get())
        release.set()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
        return seen + [passes.get_nowait() for _ in range(passes.qsize())]

    assert asyncio.run(scenario()) == [A, B, A]


def test_a_pass_that_raises_or_asks_for_it_runs_again():
    outcomes = [ConnectionError(), 0.01, None]

    async def reconcile(key):
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    async def scenario():
        WorkQueue(reconcile).mark(A)
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    asyncio.run(scenario())
    assert outcomes == []


@pytest.mark.parametrize("turns", range(4))
def test_closing_just_after_an_event_ends_every_pass(turns, monkeypatch):
    monkeypatch.setattr(workqueue, "_PAUSE_SECONDS", 0)

    async def reconcile(key):
        return 1000

    async def scenario():
        queue = WorkQueue(reconcile)
        for yields in (10, turns):
            queue.mark(A)
            for _ in range(yields):
                await asyncio.sleep(0)
        return (await asyncio.wait([asyncio.create_task(queue.close())], timeout=10))[1]

    assert not asyncio.run(scenario())
