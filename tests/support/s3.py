"""A real S3 server, MinIO, on an address of the tests' own."""

import os
import subprocess
import sys

from tests.cluster.harness.layout import CACHE
from tests.support import conda
from tests.support.waiting import wait_for

BUCKET = "results"
KEYS = {"AWS_ACCESS_KEY_ID": "gymfleet-tests", "AWS_SECRET_ACCESS_KEY": "a-key-for-tests-only"}
_PREFIX = CACHE / "minio"
_ASK = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1], timeout=5)"


def install_minio():
    conda.install("minio", "minio-server")


class S3Server:
    """It has one empty bucket. Start it only in a network that has no route out."""

    def __init__(self, folder, address="127.0.0.1:9000", prefix=()):
        """`prefix` leads a command into the network that has the address."""
        self._address, self._prefix = address, list(prefix)
        self._folder, self.endpoint = folder, f"http://{self._address}"
        self.variables = KEYS | {"AWS_ENDPOINT_URL": self.endpoint}
        (folder / "data" / BUCKET).mkdir(parents=True)

    def start(self):
        user, password = KEYS.values()
        env = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "HOME": str(self._folder)}
        env |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "PATH": os.environ["PATH"]}
        command = [
            _PREFIX / "bin/minio",
            "server",
            "--quiet",
            f"--address={self._address}",
            self._folder / "data",
        ]
        self.process = subprocess.Popen([*self._prefix, *command], env=env, stdout=subprocess.DEVNULL)
        wait_for(self._is_ready, "MinIO to start")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def _is_ready(self):
        ask = [sys.executable, "-c", _ASK, f"{self.endpoint}/minio/health/cluster"]
        return (
            subprocess.run(
                [*self._prefix, *ask], env={"PATH": os.environ["PATH"]}, capture_output=True
            ).returncode
            == 0
        )
