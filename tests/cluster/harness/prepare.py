"""`make test-images` fills the test cluster's cache. It needs only pytest and psutil."""

from tests.cluster.harness.own import prepare

prepare()
