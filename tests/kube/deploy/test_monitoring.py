"""The dashboard and the alerts, evaluated by a real Prometheus that scrapes a real scheduler."""

import json
import math
import re
import time
from functools import partial
from urllib.error import HTTPError, URLError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

from support.kube.chart import CHART, render
from support.kube.cluster import GPU, NAMESPACE, node, pod
from support.kube.plane import HOST, find_binary, free_ports, run, wait_for
from support.kube.scheduler import priority_class, wait_until_told

DASHBOARD = json.loads((CHART / "dashboard.json").read_text())
TARGETS = [(p["title"], target) for p in DASHBOARD["panels"] for target in p.get("targets", ())]
VARIABLES = {each["name"]: each for each in DASHBOARD["templating"]["list"]}
CHOSEN = {
    "$namespace": NAMESPACE,
    "$tenant": VARIABLES["tenant"]["allValue"],
    "$resource": VARIABLES["resource"]["current"]["value"],
    "$__rate_interval": "5m",
    "$__range": "1h",
}
POLICY = """
aging: 1s
classes: {low: {max_runtime: 1h}}
tenants: {lab: {}, web: {guarantee: {GPU: 4}, limit: {GPU: 6}}}
"""


def filled(query):
    return re.sub(r"\$\w+", lambda match: CHOSEN[match[0]], query)


class Prometheus:
    def __init__(self, plane, folder, target):
        self._plane, (self._port,) = plane, free_ports(1)
        objects = render(NAMESPACE, prometheusRule={"enabled": True})
        [self.rules] = (each["spec"] for each in objects if each["kind"] == "PrometheusRule")
        (folder / "rules.json").write_text(json.dumps(self.rules))
        targets = {"targets": [f"{HOST}:{target}"], "labels": {"namespace": NAMESPACE}}
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.json"],
            "scrape_configs": [{"job_name": "apportion", "static_configs": [targets]}],
        }
        (folder / "prometheus.json").write_text(json.dumps(config))
        plane.start(
            "prometheus",
            f"--config.file={folder / 'prometheus.json'}",
            f"--storage.tsdb.path={folder / 'series'}",
            f"--web.listen-address={HOST}:{self._port}",
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._plane.stop("prometheus")

    def query(self, text):
        """The labels and value of each series that has a number. None while it is starting."""
        url = f"http://{HOST}:{self._port}/api/v1/query?{urlencode({'query': text})}"
        try:
            with build_opener(ProxyHandler({})).open(url) as answer:
                found = json.load(answer)["data"]["result"]
        except HTTPError as error:
            with error:
                assert error.code == 503, (text, error.read())
            return None
        except URLError:
            return None
        series = ((each["metric"], float(each["value"][1])) for each in found)
        return [each for each in series if not math.isnan(each[1])]

    def wait(self, text):
        return wait_for(partial(self.query, text), f"data for {text}")


def test_promtool_takes_every_query(tmp_path):
    rules = [{"record": f"q{n}", "expr": filled(t["expr"])} for n, (_, t) in enumerate(TARGETS)]
    (file := tmp_path / "rules.json").write_text(
        json.dumps({"groups": [{"name": "all", "rules": rules}]})
    )
    assert f"{len(TARGETS)} rules found" in run(find_binary("promtool"), "check", "rules", file)


@pytest.mark.usefixtures("kubelet")
def test_every_query_and_every_alert_finds_its_data(cluster, scheduler, tmp_path):
    low = {"namespace": "lab", "gpus": 4, "priorityClassName": "low"}
    cluster.create(node("n1", gpus=8), priority_class("low", 1), pod("a", **low), pod("b", **low))
    scheduler.start(POLICY)
    with Prometheus(cluster.plane, tmp_path, scheduler.port) as prometheus:
        prometheus.wait(f'apportion_borrowed_resource_seconds_total{{resource="{GPU}"}} > 0')
        cluster.create(pod("owner", namespace="web", gpus=4))
        cluster.wait_until_bound("owner", "web")
        cluster.create(pod("next", **low))
        wait_until_told(cluster, "next", "start_by", "lab")
        scheduler.write_policy("nonsense: 1")
        prometheus.wait('ALERTS{alertname="ApportionPolicyRefused"}')
        prometheus.wait("apportion_promises > 0")
        cluster.create(pod("small", namespace="web"))  # A rate needs a second start.

        exported = re.findall(r"# TYPE (\w+)", scheduler.get("/metrics"))
        shown = {}
        for title, target in TARGETS:
            query = filled(target["expr"])
            assert set(re.findall(r"apportion_\w+?(?=(?:_bucket)?{)", query)) <= set(exported)
            shown[title, target["refId"]] = series = prometheus.wait(query)
            grouped = ", ".join(re.findall(r"by \((.*?)\)", query))
            named = set(re.findall(r"\w+", f"{grouped} {legend_labels(target)}")) - {"le"}
            assert named <= {name for labels, _ in series for name in labels}, title

        def above_zero(title, query="A"):
            return [labels for labels, value in shown[title, query] if value > 0]

        lab = {"tenant": "lab", "class": "low"}
        assert lab in above_zero("Hours in this range", "A")
        assert above_zero("Hours in this range", "B") == [lab]
        assert above_zero("Hours in this range", "C") == [lab]
        assert above_zero("Victims") == [{"tenant": "lab", "reason": "reclaim"}]
        assert above_zero("Faults") == []
        assert shown["The whole cluster", "A"] == shown["The whole cluster", "B"] == [({}, 8)]
        assert shown["Use against guarantee and limit", "C"] == [({"tenant": "web"}, 6)]

        for name in ("namespace", "tenant", "resource"):
            match = re.fullmatch(r"label_values\((.+), (\w+)\)", VARIABLES[name]["query"])
            values = [labels[match[2]] for labels, _ in prometheus.wait(filled(match[1]))]
            assert any(re.fullmatch(CHOSEN[f"${name}"], value) for value in values)
        for rule in prometheus.rules["groups"][0]["rules"]:
            assert prometheus.query(rule["expr"]) is not None
            for selector in re.findall(r"apportion_\w+(?:{.*?})?", rule["expr"]):
                assert prometheus.query(selector), selector


def test_no_second_is_counted_twice_across_a_change_of_leader(cluster, scheduler, standby):
    def used(replica):
        return replica.metric("used_resource_seconds_total", resource=GPU)

    cluster.create(node("n1"))
    scheduler.start()
    standby.launch()
    wait_for(lambda: standby.get("/readyz"))
    began = int(time.time())
    cluster.create(pod("a", gpus=1))
    wait_for(lambda: used(scheduler) >= 3)
    assert used(standby) == 0
    before = used(scheduler)
    scheduler.stop()
    after = wait_for(lambda: used(standby))
    assert before + after <= time.time() - began


def legend_labels(target):
    return " ".join(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
