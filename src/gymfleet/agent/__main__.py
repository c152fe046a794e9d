"""`python -m gymfleet.agent [SCRATCH_FOLDER]`"""

import logging
import sys
from pathlib import Path

from gymfleet.agent.agent import Agent
from gymfleet.host.assignment import LOOPBACK, Share, assigned_head, assigned_job
from gymfleet.host.signals import stop_on_signals
from gymfleet.host.status_server import serve_status
from gymfleet.spec import names
from gymfleet.spec.reports import WorkerReport


def _report(agent: Agent) -> tuple[int, str]:
    state = agent.state()
    message = f"{state.field}: {state.message}" if state.field else state.message
    return 200, WorkerReport(ready=state.ready, reason=state.reason, message=message).model_dump_json()


def main(scratch: str = names.POD_SCRATCH) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    share = Share.from_environment()
    agent = Agent(assigned_job(), share, assigned_head(), Path(scratch), stop_on_signals())
    if share.ip != LOOPBACK:
        routes = {
            "/status": lambda: _report(agent),
            "/ready": lambda: (200 if agent.state().ready else 503, "{}"),
        }
        serve_status(share.ip, routes)
    agent.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
