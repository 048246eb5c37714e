"""Agents, leases and drains, through a real server."""

import re
from concurrent.futures import ThreadPoolExecutor

from support.service.server import Puppet
from support.waiting import until


def test_a_held_sync_is_answered_when_there_is_work_and_when_a_newer_one_comes(serve):
    server = serve()
    agent = Puppet(server)
    agent.sync()
    with ThreadPoolExecutor() as pool:
        held = pool.submit(agent.sync, wait=30)
        server.submit("a")
        assert [start["task"] for start in held.result()["start"]] == ["lab/a"]
        older = pool.submit(server.ok, "POST", "/v1/agent/sync", agent.message(wait=30))
        assert len(agent.sync()["leases"]) == 1
        assert older.result()["leases"] == []


def test_a_held_sync_is_not_woken_by_its_own_report(serve):
    patch = """
import sys
from apportion.service.server.leader import agents
look = agents.orders_for
agents.orders_for = lambda state, sync: print("look", sync.sequence, file=sys.stderr) or look(
    state, sync
)"""
    server = serve(patch=patch)
    agent = Puppet(server)
    agent.sync()
    agent.sync(wait=1)
    server.kill()
    assert server.log().count("look 2") <= 2, "one as it comes, and one as its wait ends"


def test_lost_late_and_repeated_messages_do_no_harm(serve):
    server = serve()
    agent = Puppet(server)
    agent.sync()
    server.submit("a")
    server.job_when("a", state="running")
    early = agent.message()
    unheard = server.ok("POST", "/v1/agent/sync", early)["start"][0]
    assert agent.take("lab/a") == unheard

    server.restart()  # A new leader cannot tell from its memory that this is an old message.
    server.ok("POST", "/v1/agent/sync", early)
    assert (server.job("a")["state"], server.job("a")["attempt"]) == ("running", 1)

    stale = agent.held.pop("lab/a")
    assert agent.take("lab/a")["attempt"] == 2
    late = agent.message()
    late["held"].append({**stale, "ended": {"how": "exited", "exit_code": 0}})
    orders = server.ok("POST", "/v1/agent/sync", late)
    assert orders["forget"] == [{"task": "lab/a", "fence": stale["fence"]}]
    assert server.job("a")["state"] == "running"


def test_two_agents_with_one_name_never_share_an_attempt(serve):
    server = serve("--lease", "600s")
    first, second = Puppet(server), Puppet(server, instance="second")
    server.submit("a")
    first.take("lab/a")
    refused = server.request("POST", "/v1/agent/sync", second.message())
    assert (refused.status, refused.body["reason"]) == (409, "node_taken")

    first.sync(leaving=True)
    second.held = {"lab/a": {**first.held["lab/a"], "ended": {"how": "exited", "exit_code": 0}}}
    orders = second.sync()
    assert orders["start"] == orders["leases"] == []
    assert server.job("a")["state"] == "running"

    first.held["lab/a"]["ended"] = {"how": "exited", "exit_code": 0}
    assert server.request("POST", "/v1/agent/sync", first.message(leaving=True)).status == 409
    assert server.job("a")["state"] == "succeeded"


def test_a_silent_member_holds_its_gang_until_its_lease_has_expired(serve):
    server = serve("--lease", "6s")
    alive, dead = Puppet(server, "n1", cpus=1), Puppet(server, "n2", cpus=1)
    server.submit("g", tasks=2, grace=1)
    alive.until(lambda: dead.sync() and alive.held and dead.held, "the gang to start")
    (mate,) = alive.held
    dead.sync()
    stop = alive.await_stop(mate)
    assert "was lost on n2: its lease expired" in stop["reason"]
    assert server.node("n2")["silent_for"] >= 6 + 1
    assert server.node("n2")["state"] == "silent"

    spare = Puppet(server, "n3", cpus=1)
    assert spare.sync(wait=0.3)["start"] == spare.sync(wait=0.3)["start"] == []
    alive.end(mate, "stopped")
    alive.until(lambda: spare.sync() and alive.held and spare.held, "the gang to start again")
    assert server.job("g")["attempts"][0]["outcome"] == "lost"

    orders = dead.sync()
    assert (orders["leases"], orders["stop"][0]["grace"]) == ([], 0)
    # That report may have been on its way since before the later start.
    assert "apportion_duplicate_executions_total 0.0" in server.ok("GET", "/metrics")
    for gone, counted in ((True, 0), (False, 1), (False, 1)):
        for held in dead.held.values():
            held["gone"] = gone
        dead.sync()
        assert f"apportion_duplicate_executions_total {counted}.0" in server.ok("GET", "/metrics")


