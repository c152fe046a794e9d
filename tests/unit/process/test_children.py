import logging
import sys
import time

import pytest

from gymfleet.process.children import Child, output_log


class SlowLog(logging.Handler):
    def emit(self, record):
        time.sleep(0.01)


@pytest.fixture
def slow_log():
    handler = SlowLog()
    output_log.addHandler(handler)
    output_log.setLevel(logging.INFO)
    yield
    output_log.setLevel(logging.NOTSET)
    output_log.removeHandler(handler)


@pytest.mark.usefixtures("slow_log")
def test_the_tail_of_an_ended_child_has_its_last_words_however_slow_the_log_is():
    child = Child("loud", [sys.executable, "-c", "print('noise\\n' * 150 + 'the cause', end='')"])
    child.process.wait()
    child.stop()
    assert child.tail.endswith("noise\nthe cause")
