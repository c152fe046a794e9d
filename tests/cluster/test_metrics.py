"""A real Prometheus finds its targets as the chart's PodMonitors say, and answers the dashboard's queries."""

import json
import math
import re
import sys
from urllib.parse import urlencode

import yaml

from tests.cluster.harness.cluster import CHART, needs_own_cluster
from tests.support import conda
from tests.support.jobs import job_body
from tests.support.paths import ROOT
from tests.support.waiting import wait_for

ADDRESS = "127.0.0.1:9090"
ASK = """
import json, sys, urllib.request
print(json.dumps([json.load(urllib.request.urlopen(url))["data"]["result"] for url in sys.argv[1:]]))
"""


def scrape_config(monitor, kubeconfig):
    """As the Prometheus Operator makes one from a PodMonitor."""

    def label(name):
        return re.sub(r"\W", "_", name)

    spec, pod = monitor["spec"], "__meta_kubernetes_pod"
    kept = {f"{pod}_label_{label(name)}": value for name, value in spec["selector"]["matchLabels"].items()}
    kept[f"{pod}_container_port_name"] = spec["podMetricsEndpoints"][0]["port"]
    copied = {"__meta_kubernetes_namespace": "namespace", f"{pod}_name": "pod"}
    copied |= {f"{pod}_label_{label(name)}": label(name) for name in spec.get("podTargetLabels", ())}
    return {
        "job_name": monitor["metadata"]["name"],
        "kubernetes_sd_configs": [{"role": "pod", "kubeconfig_file": kubeconfig}],
        "relabel_configs": [
            *({"action": "keep", "source_labels": [name], "regex": value} for name, value in kept.items()),
            *({"source_labels": [name], "target_label": target} for name, target in copied.items()),
        ],
    }


def documented_metrics():
    section = (ROOT / "docs/operating.md").read_text().partition("## Metrics and logs")[2]
    cells = [line.split("|")[1] for line in section.splitlines() if line.startswith("| `gymfleet_")]
    return re.findall(r"gymfleet_\w+", " ".join(cells))


@needs_own_cluster
def test_every_documented_metric_is_scraped_and_every_panel_has_data(namespace, tmp_path):
    def ask(queries):
        urls = (f"http://{ADDRESS}/api/v1/query?{urlencode({'query': query})}" for query in queries)
        answer = cluster.run(sys.executable, "-c", ASK, *urls, check=False).stdout
        results = json.loads(answer) if answer else [[]] * len(queries)
        return {
            query: [float(it["value"][1]) for it in found]
            for query, found in zip(queries, results, strict=True)
        }

    def unanswered():
        return [query for query, values in ask(queries).items() if not values or any(map(math.isnan, values))]

    cluster = namespace.cluster
    env = {"factory": "sample_envs:Walk", "kwargs": {"step_seconds": 0.05}}
    namespace.apply(
        job_body(env=env, source=namespace.add_samples(), collect={"episodes": 10**6}, summaryOnly=True)
    )
    values = ["--set=podMonitor.enabled=true", "--set=dashboard.enabled=true"]
    made = [
        it
        for it in yaml.safe_load_all(cluster.run("helm", "template", "gymfleet", CHART, *values).stdout)
        if it
    ]
    [dashboard] = (json.loads(it["data"]["gymfleet.json"]) for it in made if it["kind"] == "ConfigMap")
    scrapes = [scrape_config(it, cluster.env["KUBECONFIG"]) for it in made if it["kind"] == "PodMonitor"]
    (tmp_path / "config.yaml").write_text(
        yaml.safe_dump({"global": {"scrape_interval": "1s"}, "scrape_configs": scrapes})
    )

    panels = {panel["title"]: panel["targets"][0]["expr"] for panel in dashboard["panels"]}
    lists = [
        re.fullmatch(r"label_values\((.*), (\w+)\)", it["query"])
        for it in dashboard["templating"]["list"][1:]
    ]
    given = [*panels.values(), *(f'count({{{it[2]}!=""}} and {it[1]})' for it in lists)]
    chosen = {"$__rate_interval": "8s", "$namespace": namespace.name, "$job": "job"}
    queries = [re.sub(r"\$\w+", lambda match: chosen[match[0]], query) for query in given]
    by_title = dict(zip(panels, queries, strict=False))
    assert len(documented_metrics()) == 10
    queries += [f'{{__name__=~"{name}(_bucket)?"}}' for name in documented_metrics()]
    options = [f"--config.file={tmp_path}/config.yaml", f"--storage.tsdb.path={tmp_path}/data"]
    with cluster.started(
        conda.install("prometheus", "prometheus"), f"--web.listen-address={ADDRESS}", *options
    ) as (_, said):
        wait_for(lambda: not unanswered(), lambda: f"{unanswered()}\n{said()}", 240, period=1)
        [[step], [leaders]] = ask(
            [by_title["Time for a step"], by_title["Operator: replicas that lead"]]
        ).values()
    assert (0.05 <= step < 5, leaders) == (True, 1)
