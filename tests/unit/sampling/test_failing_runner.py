from gymfleet.sampling.schedule import InOrder
from gymfleet.spec.faults import Fault


def test_a_runner_that_keeps_failing_leaves_failed_episodes_to_the_others():
    schedule = InOrder(0, 3)
    assert schedule.assign(2, set()) == [0, 1]
    schedule.tries.blame(Fault(kind="exception", message="", episodes=(0, 1), episode=0, simulator=0), [0, 1])
    schedule.hand_back([0, 1])
    assert schedule.assign_untried(5, set()) == [1, 2]
    assert (schedule.assign_untried(5, set()), schedule.assign(5, set())) == ([], [0])
