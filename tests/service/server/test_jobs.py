"""A job's life, through a real server."""

import base64
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

from support.service.server import Puppet, submission
from support.waiting import until

CLASSES = """
version: 1
classes:
  urgent: {priority: 100, preemptible: false}
  batch: {priority: 1, grace: 5s}
  stubborn: {priority: 1, retries: 1}
  plain: {max_runtime: 1h}
"""


def outcomes(job):
    return [attempt["outcome"] for attempt in job["attempts"]]


def test_a_job_runs_and_its_name_can_be_used_again(serve):
    server = serve(policy=CLASSES)
    first = submission("a", resources={"cpu": "500m"}, environment={"K": "v"}, class_name="plain")
    assert server.request("POST", "/v1/jobs", first).status == 201
    assert server.request("POST", "/v1/jobs", {**first, "resources": {"cpu": "0.5"}}).status == 200
    assert server.request("POST", "/v1/jobs", submission("a")).body["reason"] == "conflict"
    assert server.job_when("a", observed_generation=1)["reason"] == "shape"

    agent = Puppet(server)
    start = agent.take("lab/a")
    assert (start["request"], start["environment"]) == ({"cpu": 500}, {"K": "v"})
    assert server.job("a")["nodes"] == ["n1"]
    agent.end("lab/a")
    job = server.ok("POST", "/v1/jobs", first)
    assert (job["state"], job["run"], job["exit_code"], agent.held) == ("succeeded", 1, 0, {})

    again = [server.request("POST", "/v1/jobs", {**first, "run": n}).status for n in (3, 2, 2, 1)]
    assert again == [409, 201, 200, 200]
    second = agent.take("lab/a")
    assert second["attempt"] == 1
    assert second["fence"] > start["fence"] and second["key"] != start["key"]
    agent.end("lab/a", code=3)
    job = server.job("a")
    assert (job["state"], job["exit_code"], job["message"]) == ("failed", 3, "it exited with 3")
    assert server.submit("a", command=["other"])["run"] == 3
    assert server.ok("GET", "/v1/jobs/lab/a?run=1")["state"] == "succeeded"
    assert [job["run"] for job in server.ok("GET", "/v1/jobs")["jobs"]] == [3]


def test_cancelling_ends_only_when_the_process_is_gone(serve):
    server = serve()
    agent = Puppet(server, cpus=1)
    for name in ("a", "b", "c"):
        server.submit(name)
    agent.take("lab/a")
    assert server.ok("POST", "/v1/jobs/lab/b/cancel")["state"] == "cancelled"

    server.ok("POST", "/v1/jobs/lab/a/cancel")
    assert agent.await_stop("lab/a")["grace"] == 30
    job = server.ok("GET", "/v1/jobs/lab/a?wait=0.2")
    assert (job["state"], job["generation"], job["observed_generation"]) == ("stopping", 2, 1)
    assert server.job("c")["state"] == "pending"
    agent.end("lab/a")  # Even a success is too late now.
    job = server.job("a")
    assert (job["state"], job["observed_generation"]) == ("cancelled", 2)

    server.job_when("c", state="running")  # No agent has heard of it, so nothing has to stop.
    assert server.ok("POST", "/v1/jobs/lab/c/cancel")["state"] == "cancelled"
    assert agent.sync()["start"] == []


def test_a_victim_keeps_its_room_until_it_is_gone_and_then_runs_again(serve):
    server = serve(policy=CLASSES)
    agent = Puppet(server, cpus=1)
    server.submit("low", class_name="batch")
    first = agent.take("lab/low")
    server.submit("high secret", "other", class_name="urgent")
    assert agent.await_stop("lab/low")["grace"] == 5
    assert list(agent.held) == ["lab/low"]
    agent.end("lab/low", "stopped")
    agent.take("other/high secret")

    assert "other/high secret (priority)" in server.job("low")["attempts"][0]["message"]
    assert server.ok("GET", "/v1/status")["preemptions"][0]["for"] == "other/high secret"
    token = server.new_token("tenant", "lab")
    for path in ("/v1/status", "/v1/jobs/lab/low", "/v1/jobs/lab/low/explain", "/"):
        assert "secret" not in str(server.ok("GET", path, token=token))

    agent.end("other/high secret")
    second = agent.take("lab/low")
    assert (second["attempt"], second["key"]) == (2, first["key"])
    agent.end("lab/low")
    assert outcomes(server.job("low")) == ["evicted", "succeeded"]


def test_a_job_fails_at_its_maximum_runtime(serve):
    server = serve()
    agent = Puppet(server)
    agent.sync()
    server.submit("slow", max_runtime=2)
    agent.until(lambda: server.job("slow")["state"] in ("stopping", "failed"), "the time-out")
    if agent.sync()["stop"]:
        agent.end("lab/slow", "stopped", -15)
    assert outcomes(server.job_when("slow", state="failed")) == ["timed_out"]


