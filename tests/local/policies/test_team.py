"""What runs for the members of a team."""

import contextlib
from pathlib import Path

from gymfleet.policies.packing import Endpoint
from gymfleet.policies.served.process import ServerProcess
from gymfleet.policies.team import TeamHost
from tests.local.commands import descendants
from tests.local.policies.test_served import free_port
from tests.support.waiting import wait_for


def sleeping_server(url, seconds):
    server = Endpoint("openpi", url, timeout_seconds=0, start_seconds=1)
    return ServerProcess(server, ["sleep", seconds], free_port(), Path.cwd())


def test_a_server_that_hangs_does_not_end_its_teammates_server():
    hosts = {"a": sleeping_server("ws://hung", "601"), "b": sleeping_server("ws://well", "602")}
    with contextlib.closing(TeamHost(hosts)) as team:
        team.tend({0})
        wait_for(lambda: descendants("sleep 601") and descendants("sleep 602"), "both servers", timeout=20)
        team.note(answered=False, missed=True, timed_out="ws://hung")
        assert not descendants("sleep 601")
        assert descendants("sleep 602")
