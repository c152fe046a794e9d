"""Runs `gymfleet` as a user would, and looks at the processes that come of it."""

import contextlib
import json
import os
import subprocess
import tempfile
from dataclasses import dataclass

import psutil

from tests.support.paths import GYMFLEET


@dataclass
class Finished:
    status: int
    stdout: str
    stderr: str

    @property
    def summary(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout)

    @property
    def last_line(self):
        return self.stderr.splitlines()[-1]


class Run:
    def __init__(self, *args, cwd, env=None, program=GYMFLEET, command="run", stdin=None):
        # Files, since a pipe would stay open in any process that was wrongly left behind.
        self._outputs = [tempfile.TemporaryFile("w+") for _ in range(2)]  # noqa: SIM115
        stdout, stderr = self._outputs
        self.process = subprocess.Popen(
            [program, command, *map(str, args)],
            cwd=cwd,
            env=os.environ | (env or {}),
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )

    @property
    def stderr_so_far(self):
        return os.pread(self._outputs[1].fileno(), 2**20, 0).decode()

    def finish(self):
        status = self.process.wait(400)
        texts = []
        for output in self._outputs:
            with output:
                output.seek(0)
                texts.append(output.read())
        return Finished(status, *texts)


def descendants(containing=""):
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE and containing in " ".join(process.cmdline()):
                found.append(process)
    return found


def listening_addresses():
    addresses = set()
    for process in descendants():
        with contextlib.suppress(psutil.NoSuchProcess):
            addresses |= {
                c.laddr.ip for c in process.net_connections("tcp") if c.status == psutil.CONN_LISTEN
            }
    return {address.removeprefix("::ffff:") for address in addresses}