def test_a_gang_is_stopped_retried_and_failed_as_a_whole(serve):
    server = serve(policy=CLASSES)
    one = Puppet(server, "n1", cpus=2, address="one.test", ports=[4001])
    two = Puppet(server, "n2", cpus=1, address="two.test", ports=[4002])
    for agent in (one, two):
        agent.sync()
    server.submit("g", tasks=3, class_name="stubborn")

    for attempt in (1, 2):
        nodes = server.job_when("g", state="running", attempt=attempt)["nodes"]
        hosts = [one if node == "n1" else two for node in nodes]
        starts = [host.take(f"lab/g/{rank}") for rank, host in enumerate(hosts)]
        for rank, start in enumerate(starts):
            assert (start["rank"], start["world_size"], start["attempt"]) == (rank, 3, attempt)
            assert start["peers"] == [host.node["address"] for host in hosts]
            assert start["port"] == hosts[0].node["ports"][0]
            assert start["local_rank"] == nodes[:rank].count(nodes[rank])
            assert start["local_world_size"] == nodes.count(nodes[rank])
        hosts[0].end("lab/g/0")
        hosts[1].end("lab/g/1", code=7)
        hosts[2].await_stop("lab/g/2")
        assert server.job("g")["state"] == "stopping"
        hosts[2].end("lab/g/2", "stopped", -15)

    job = server.job("g")
    assert (job["state"], job["exit_code"], outcomes(job)) == ("failed", 7, ["failed", "failed"])
    assert job["message"].startswith("task 1 exited with 7, and it has had the 2 attempts")
    assert [task["exit_code"] for task in job["attempts"][1]["tasks"]] == [0, 7, -15]


def test_a_gang_that_fails_because_a_member_is_lost_runs_again(serve):
    server = serve()
    agent = Puppet(server)
    server.submit("g", tasks=2)
    agent.take("lab/g/1")
    agent.end("lab/g/0", code=1)
    agent.end("lab/g/1", "lost", None)
    assert [agent.take(f"lab/g/{rank}")["attempt"] for rank in (0, 1)] == [2, 2]
    agent.end("lab/g/0")
    assert server.job("g")["state"] == "running"
    agent.end("lab/g/1")
    assert outcomes(server.job("g")) == ["lost", "succeeded"]


def test_a_long_queue_is_paged_explained_and_counted_whole(serve):
    server = serve(policy=CLASSES)
    agent = Puppet(server, cpus=12)
    for number in range(30):
        server.submit(f"low{number:02}", class_name="batch")
    for number in range(12):
        server.submit(f"high{number:02}", "other", class_name="urgent")
    agent.until(lambda: len(agent.held) == 12, "the node to fill")
    assert {task[:10] for task in agent.held} == {"other/high"}
    server.job_when("low29", reason="capacity")

    names, after = [], 0
    while after is not None:
        page = server.ok("GET", f"/v1/jobs?state=pending&state=failed&limit=7&after={after}")
        names, after = names + [job["name"] for job in page["jobs"]], page["next"]
    assert names == [f"low{number:02}" for number in range(30)]
    for query in ("tenant=other", "class=urgent", "node=n1", "state=running"):
        assert len(server.ok("GET", f"/v1/jobs?{query}")["jobs"]) == 12

    story = server.ok("GET", "/v1/jobs/lab/low29/explain")["story"]
    cause = server.job("low29")["message"].partition(" (at least")[0]
    assert story["decision"][0].startswith(f"It waits (capacity): {cause} (at least")
    status = server.ok("GET", "/v1/status")
    shares = {s["tenant"]: (s["held"], s["running"], s["waiting"]) for s in status["shares"]}
    assert shares == {"lab": ({}, 0, 30), "other": ({"cpu": 12000}, 12, 0)}
    assert len(status["queue"]) == status["jobs"]["pending"] == 30
    metrics = server.ok("GET", "/metrics")
    assert 'apportion_waiting_tasks{class="batch",reason="capacity",tenant="lab"} 30.0' in metrics
    assert 'apportion_jobs{state="running",tenant="other"} 12.0' in metrics


def test_a_waiting_job_is_told_when_it_will_start(serve):
    server = serve(policy="version: 1\naging: 1s\ntick: 1s")
    agent = Puppet(server, cpus=1)
    server.submit("first", max_runtime=600)
    agent.take("lab/first")
    server.submit("second", max_runtime=600)
    agent.until(lambda: server.job("second")["start_by"], "a promise")

    server.ok("POST", "/v1/jobs/lab/second/cancel")
    again = submission("second", command=["other"])
    agent.until(lambda: server.request("POST", "/v1/jobs", again).status == 201, "the name")


def test_backpressure_says_why_and_for_how_long(serve):
    server = serve(policy="version: 1\nrefuse_unfit: true\ntenants: {lab: {max_pending: 1}}")
    Puppet(server, pressure="memory").sync()
    server.submit("a")
    answer = server.request("POST", "/v1/jobs", submission("b"))
    assert (answer.status, answer.body["reason"]) == (429, "max_pending")
    assert answer.headers["Retry-After"] == str(answer.body["retry_after"]) == "10"
    assert server.request("POST", "/v1/jobs", submission("a")).status == 200
    assert server.request("POST", "/v1/jobs", submission("c", "x", tasks=3)).status == 422
    assert len(server.ok("GET", "/v1/jobs")["jobs"]) == 1


