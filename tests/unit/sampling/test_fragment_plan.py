import weakref

from hypothesis import given
from hypothesis import strategies as st

from gymfleet.sampling.fragment_plan import FragmentPlan
from gymfleet.sampling.orders import Report
from gymfleet.sampling.plan import RunnerState
from gymfleet.sampling.sinks import Receipt
from tests.support.datasets import SMALL, described


def handed_out(total, steps, envs, runners):
    plan, sizes = FragmentPlan(steps, first_index=0), []
    plan.ask_for(total)
    while size := plan.next_steps(envs, runners, steps_under_way=sum(sizes) * envs):
        sizes.append(size)
    return sizes


def test_no_runner_is_left_with_a_last_window_alone():
    assert handed_out(total=600, steps=200, envs=1, runners=2) == [150, 150, 150, 150]


@given(st.integers(0, 5000), st.integers(1, 300), st.integers(1, 20), st.integers(1, 9))
def test_windows_keep_to_their_length_and_cover_the_total(total, steps, envs, runners):
    sizes = handed_out(total, steps, envs, runners)
    assert all(size <= steps for size in sizes)
    assert total <= sum(sizes) * envs < total + envs


def test_a_runner_that_was_replaced_is_forgotten():
    plan, runner = FragmentPlan(10, first_index=0), RunnerState(width=1)
    plan.begin(described(SMALL))
    plan.enter(runner, Report())
    earlier = weakref.ref(runner)
    del runner
    assert earlier() is None


def test_an_order_holds_several_quick_windows_but_leaves_work_for_the_other_runners():
    plan, runners = FragmentPlan(10, first_index=0), [RunnerState(width=1, leased=True) for _ in range(2)]
    plan.begin(described(SMALL))
    plan.ask_for(1000)
    assert {order.sink.steps for _, order in plan.orders(runners)} == {10}
    for runner, seconds in zip(runners, (1e-6, 1.0), strict=True):
        plan.enter(runner, Report([Receipt(0, 10, b"")], seconds=seconds))
    plan._receipts.clear()
    quick, slow = (order.sink for _, order in plan.orders(runners))
    assert (quick.steps, quick.window, slow.steps) == (250, 10, 10)
