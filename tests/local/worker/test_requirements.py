"""`spec.requirements`, installed by the real pip."""

import subprocess

import pytest

from gymfleet.errors import FleetError
from gymfleet.worker.requirements import python_with
from tests.support.wheels import write_wheel

pytestmark = pytest.mark.slow


def test_files_that_requirements_include_are_found_in_source(tmp_path):
    (source := tmp_path / "my code").mkdir()
    write_wheel(source)
    (source / "requirements.txt").write_text("--no-index\n--find-links .\ntiny\n")
    (source / "pins.txt").write_text("tiny==2\n")
    python = python_with(["-r requirements.txt  # as on a laptop"], tmp_path, source)
    assert subprocess.check_output([python, "-c", "import tiny; print(tiny.ACTION)"]) == b"0.25\n"
    with pytest.raises(FleetError, match=r"conflict|tiny==2"):
        python_with(["--requirement=requirements.txt", "-c 'pins.txt'"], tmp_path, source)