def test_logs_are_kept_once_and_followed(serve):
    server = serve()
    agent = Puppet(server)
    name = "<b>50% & more?"
    server.submit(name)
    path = f"/v1/jobs/lab/{quote(name, safe='')}/logs"
    assert server.ok("GET", path)["attempt"] == 0
    start = agent.take(f"lab/{name}")

    def upload(offset, data, **other):
        body = {"node": "n1", "task": start["task"], "fence": start["fence"], "offset": offset}
        encoded = base64.b64encode(data).decode()
        return server.request("POST", "/v1/agent/logs", {**body, "data": encoded, **other})

    sizes = [upload(*each).body["size"] for each in ((0, b"ab"), (0, b"abc\xff"), (9, b"gap"))]
    assert sizes == [2, 4, 4]
    assert upload(4, b"x", node="n2").status == upload(4, b"x", fence=99).status == 404
    chunk = server.ok("GET", f"{path}?offset=1")
    assert (base64.b64decode(chunk["data"]), chunk["ended"]) == (b"bc\xff", False)
    with ThreadPoolExecutor() as pool:
        more = pool.submit(server.ok, "GET", f"{path}?offset=4&wait=30")
        upload(4, b"d")
        assert more.result()["next_offset"] == 5
        last = pool.submit(server.ok, "GET", f"{path}?offset=5&wait=30")
        agent.end(start["task"])
        assert (last.result()["ended"], last.result()["job_ended"]) == (True, True)
    assert server.request("GET", f"{path}?task=1").status == 404


def test_a_log_that_cannot_be_kept_is_complained_of_once(serve, tmp_path):
    server = serve()
    server.submit("a")
    fence = Puppet(server).take("lab/a")["fence"]
    upload = {"node": "n1", "task": "lab/a", "fence": fence, "offset": 0, "data": "eA=="}
    (tmp_path / "ledger.db.logs").rmdir()
    assert [server.request("POST", "/v1/agent/logs", upload).status for _ in range(3)] == [503] * 3
    server.kill()
    assert server.log().count("output cannot be kept") == 1


def test_an_ended_job_is_forgotten_with_its_log(serve, tmp_path):
    server = serve("--keep", "1s")
    agent = Puppet(server)
    server.submit("a")
    server.submit("stays", resources={"cpu": 9})
    start = agent.take("lab/a")
    upload = {"node": "n1", "task": "lab/a", "fence": start["fence"], "offset": 0, "data": "eA=="}
    server.ok("POST", "/v1/agent/logs", upload)
    agent.end("lab/a")
    until(lambda: not list((tmp_path / "ledger.db.logs").iterdir()), "the log to go")
    server.restart()
    assert [job["name"] for job in server.ok("GET", "/v1/jobs")["jobs"]] == ["stays"]
    assert server.submit("a")["run"] == 1
    assert agent.take("lab/a")["fence"] > start["fence"]


def test_a_job_behind_a_long_queue_has_a_reason_and_starts_if_it_fits(serve):
    server = serve()
    agent = Puppet(server, cpus=1)
    agent.sync()
    for number in range(205):
        server.submit(f"large{number:03}", resources={"cpu": 2 + number})
    assert "behind 200 or more" in server.job_when("large204", reason="deferred")["message"]
    assert server.job("large000")["reason"] == "shape"
    server.submit("small")
    agent.take("lab/small")


def test_a_story_has_no_warnings_that_could_name_other_tenants(serve):
    server = serve(policy="version: 1\ntenants: {lba: {}}\n")
    server.submit("a")
    assert "lba" not in str(server.ok("GET", "/v1/jobs/lab/a/explain"))


def test_a_tenant_that_only_groups_others_takes_no_job(serve):
    tenants = "version: 1\ntenants: {lab: {parent: org}, org: {namespaces: %s}}\n"
    server = serve(policy=tenants % "[]")
    server.submit("a")
    refused = server.request("POST", "/v1/jobs", submission("a", "org"))
    assert refused.status == 400
    assert "org no `namespaces`" in refused.body["message"]
    assert server.ok("POST", "/v1/policy", {"text": tenants % "[org]", "force": True})["applied"]
    server.submit("a", "org")


def test_a_reclaimed_borrower_is_stopped_with_the_kernels_grace_and_not_its_own(serve):
    server = serve(policy="version: 1\nreclaim_delay: 45s\ntenants: {other: {guarantee: {cpu: 1}}}")
    agent = Puppet(server, cpus=1)
    server.submit("borrower", grace=3600)
    assert agent.take("lab/borrower")["grace"] == 45
    server.submit("owner", "other")
    assert agent.await_stop("lab/borrower")["grace"] == 45
