import collections
import gc
import os

import psutil
import pytest

from tests.support.paths import ROOT

# Idle threads of numpy and torch would spin, on a core that another test needs.
os.environ |= {"OPENBLAS_THREAD_TIMEOUT": "4", "OMP_WAIT_POLICY": "PASSIVE"}
_seconds = collections.Counter()


def _group(path):
    """The tests of one group share a cluster or a fleet, so one process takes them all."""
    tier, *inside = path.relative_to(ROOT / "tests").parts
    return tier if tier == "cluster" else f"{tier}/{inside[0]}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item.path)))


def pytest_collection_finish():
    # Simulators and policies walk the heap, which by now has torch and every other library of the tests.
    gc.freeze()


def pytest_sessionstart():
    psutil.cpu_percent()  # the next call gives the mean since this one


def pytest_runtest_logreport(report):
    _seconds[_group(ROOT / report.fspath)] += report.duration


def pytest_terminal_summary(terminalreporter, config):
    if config.option.durations:
        terminalreporter.section(f"seconds by group, with the machine's CPU {psutil.cpu_percent():.0f}% busy")
        for group, seconds in _seconds.most_common():
            terminalreporter.line(f"{seconds:5.0f} {group}")
