import subprocess
import sys

import pytest

SIGNAL_IN_A_FINALIZER = """
import signal, sys
from gymfleet.process.waiting import Wait
from gymfleet.process.signals import interrupt_on_signals

class Doomed:
    def __del__(self):
        signal.raise_signal(getattr(signal, sys.argv[1]))

interrupt_on_signals()
Doomed()
try:
    Wait(None).check(str)
except KeyboardInterrupt:
    print("stopped")
"""


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_signal_that_lands_in_a_finalizer_still_stops_the_program(name):
    result = subprocess.run(
        [sys.executable, "-c", SIGNAL_IN_A_FINALIZER, name], capture_output=True, text=True
    )
    assert (result.stdout, result.stderr) == ("stopped\n", "")
