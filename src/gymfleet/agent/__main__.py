"""`python -m gymfleet.agent [SCRATCH_FOLDER]`"""

import logging
import sys
from pathlib import Path

from gymfleet.agent.agent import Agent
from gymfleet.host.assignment import LOOPBACK, Share, assigned_head, assigned_job
from gymfleet.host.signals import stop_on_signals
from gymfleet.host.status_server import Route, serve_status
from gymfleet.spec import names


def main(scratch: str = names.POD_SCRATCH) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    share = Share.from_environment()
    agent = Agent(assigned_job(), share, assigned_head(), Path(scratch), stop_on_signals())
    if share.ip != LOOPBACK:
        routes: dict[str, Route] = {
            "status": lambda _: (200, agent.report().model_dump_json()),
            "ready": lambda _: (200 if agent.state().ready else 503, "{}"),
            "faults": agent.fault_log.route,
        }
        serve_status(share.ip, routes)
    agent.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