def test_only_a_ready_node_that_suits_gets_work(serve):
    server = serve()
    agent = Puppet(server, pressure="memory stalls", labels={"disk": "ssd"})
    agent.sync()
    server.submit("a", node_selector={"disk": "ssd", "kubernetes.io/hostname": "n1"})
    server.submit("picky", node_selector={"disk": "tape"})
    assert "under pressure" in server.job_when("a", reason="constraint")["message"]
    story = str(server.ok("GET", "/v1/jobs/lab/a/explain"))
    assert "under pressure" in story and "cordoned" not in story
    assert server.node("n1")["message"] == "memory stalls"

    server.ok("POST", "/v1/nodes/n1/cordon")
    del agent.node["pressure"]
    server.restart()
    assert agent.sync()["start"] == agent.sync(wait=0.3)["start"] == []
    assert server.ok("POST", "/v1/nodes/n1/uncordon")["state"] == "ready"
    agent.take("lab/a")
    assert server.job("picky")["state"] == "pending"


def test_a_drain_keeps_to_budgets_and_spends_no_retry(serve):
    policy = "version: 1\nclasses: {once: {retries: 0}, firm: {priority: 1, preemptible: false}}"
    server = serve(policy=policy)
    old = Puppet(server, "old", cpus=3)
    for name in ("a", "b"):
        server.submit(name, class_name="once", budget="replicas")
    server.submit("firm", class_name="firm")
    old.until(lambda: len(old.held) == 3, "all to start")

    node = server.ok("POST", "/v1/nodes/old/drain")
    assert node["state"] == "draining"
    assert server.request("DELETE", "/v1/nodes/old").status == 409
    (first,) = (stop["task"] for stop in old.sync()["stop"])
    (second,) = {"lab/a", "lab/b"} - {first}
    old.end(first, "stopped")
    assert server.ok("POST", "/v1/nodes/old/drain")["tasks"] == 2
    assert old.sync()["stop"] == []

    new = Puppet(server, "new")
    new.take(first)
    old.await_stop(second)
    old.end(second, "stopped")
    assert new.take(second)["attempt"] == 2
    until(lambda: server.node("old")["message"] == "lab/firm is not preemptible", "the holdup")
    old.end("lab/firm")
    assert server.node("old")["state"] == "drained"

    old.sync(leaving=True)
    server.ok("DELETE", "/v1/nodes/old")
    assert server.ok("GET", "/v1/status")["capacity"] == {"cpu": 2000}


def test_a_checkpoint_decides_whose_work_is_cheaper_to_lose(serve):
    server = serve(policy="version: 1\nvictim_cost: work\nclasses: {urgent: {priority: 9}}")
    agent = Puppet(server)
    server.submit("saves")
    agent.take("lab/saves")
    began = server.ok("GET", "/v1/status")["now"]
    agent.until(lambda: server.ok("GET", "/v1/status")["now"] > began, "a second to pass")
    server.submit("younger")
    agent.take("lab/younger")
    began = server.ok("GET", "/v1/status")["now"]
    agent.until(lambda: server.ok("GET", "/v1/status")["now"] > began, "a second to pass")
    agent.held["lab/saves"]["checkpoints"] = 1
    agent.sync()
    server.submit("urgent", class_name="urgent")
    assert agent.until(lambda: list(agent.stops), "a victim") == ["lab/saves"]


def explained(server, name):
    return server.ok("GET", f"/v1/jobs/lab/{name}/explain")["story"]


def test_a_job_is_told_of_the_silent_or_closed_node_that_it_has_or_needs(serve):
    server = serve()
    large, small = Puppet(server, "large", cpus=4), Puppet(server, "small", cpus=1)
    small.sync()
    server.submit("runs", resources={"cpu": 2})
    large.take("lab/runs")
    assert server.node("large")["labels"] == {"kubernetes.io/hostname": "large"}
    assert server.job("runs")["message"] == ""
    large.sync(leaving=True)
    assert server.job("runs")["message"].startswith("large has been silent for ")
    (decision,) = explained(server, "runs")["decision"]
    assert decision.startswith("large has been silent for ")

    server.submit("waits", resources={"cpu": 3})
    server.submit("picky", node_selector={"disk": "tape"})
    assert explained(server, "waits")["remedy"] == "bring back the agent of large"
    assert explained(server, "picky")["remedy"].startswith("relax its constraints")
    server.ok("POST", "/v1/nodes/large/cordon")
    large.sync()
    assert explained(server, "waits")["remedy"] == "uncordon large"
    assert explained(server, "runs")["decision"][0].startswith("It keeps running")


def test_a_drained_job_has_waited_since_it_was_stopped(serve):
    server = serve()
    agent = Puppet(server)
    server.submit("a")
    agent.take("lab/a")
    began = agent.heard
    agent.until(lambda: agent.heard >= began + 2, "it to run for a while")
    server.ok("POST", "/v1/nodes/n1/drain")
    agent.await_stop("lab/a")
    stopped = agent.heard
    agent.end("lab/a", "stopped")
    fact = explained(server, "a")["facts"][-1]
    age, wait = re.fullmatch(
        r"It was submitted (\d+)s ago, and has waited (\d+)s .*", fact
    ).groups()
    assert int(wait) <= min(int(age) - 2, agent.sync()["at"] - stopped)
