"""`python -m gymfleet_operator --worker-image IMAGE`"""

import argparse
import json
import logging

import kopf
from pydantic import ValidationError

from gymfleet.spec.pods import JobDefaults
from gymfleet.spec.problems import explain
from gymfleet.spec.status import Pinned
from gymfleet_operator.api import Object, url_host
from gymfleet_operator.handlers import registry_for


def job_defaults(text: str) -> Object | None:
    try:
        return JobDefaults.model_validate(json.loads(text)).plain() or None
    except ValidationError as error:
        raise argparse.ArgumentTypeError("; ".join(map(str, explain(error, JobDefaults)))) from None


def main() -> None:
    parser = argparse.ArgumentParser(prog="gymfleet-operator")
    parser.add_argument("--worker-image", required=True, help="for jobs that name no image")
    parser.add_argument("--image-pull-secret", action="append", default=[], help="for every job's pods")
    parser.add_argument("--job-defaults", type=job_defaults, help="the chart's jobDefaults, as JSON")
    parser.add_argument("--namespace", action="append", default=[], help="to watch; by default, all")
    parser.add_argument("--lease", metavar="NAMESPACE/NAME", help="work only while holding this Lease")
    parser.add_argument("--health-ip", default="127.0.0.1", help="where /healthz listens, on port 8080")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    for chatty in ("aiohttp.access", "kopf.activities.probe"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    pinned = Pinned(
        image=arguments.worker_image,
        image_pull_secrets=arguments.image_pull_secret,
        job_defaults=arguments.job_defaults,
    )
    kopf.run(
        registry=registry_for(pinned, arguments.namespace, arguments.lease),
        clusterwide=not arguments.namespace,
        namespaces=arguments.namespace,
        standalone=True,
        liveness_endpoint=f"http://{url_host(arguments.health_ip)}:8080/healthz",
    )


if __name__ == "__main__":
    main()
