import threading

import pytest

from apportion.core.cycle import run_cycle
from apportion.service import metrics as metrics_module
from apportion.service.advisor import replay
from apportion.solver.search import propose
from support.build import GPU, NOW, cluster, node, pod, state
from support.service.desk import Desk


def test_no_cycle_runs_until_a_fact_changes_or_an_alarm_rings():
    desk = Desk(cluster(node("n", 1), pod("a/x", 1, max_runtime=25)))
    desk.loop.turn()
    assert desk.cluster.tasks["a/x"].node == "n"
    assert desk.loop.turn() == 10
    desk.now += 20
    assert (desk.loop.turn(), desk.cycles) == (5, 2)
    assert desk.samples("last_cycle_timestamp_seconds") == {(): NOW + 20}
    desk.now += 5
    desk.loop.turn()
    assert desk.cluster.tasks["a/x"].terminating


def test_a_job_that_waits_for_its_victim_costs_one_cycle_a_tick():
    desk = Desk(cluster(node("n", 1), pod("a/old", 1, on="n"), pod("a/x", 1, priority=9)))
    for _ in range(5):
        desk.loop.turn()
    assert (desk.cluster.tasks["a/x"].nominated, desk.cycles) == ("n", 2)
    desk.now += desk.policy.tick
    desk.loop.turn()
    assert desk.cycles == 3


def test_the_kernel_makes_its_pass_when_the_solver_raises():
    def broken(state, time_limit):
        raise RuntimeError("broken")

    facts = cluster(node("n", 1), pod("a/x", 1, age=60), pod("a/y", 1))
    desk = Desk(facts, "aging: 1m", solver=broken)
    desk.loop.turn()
    assert desk.cluster.tasks["a/x"].node == "n"
    assert desk.samples("failures_total") == {("solver",): 1}


def test_a_slow_solver_delays_no_pass_and_its_answer_is_used_later():
    release, woken = threading.Event(), threading.Event()

    def slow(state, time_limit):
        release.wait()
        return propose(state, time_limit)

    facts = cluster(node("n", 2), pod("a/x", 1), pod("a/old", 1, on="n", age=9, max_runtime=5))
    desk = Desk(facts, "tick: 1s", solver=slow)
    desk.loop.turn()
    assert desk.cluster.tasks["a/old"].terminating
    assert desk.cluster.tasks["a/x"].node is None
    desk.loop._advisor._late.add_done_callback(lambda _: woken.set())
    release.set()
    assert woken.wait(60)
    desk.loop.turn()
    assert desk.cluster.tasks["a/x"].node == "n"


def test_a_solver_that_is_always_late_still_tells_why_jobs_wait_and_then_rests():
    release, woken = threading.Event(), threading.Event()

    def slow(state, time_limit):
        release.wait()
        release.clear()
        return propose(state, 60)

    desk = Desk(cluster(node("n", 1), pod("a/x", 2)), "tick: 1s", solver=slow)
    desk.loop.turn()
    assert desk.samples("waiting_tasks") == {}
    desk.loop._advisor._late.add_done_callback(lambda _: woken.set())
    release.set()
    assert woken.wait(60)
    desk.loop.turn()
    desk.loop.turn()
    assert (desk.samples("waiting_tasks"), desk.cycles) == ({("", "shape", "a"): 1}, 2)


def test_a_replay_keeps_the_starts_that_newer_facts_allow():
    pods = pod("a/x", 1), pod("a/y", 2), pod("a/z", 4)
    outcome = run_cycle(state(cluster(node("n", 7), *pods)), lambda each: propose(each, 5))
    newer = run_cycle(state(cluster(node("n", 3), *pods[1:])), *replay(outcome))
    assert ({work.name for work in newer.placed}, newer.refusal) == ({"a/y"}, None)


def test_a_standby_is_alive_and_not_ready_and_stops():
    desk = Desk(None)
    desk.loop.turn()
    assert (desk.loop.alive, desk.loop.ready, desk.samples("leader")) == (True, False, {(): 0})
    thread = threading.Thread(target=desk.loop.run)
    thread.start()
    desk.loop.stop()
    thread.join(60)
    assert not thread.is_alive()
    assert not desk.loop.alive


def test_metrics_by_tenant():
    running = pod("a/r", 3, on="n"), pod("b/r", 1, on="n")
    facts = cluster(node("n", 4), *running, pod("a/w", 1, age=7), pod("b/w", 1))
    desk = Desk(facts, "tenants: {a: {guarantee: {GPU: 2}, limit: {GPU: 3}}}")
    desk.loop.turn()
    assert desk.samples("tenant_held")[GPU, "a"] == 3
    assert desk.samples("tenant_held")["cpu", "b"] == 1
    assert desk.samples("tenant_guarantee") == {(GPU, "a"): 2}
    assert desk.samples("tenant_limit") == {(GPU, "a"): 3}
    assert desk.samples("tenant_share") == {("a",): 0.75, ("b",): 0.25}
    assert desk.samples("waiting_tasks") == {("", "quota", "a"): 1, ("", "capacity", "b"): 1}
    assert desk.samples("longest_wait_seconds")["", "a"] == 7
    assert desk.samples("fairness_index") == {(): pytest.approx(1)}


def test_labels_are_bounded():
    most = metrics_module.MOST_TENANTS
    desk = Desk(cluster(node("n", cpus=999), *(pod(f"t{i}/x", on="n") for i in range(most + 9))))
    desk.loop.turn()
    assert len(desk.samples("tenant_share")) == most + 1
    assert desk.samples("tenant_held")["cpu", metrics_module.OTHER] == 9


def test_an_overdue_promise_is_logged_and_counted(caplog):
    long = pod("a/long", 1, on="n", max_runtime=600)
    desk = Desk(cluster(node("n", 1), long, pod("a/x", 1, age=60)), "aging: 1m")
    desk.loop.turn()
    assert desk.samples("alarms_total") == {("overdue",): 0, ("passed_over",): 0}
    desk.now += 3600
    desk.loop.turn()
    assert desk.samples("alarms_total") == {("overdue",): 1, ("passed_over",): 0}
    assert "a/x was still waiting" in caplog.text
