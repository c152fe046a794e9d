"""`make test-images` fills the test cluster's cache. It needs only pytest and psutil."""

import os

from tests.cluster.harness.own import prepare
from tests.support.machine import outside_pytest

if "GYMFLEET_TEST_KUBECONFIG" not in os.environ:
    with outside_pytest():
        prepare()
