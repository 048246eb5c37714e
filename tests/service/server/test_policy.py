"""Rolling a policy out, and back."""

import pytest

from support.service.server import Puppet

OLD = """
version: 1
classes: {batch: {priority: 1}}
tenants: {lab: {guarantee: {cpu: 2}}}
"""


def policy(server):
    return server.ok("GET", "/v1/policy")


def guard(server, text, wire, **terms):
    change = {"text": text, "force": True, "time_limit": 0.5, "guard": {"on": [wire], **terms}}
    assert server.ok("POST", "/v1/policy", change)["applied"]


def rolled_back(server, agent, wire):
    agent.until(lambda: policy(server)["by"] == "guard", "the rollback")
    version = policy(server)
    assert (version["restores"], version["guard"]) == (1, None)
    assert version["note"].startswith(f"{wire}: ")
    assert "apportion_policy_rollbacks_total 1.0" in server.ok("GET", "/metrics")


def test_a_change_is_verified_first_and_can_be_undone(serve):
    server = serve(policy=OLD)
    agent = Puppet(server, cpus=4)
    server.submit("a", class_name="batch")
    agent.take("lab/a")

    def change(text, **more):
        return server.request("POST", "/v1/policy", {"text": text, **more})

    less = OLD.replace("cpu: 2", "cpu: 1")
    rollout = change(less).body
    assert (rollout["applied"], rollout["verification"]["verdict"]) == (False, "refuted")
    results = rollout["verification"]["results"]
    accept = [f"{r['property']}:{r['subject']}" for r in results if r["verdict"] != "proved"]
    assert any(name.startswith("no-guarantee-lost:lab") for name in accept)
    rollout = change(less, accept=accept, dry_run=True).body
    assert (rollout["applied"], rollout["verification"]["verdict"]) == (False, "proved")
    assert change(less, accept=accept, replaces=2).status == 409
    assert "unknown key" in change("version: 1\nagin: 1s").body["message"]
    assert "no priority to batch" in change("version: 1", force=True).body["message"]
    assert policy(server)["version"] == 1

    assert change(less, accept=accept, replaces=1).body["current"]["version"] == 2
    assert change(less).body["current"]["version"] == 2
    server.restart()  # With --policy still naming the old text.
    assert policy(server)["text"] == less
    assert server.ok("GET", "/v1/status")["shares"][0]["guarantee"] == {"cpu": 1000}

    assert server.ok("POST", "/v1/policy/rollback")["current"]["text"] == OLD
    versions = server.ok("GET", "/v1/policy/versions")["versions"]
    assert [(v["by"], v["restores"]) for v in versions] == [
        ("serve", None),
        ("admin", None),
        ("admin", 1),
    ]
    orders = agent.sync()
    assert (len(orders["leases"]), orders["stop"]) == (1, [])


def test_each_rollback_goes_further_back_and_never_to_what_was_rolled_back(serve):
    server = serve(policy=OLD)

    def apply(aging):
        change = {"text": f"{OLD}aging: {aging}", "force": True, "time_limit": 0.5}
        return server.ok("POST", "/v1/policy", change)["current"]["version"]

    def roll_back(**body):
        return server.ok("POST", "/v1/policy/rollback", body)["current"]["restores"]

    assert [apply("2m"), apply("3m"), roll_back(), apply("5m")] == [2, 3, 2, 5]
    assert [roll_back(), roll_back()] == [4, 1]
    refused = server.request("POST", "/v1/policy/rollback")
    assert (refused.status, "name one" in refused.body["message"]) == (409, True)
    assert [roll_back(to=5), apply("9m"), roll_back()] == [5, 9, 8]
    assert server.request("POST", "/v1/policy/rollback").status == 409  # 1 to 4 are all undone.


def test_a_restart_keeps_the_classes_that_a_rollback_left_to_unfinished_jobs(serve):
    server = serve(policy=OLD)
    change = {"text": OLD.replace("batch", "newer"), "force": True, "time_limit": 0.5}
    server.ok("POST", "/v1/policy", change)
    server.submit("kept", class_name="newer")
    server.ok("POST", "/v1/policy/rollback")
    server.restart()
    Puppet(server).take("lab/kept")
    assert "of the policy" not in server.log()


def test_a_stored_text_that_no_longer_parses_keeps_its_meaning(serve):
    serve(policy=OLD).kill()
    without_classes = "from apportion.adapters.policy import keys\ndel keys.POLICY_KEYS['classes']"
    server = serve(patch=without_classes)
    server.submit("still", class_name="batch")
    assert "version 1 of the policy keeps its earlier meaning" in server.log()


def test_a_tenant_that_the_policy_lacks_gets_a_warning(serve):
    server = serve(policy="version: 1\ntenants: {vision: {namespaces: [eyes]}}")
    for tenant, warns in (("vision", False), ("eyes", False), ("visoin", True)):
        token = server.ok("POST", "/v1/tokens", {"role": "tenant", "subject": tenant})
        for answer in (token, server.submit("a", tenant)):
            assert (f"no tenant '{tenant}'" in (answer["warning"] or "")) == warns
    assert server.ok("POST", "/v1/tokens", {"role": "agent", "subject": "n1"})["warning"] is None


def test_a_missed_promise_rolls_it_back(serve):
    old = "version: 1\naging: 1s\ntick: 1s\n"
    server = serve(policy=old)
    agent = Puppet(server)
    server.submit("first", "other", resources={"cpu": 2}, max_runtime=600)
    agent.take("other/first")
    server.submit("second", resources={"cpu": 2}, max_runtime=600)
    agent.until(lambda: server.job("second")["start_by"], "a promise")
    guard(server, old + "tenants: {lab: {limit: {cpu: 1}}}", "missed_promise")
    rolled_back(server, agent, "missed_promise")
    agent.until(lambda: server.job("second")["reason"] == "capacity", "the limit to go")


