import subprocess

import pytest

from tests.support import tutorial


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, f"{command[-1]}\n{result.stdout}\n{result.stderr}"
    return result.stdout


@pytest.mark.slow
def test_the_tutorials_commands_print_what_it_shows(tmp_path):
    tutorial.follow(tutorial.local_steps(), tmp_path, run)
