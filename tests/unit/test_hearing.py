from gymfleet_operator.hearing import Hearing


def job(generation, uid="a"):
    return {"uid": uid, "generation": generation}


def test_a_change_that_two_audits_missed_is_deafness_until_it_is_heard():
    hearing = Hearing()
    hearing.note(job(1))
    assert (hearing.missed([job(1)]), hearing.deaf) == ([], False)
    assert (hearing.missed([job(2)]), hearing.deaf) == ([job(2)], False)
    assert (hearing.missed([job(3)]), hearing.deaf) == ([job(3)], True)
    hearing.note(job(3))
    assert not hearing.deaf


def test_events_that_are_merely_late_are_not():
    hearing = Hearing()
    for generation in (1, 2, 3):
        assert (hearing.missed([job(generation)]), hearing.deaf) == ([job(generation)], False)
        hearing.note(job(generation))


def test_a_job_that_comes_while_the_list_is_on_its_way_is_remembered_and_one_that_went_is_not():
    hearing = Hearing()
    hearing.note(job(1))
    hearing.missed([])
    assert hearing.missed([job(1)]) == []
    hearing.missed([])
    hearing.missed([])
    assert hearing.missed([job(1)]) == [job(1)]
