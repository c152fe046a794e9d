"""`python -m gymfleet_operator --worker-image IMAGE`"""

import argparse
import json
import logging
from collections.abc import Callable

import kopf
from prometheus_client import start_http_server
from pydantic import ValidationError

from gymfleet.logs import LOG_FORMATS, start_logging
from gymfleet.spec import names
from gymfleet.spec.base import Model
from gymfleet.spec.pods import JobDefaults
from gymfleet.spec.problems import explain
from gymfleet.spec.status import Pinned
from gymfleet_operator.controller.handlers import registry_for
from gymfleet_operator.controller.settings import Settings
from gymfleet_operator.manifests.access import Peers


def _json_of(model: type[Model]) -> Callable[[str], Model]:
    def as_json(text: str) -> Model:
        try:
            return model.model_validate(json.loads(text))
        except ValidationError as error:
            raise argparse.ArgumentTypeError("; ".join(map(str, explain(error, model)))) from None

    return as_json


def main() -> None:
    """Reads the flags, and runs the operator until it is stopped."""
    parser = argparse.ArgumentParser(prog="gymfleet-operator")
    parser.add_argument("--worker-image", required=True, help="for jobs that name no image")
    parser.add_argument("--image-pull-secret", action="append", default=[], help="for every job's pods")
    parser.add_argument(
        "--job-defaults",
        type=_json_of(JobDefaults),
        default=JobDefaults(),
        help="the chart's jobDefaults, as JSON",
    )
    parser.add_argument("--assigned-user-ids", action="store_true", help="leave pods' user to the cluster")
    parser.add_argument("--namespace", action="append", default=[], help="to watch; by default, all")
    parser.add_argument("--lease", metavar="NAMESPACE/NAME", help="work only while holding this Lease")
    parser.add_argument("--health-ip", default="127.0.0.1", help="where /healthz and /metrics listen")
    parser.add_argument("--role", help="its ClusterRole or Roles, which own the disruption budgets")
    parser.add_argument("--network-policy", type=_json_of(Peers), help="clients and monitors, as JSON")
    parser.add_argument("--log-format", choices=LOG_FORMATS, default="text", help="also of new jobs' agents")
    args = parser.parse_args()
    start_logging(args.log_format)
    for chatty in ("aiohttp.access", "kopf.activities.probe", "kopf.objects"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    pinned = Pinned(
        image=args.worker_image,
        image_pull_secrets=args.image_pull_secret,
        job_defaults=args.job_defaults.plain() or None,
        assigned_user_ids=args.assigned_user_ids or None,
        log_format=None if args.log_format == "text" else args.log_format,
    )
    settings = Settings(pinned, args.namespace, args.lease, args.role, args.network_policy)
    start_http_server(names.OPERATOR_METRICS_PORT, args.health_ip)
    kopf.run(
        registry=registry_for(settings),
        clusterwide=not args.namespace,
        namespaces=args.namespace,
        standalone=True,
        liveness_endpoint=f"http://{names.url_host(args.health_ip)}:{names.OPERATOR_HEALTH_PORT}/healthz",
    )


if __name__ == "__main__":
    main()
