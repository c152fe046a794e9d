import contextlib
import multiprocessing
import sys

from gymfleet.raycompat import shared


def test_a_fork_does_not_take_its_parents_closed_connection_for_a_shutdown():
    # Ray is not connected here, as while a connection is being renewed.
    with shared.holding("a cluster", contextlib.nullcontext, None):
        assert shared.was_shut_down()
        child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(shared.was_shut_down()))
        child.start()
        child.join()
    assert (child.exitcode, shared.was_shut_down()) == (0, False)
