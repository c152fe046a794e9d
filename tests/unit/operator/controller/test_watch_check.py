from gymfleet_operator.controller.loop import WatchCheck


def job(generation, uid="a"):
    return {"uid": uid, "generation": generation}


def test_a_change_that_two_audits_missed_is_deafness_until_it_is_heard():
    watch_check = WatchCheck()
    watch_check.saw_event(job(1))
    assert (watch_check.missed([job(1)]), watch_check.stalled) == ([], False)
    assert (watch_check.missed([job(2)]), watch_check.stalled) == ([job(2)], False)
    assert (watch_check.missed([job(3)]), watch_check.stalled) == ([job(3)], True)
    watch_check.saw_event(job(3))
    assert not watch_check.stalled


def test_events_that_are_merely_late_are_not():
    watch_check = WatchCheck()
    for generation in (1, 2, 3):
        assert (watch_check.missed([job(generation)]), watch_check.stalled) == ([job(generation)], False)
        watch_check.saw_event(job(generation))


def test_a_job_that_comes_while_the_list_is_on_its_way_is_remembered_and_one_that_went_is_not():
    watch_check = WatchCheck()
    watch_check.saw_event(job(1))
    watch_check.missed([])
    assert watch_check.missed([job(1)]) == []
    watch_check.missed([])
    watch_check.missed([])
    assert watch_check.missed([job(1)]) == [job(1)]
