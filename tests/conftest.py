import pytest

from tests.support.paths import ROOT


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A process takes a whole group. The largest go first, so the cluster tier starts at once."""
    for item in items:
        tier, *inside = item.path.relative_to(ROOT / "tests").parts
        item.add_marker(pytest.mark.xdist_group(inside[0] if tier == "local" else tier))
