"""When an agent finds its worker unfit."""

from gymfleet import Fault
from gymfleet.worker.failure_streak import FailureStreak

NO_START = Fault(kind="exception", message="no licence", starting=True)


def test_pauses_grow_to_a_limit_and_faults_in_episodes_never_make_a_worker_unfit():
    starts, episodes = FailureStreak(), FailureStreak()
    assert [starts.failed(NO_START) for _ in range(10)] == [0, 0.25, 0.5, 1, 2, 4, 8, 16, 30, 30]
    assert max(episodes.failed(Fault(kind="crash", message="", running=1)) for _ in range(50)) == 1
    assert (starts.unfit, episodes.unfit) == (NO_START, None)
    assert episodes.failed(NO_START) == 0


def test_a_simulator_that_starts_and_then_keeps_dying_is_unfit():
    streak = FailureStreak()
    for _ in range(5):
        streak.started()
        assert streak.unfit is None
        streak.failed(Fault(kind="crash", message="idle"))
    streak.started()
    assert streak.unfit
    streak.proved_itself()
    assert streak.unfit is None


def test_a_worker_waits_longer_for_its_display_than_the_kubelet_does_to_restart_it():
    streak, waited = FailureStreak(), 0
    streak.started()
    while not streak.unfit:
        waited += streak.failed(Fault(kind="lost", message="", phase="build", starting=True))
    assert 20 < waited < 60
