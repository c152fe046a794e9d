import contextlib

import psutil
import pytest

from gymfleet.process.reaper import adopt_orphans
from gymfleet.worker.display import start_display
from tests.cluster.harness.cgroups import as_one_rival
from tests.local.commands import descendants
from tests.local.network import Network
from tests.support import conda
from tests.support.machine import require_packages


@pytest.fixture(scope="package", autouse=True)
def network():
    # Whatever a run leaves behind then stays among our descendants, where a test can see it.
    adopt_orphans()
    network = Network()
    with as_one_rival():
        yield network
    network.leave()


@pytest.fixture(scope="package")
def xvfb(network):
    """And Mesa, for both software modes."""
    with network.opened():
        require_packages(
            {
                "xvfb": "Xvfb",
                "libgl1": "/usr/lib*/*/libGL.so.1",
                "libegl1": "/usr/lib*/*/libEGL.so.1",
                "libegl-mesa0": "/usr/lib*/*/libEGL_mesa.so.0",
                "libopengl0": "/usr/lib*/*/libOpenGL.so.0",
                "libgl1-mesa-dri": "/usr/lib*/*/dri/swrast_dri.so",
            }
        )


@pytest.fixture
def leftovers():
    """Lists the processes that this test has caused and that are still there, and ends them after it."""
    before = set(descendants())
    yield lambda: set(descendants()) - before
    for process in set(descendants()) - before:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture(scope="package")
def python_310(network):
    """Python 3.10.12 with mlagents-envs, and so with numpy 1.23. It stays between runs."""
    requirements = ["mlagents-envs==1.1.0", "gymnasium==1.2.2", "msgpack"]
    with network.opened():
        prefix = conda.environment("python-3.10.12", ["python=3.10.12", "pip"], requirements)
    return str(prefix / "bin/python")


@pytest.fixture(scope="package")
def display(xvfb, tmp_path_factory):
    child, variables = start_display(tmp_path_factory.mktemp("display"), echo=False)
    yield variables
    child.stop()
