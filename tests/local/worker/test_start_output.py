"""A simulator that dies while starting leaves its reason only in its output."""

import pytest

from gymfleet import Fault
from tests.local.commands import Run
from tests.local.supervised import supervised
from tests.support.jobs import unruly, write_job
from tests.support.waiting import wait_for


def test_the_fault_that_makes_a_worker_unfit_is_the_reported_one_with_its_output():
    with supervised(env=unruly({"build": "segfault"})) as worker:
        unfit = wait_for(lambda: worker.supervisor.failures.unfit, "the worker to give up", period=0.02)
    assert unfit in worker.faults
    assert unfit.headline.endswith("its last output: about to segfault")


@pytest.mark.slow
def test_a_run_has_the_output_in_its_error_and_its_stored_report(tmp_path):
    (tmp_path / "loud.py").write_text("import os\nos.write(2, b'no libbar.so')\nos._exit(3)\n")
    job = write_job(tmp_path, env={"factory": "loud:make"}, collect={"episodes": 1})
    result = Run(job, "--output=out", cwd=tmp_path).finish()
    assert (result.status, "its last output: no libbar.so" in result.stderr) == (1, True), result
    [report] = tmp_path.glob("out/faults/*.json")
    assert Fault.read(report).output == "no libbar.so"
