from gymfleet.policies.packing import Endpoint
from gymfleet.sampling.orders import Report
from gymfleet.sampling.plan import RunnerState
from gymfleet.sampling.server_turns import ServerTurns


def turns_at(url, one_at_a_time):
    return ServerTurns(Endpoint("vla-eval", url, 1, 1, one_at_a_time=one_at_a_time))


def test_one_runner_keeps_the_turn_until_it_has_no_simulator():
    turns, runners = turns_at("ws://a", True), [RunnerState(1), RunnerState(1, leased=True)]
    assert turns.allowed(runners, has_rivals=False) == runners[1:]
    runners[0].leased = True
    assert turns.allowed(runners, has_rivals=False) == runners[1:]
    runners[1].leased = False
    assert turns.allowed(runners, has_rivals=False) == runners[:1]


def test_only_the_first_report_that_knows_says_whether_a_server_needs_turns():
    turns = turns_at("ws://a", None)
    reports = [Report(one_at_a_time=found) for found in (None, True, False)]
    assert [turns.learn_from(report) for report in reports] == [False, True, False]
    assert [list(report.warnings) for report in reports] == [[], ["server"], []]
    assert turns.server.one_at_a_time


def test_policies_of_an_evaluation_take_turns_at_one_server():
    runners = [RunnerState(1, leased=True)]
    first, second, third = (turns_at("ws://a", None) for _ in range(3))
    all_turns = first, second, third, turns_at("ws://b", True)

    def working():
        return [bool(turns.allowed(runners, has_rivals=True)) for turns in all_turns]

    assert working() == [True, False, False, True]
    first.server.one_at_a_time = False
    assert working() == [True, True, False, True]
    second.close()
    assert third.allowed(runners, has_rivals=True) == runners
