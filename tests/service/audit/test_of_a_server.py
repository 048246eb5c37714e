"""The audit beside a live server, whose own records it must understand."""

import json
import subprocess
import sys

from support.service.server import Puppet
from support.waiting import until

POLICY = "version: 1\nclasses: {once: {retries: 0}, urgent: {priority: 9}}"


def test_a_preemption_a_drain_and_a_restart_are_audited(serve, tmp_path):
    server = serve(policy=POLICY)
    agent, pair = Puppet(server, cpus=2), ["lab/pair/0", "lab/pair/1"]

    def stop_the_pair():
        for task in pair:
            agent.await_stop(task)
        for task in pair:
            agent.end(task, "stopped")

    server.submit("pair", class_name="once", tasks=2)
    agent.take(pair[1])
    server.submit("fix", "web", class_name="urgent")
    stop_the_pair()
    agent.take("web/fix")
    server.restart()
    until(server.leads, "the server to lead")
    agent.end("web/fix")
    agent.take(pair[1])
    server.ok("POST", "/v1/nodes/n1/drain")
    stop_the_pair()
    server.ok("POST", "/v1/jobs/lab/pair/cancel")

    flags = ["--state", server.state, "--workload", tmp_path / "jobs.csv", "--output", "json"]
    command = [sys.executable, "-m", "apportion.cli", "audit", *flags]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert [(e["task"], e["reason"], e["for_task"]) for e in report["evictions"]] == [
        *((task, "priority", "web/fix") for task in pair),
        *((task, "drain", None) for task in pair),
    ]
    assert [(t["tenant"], t["submitted"], t["started"]) for t in report["tenants"]] == [
        ("lab", 1, 4),
        ("web", 1, 1),
    ]
    rows = (tmp_path / "jobs.csv").read_text().splitlines()
    assert [row.split(",")[0] for row in rows] == ["name", "lab/pair", "web/fix"]
