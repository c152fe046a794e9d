"""`python -m gymfleet.agent [SCRATCH_FOLDER]`. SIGTERM drains it, and SIGINT stops it at once."""

import logging
import os
import signal
import sys
from pathlib import Path

from gymfleet.logs import start_logging
from gymfleet.process.assignment import NodeResources, assigned_head, assigned_job
from gymfleet.process.children import output_log
from gymfleet.process.signals import call_on_signals
from gymfleet.spec import names
from gymfleet.spec.names import LOOPBACK
from gymfleet.worker.agent import Agent
from gymfleet.worker.status_server import Route, serve_status


def main(scratch: str = names.POD_SCRATCH) -> None:
    """Runs a worker until it is told to stop."""
    job, resources = assigned_job(), NodeResources.from_environment()
    log_format, pod = (
        os.environ.get(names.LOG_FORMAT_VARIABLE, "text"),
        os.environ.get(names.WORKER_VARIABLE, ""),
    )
    start_logging(log_format, namespace=job.metadata.namespace, job=job.metadata.name, pod=pod)
    if log_format == "json":
        output_log.setLevel(logging.INFO)
    agent = Agent(job, resources, assigned_head(), Path(scratch))
    call_on_signals(lambda number: agent.stop(at_once=number != signal.SIGTERM))
    if resources.ip != LOOPBACK:
        routes: dict[str, Route] = {
            "status": lambda _: (200, agent.report().only_counts()),
            "ready": lambda _: (200 if agent.state().ready else 503, "{}"),
            "metrics": lambda _: (200, agent.activity.metrics()),
        }
        with_key: dict[str, Route] = {
            "status": lambda _: (200, agent.report().model_dump_json()),
            "faults": agent.fault_log.route,
        }
        serve_status(resources.ip, routes, with_key)
    agent.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
