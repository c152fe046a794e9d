import pytest

from tests.support.paths import ROOT


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """There is one test cluster, so its tier stays in one process. The others share the second."""
    for item in items:
        in_cluster = item.path.is_relative_to(ROOT / "tests/cluster")
        item.add_marker(pytest.mark.xdist_group("cluster" if in_cluster else "machine"))
