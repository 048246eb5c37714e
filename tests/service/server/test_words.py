"""Whoever has no Kubernetes reads none of its words."""

import json
import re

import pytest

from support.service.server import Puppet, submission

FOREIGN = re.compile(
    r"\bpods?\b|namespace|PodGroup|PodDisruption|taint|nodeSelector|DaemonSet|PriorityClass"
    r"|ResourceQuota|Kubernetes|the input|owner",
    re.IGNORECASE,
)
POLICY = """
version: 1
classes:
  low: {priority: 1}
  fixed: {priority: 1, preemptible: false}
  high: {priority: 9}
  system: {priority: 2000000000}
"""


def told(server, name, reason):
    job = server.job_when(name, reason=reason)
    story = server.ok("GET", f"/v1/jobs/lab/{name}/explain")["story"]
    said = " ".join([job["message"], story["remedy"], *story["decision"], *story["facts"]])
    assert not FOREIGN.search(said), said
    return said


def test_reasons_speak_of_jobs_and_tasks(serve):
    server = serve(policy=POLICY)
    server.submit("gang", tasks=3, class_name="system")
    assert "no node has joined" in told(server, "gang", "shape")
    agent = Puppet(server, resources={"cpu": 8000, "pods": 2})
    agent.sync()
    server.submit("picky", node_selector={"disk": "ssd"})
    assert "1 excluded by its `node_selector`" in told(server, "picky", "constraint")
    assert "starts 3 tasks at once" in told(server, "gang", "shape")
    server.submit("pair", tasks=2, class_name="fixed")
    agent.take("lab/pair/0")
    server.submit("third")
    assert "short of 1 task slot" in told(server, "third", "capacity")
    server.submit("urgent", tasks=2, class_name="high")
    assert "one of 2 protected tasks" in told(server, "urgent", "protected")


def test_a_budget_is_no_pod_disruption_budget(serve):
    server = serve(policy=POLICY)
    server.submit("kept", class_name="low", budget="web", max_unavailable=0)
    Puppet(server, cpus=1).take("lab/kept")
    server.submit("urgent", class_name="high")
    assert "jobs of the budget lab/web" in told(server, "urgent", "disruption_budget")


def test_a_name_is_not_reworded(serve):
    server = serve()
    Puppet(server, "pod").sync()
    server.submit("pods", "pod", tasks=3)
    message = server.job_when("pods", "pod", reason="shape")["message"]
    assert "gang pod/pods starts 3 tasks" in message


@pytest.mark.parametrize("amount", ["16GB", 0])
def test_refusals(serve, amount):
    server = serve(policy="version: 1\nrefuse_unfit: true\n")
    Puppet(server, resources={"cpu": 1000, "pods": 1}).sync()
    job = submission("a", tasks=2, resources={"memory": amount})
    answer = server.request("POST", "/v1/jobs", job)
    assert answer.status in (400, 422)
    assert not FOREIGN.search(answer.body["message"])


def test_a_verification(serve):
    server = serve(policy=POLICY)
    server.submit("a", class_name="low")
    Puppet(server).take("lab/a")
    text = f"{POLICY}  bare: {{}}\naging: 1h\ntenants: {{lab: {{classes: [low]}}}}"
    found = server.ok("POST", "/v1/policy", {"text": text, "dry_run": True})["verification"]
    assert found["warnings"]
    said = [found[part] for part in ("warnings", "notes", "assumes")]
    said += [(each["message"], each["fix"]) for each in found["results"]]
    assert not FOREIGN.search(json.dumps(said).replace("other-namespace", "")), said
