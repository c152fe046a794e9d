from gymfleet import Fault
from gymfleet.worker.status_server import FaultLog
from gymfleet_operator.status.compute import status_of
from gymfleet_operator.status.events import status_events
from tests.unit.operator.observations import settled


def test_faults_are_counted_once_through_silence_restarts_and_the_pods_end():
    seen, log = settled(), FaultLog()
    [pod] = seen.with_role("worker")

    def reconcile(*kinds, answers=True):
        for kind in kinds:
            log.add(Fault(kind=kind, message=kind))
        seen.tallies = {pod.name: log.tally()} if answers else {}
        before, seen.previous = seen.previous, status_of(seen, [])
        return seen.previous.faults.counts, sum(
            e.reason == "Fault" for e in status_events(before, seen.previous)
        )

    assert reconcile("crash", "hang") == ({"crash": 1, "hang": 1}, 2)
    assert reconcile() == reconcile(answers=False) == ({"crash": 1, "hang": 1}, 0)
    assert reconcile("crash") == ({"crash": 2, "hang": 1}, 1)
    log = FaultLog()
    assert reconcile(*["crash"] * 20) == ({"crash": 22, "hang": 1}, 3)
    seen.pods = []
    assert reconcile(answers=False) == ({"crash": 22, "hang": 1}, 0)
    assert (len(seen.previous.faults.latest), seen.previous.faults.counted) == (10, {})
