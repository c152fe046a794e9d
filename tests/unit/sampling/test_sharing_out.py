from gymfleet.sampling.orders import EvaluationNumbering
from gymfleet.sampling.plan import RunnerState
from gymfleet.sampling.score_plan import ScorePlan
from gymfleet.sampling.sinks import ScoreSink
from gymfleet.spec.capabilities import capabilities_of


def test_the_first_runner_to_be_ready_leaves_the_second_its_half_of_a_short_plan():
    plan = ScorePlan({None: range(20)}, EvaluationNumbering(), ScoreSink({}, False, 100), None)
    plan._can = capabilities_of("gymnasium")
    runners = [RunnerState(1, episodes_per_second=1000) for _ in range(2)]
    for ready in runners:
        ready.leased = True
        for runner, order in plan.orders(runners):
            runner.orders.append(order)
    assert [len(plan.held_by(runner)) for runner in runners] == [10, 10]