def test_a_tenant_kept_from_its_guarantee_rolls_it_back(serve):
    server = serve(policy=OLD)
    agent = Puppet(server)
    agent.sync()
    shielded = OLD.replace("batch: {priority: 1}", "new: {priority: 1, min_runtime: 1h}")
    guard(server, shielded, "share", share_for=1)
    server.submit("borrower", "other", class_name="new", resources={"cpu": 2})
    agent.take("other/borrower")
    server.submit("entitled")
    rolled_back(server, agent, "share")
    assert policy(server)["note"].endswith("unfinished jobs keep their classes")


def test_a_duplicate_execution_rolls_it_back(serve):
    server = serve(policy=OLD)
    agent = Puppet(server)
    server.submit("a")
    agent.take("lab/a")
    guard(server, OLD + "tick: 5s", "duplicate_execution")
    zombie = agent.held.pop("lab/a")
    agent.take("lab/a")
    assert policy(server)["version"] == 2
    message = agent.message()
    message["held"].append(zombie)
    server.ok("POST", "/v1/agent/sync", message)
    rolled_back(server, agent, "duplicate_execution")


@pytest.mark.parametrize("terms", ["retries: 0", "retries: 1, retry_delay: 10m"])
def test_a_lost_job_that_fails_or_stays_away_rolls_it_back(serve, terms):
    server = serve(policy=OLD)
    agent = Puppet(server)
    server.submit("a", class_name="batch")
    agent.take("lab/a")
    guard(
        server,
        OLD.replace("priority: 1", f"priority: 1, {terms}"),
        "failed_recovery",
        recovery_for=1,
    )
    agent.end("lab/a", "lost", None)
    rolled_back(server, agent, "failed_recovery")


@pytest.mark.parametrize("terms", [{"wire": "share"}, {"wire": "failed_recovery", "within": 0}])
def test_a_guard_heeds_only_what_it_names_and_only_for_its_time(serve, terms):
    server = serve(policy=OLD)
    agent = Puppet(server)
    server.submit("a", repeatable=False)
    agent.take("lab/a")
    guard(server, OLD + "tick: 5s", **terms)
    applied = policy(server)["applied"]
    agent.until(lambda: server.ok("GET", "/v1/status")["now"] > applied, "a second to pass")
    agent.end("lab/a", "lost", None)
    assert server.job("a")["state"] == "failed"
    assert policy(server)["version"] == 2


def test_the_policy_of_the_flag_runs_with_a_warning_until_nodes_make_it_true(serve):
    haste = "from apportion.service.server import first_policy\nfirst_policy._STEADY_SECONDS = 0.2"
    server = serve(policy="version: 1\ntenants: {lab: {guarantee: {cpu: 4}}}", patch=haste)
    agent = Puppet(server, cpus=2)
    server.submit("a")
    agent.take("lab/a")
    agent.until(lambda: "--policy runs, though on 1 node this is refuted" in server.log(), "it")
    Puppet(server, "n2", cpus=2).sync()
    agent.until(lambda: "--policy is verified on 2 nodes" in server.log(), "a second verdict")


def test_a_job_without_a_class_has_its_tenants_default(serve):
    text = """
version: 1
classes: {batch: {priority: 1}, other: {priority: 1}}
tenants: {lab: {default_class: batch, class_limits: {batch: {cpu: 1}}}}
"""
    server = serve(policy=text)
    agent = Puppet(server, cpus=4)
    server.submit("a")
    agent.take("lab/a")
    server.submit("b")
    server.submit("c", class_name="other")
    agent.take("lab/c")
    jobs = server.ok("GET", "/v1/jobs?class=batch")["jobs"]
    assert {(job["name"], job["class"], job["state"] == "pending") for job in jobs} == {
        ("a", "batch", False),
        ("b", "batch", True),
    }
    change = {"text": text.replace("default_class: batch", "default_class: bach"), "force": True}
    refusal = server.request("POST", "/v1/policy", change).body["message"]
    assert "tenants.lab.default_class: the policy has no class 'bach'. Fix: write batch" in refusal


def test_a_first_policy_and_a_revert_need_no_accept(serve):
    server = serve()
    Puppet(server, cpus=8).sync()

    def apply(cpus, comment=""):
        text = OLD.replace("cpu: 2", f"cpu: {cpus}") + comment
        return server.ok("POST", "/v1/policy", {"text": text})

    assert not apply(9)["applied"]
    assert "first policy" in apply(2)["verification"]["notes"][0]
    (change,) = apply(4)["verification"]["changes"]
    assert change["message"] == "lab is guaranteed 4 CPUs, up from 2"
    server.restart()
    Puppet(server, "other", cpus=8).sync()
    refused = apply(3)
    assert not refused["applied"]
    assert "no-guarantee-lost:lab" in refused["verification"]["to_accept"]
    back = apply(2, "# As it was.")
    assert (back["applied"], back["current"]["version"]) == (True, 4)


def test_a_policy_that_was_rolled_back_is_verified_anew(serve):
    server = serve(policy=OLD)
    Puppet(server, cpus=4).sync()
    less = OLD.replace("cpu: 2", "cpu: 1")
    assert server.ok("POST", "/v1/policy", {"text": less, "force": True})["applied"]
    server.ok("POST", "/v1/policy/rollback")
    assert not server.ok("POST", "/v1/policy", {"text": less})["applied"]
