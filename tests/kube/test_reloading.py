"""The policy follows its file or ConfigMap."""

import time

import pytest

from support.kube.cluster import GPU, NAMESPACE, node, pod
from support.kube.plane import ROOT, wait_for
from support.kube.scheduler import (
    bound,
    policy_text,
    priority_class,
    wait_for_event,
    wait_until_told,
)
from support.kube.state import stored_state


def _limit(gpus):
    return f"tenants: {{default: {{limit: {{GPU: {gpus}}}}}}}"


def test_a_file_is_reloaded_and_an_invalid_one_leaves_the_old_policy(cluster, scheduler):
    cluster.create(node("n1"), pod("a", gpus=2))
    scheduler.start(_limit(0))
    wait_until_told(cluster, "a", "of its 0")
    scheduler.write_policy("tenants: {default: {limt: {GPU: 2}}}")
    assert "write limit" in wait_for_event(cluster, "PolicyRefused")
    assert scheduler.metric("policy_refused") == 1
    cluster.create(pod("b", gpus=1))
    wait_until_told(cluster, "b", "of its 0")
    scheduler.write_policy(_limit(2))
    cluster.wait_until_bound("a")
    wait_for_event(cluster, "PolicyLoaded")
    assert scheduler.metric("policy_refused") == 0


def test_a_change_that_breaks_a_property_is_refused_until_it_is_accepted(cluster, scheduler):
    def write(text):
        data = {"policy.yaml": policy_text(text)}
        cluster.patch("ConfigMap", "apportion-policy", {"data": data}, NAMESPACE)

    cluster.create(node("n1", gpus=8), pod("a", gpus=1))
    write(_limit(0))
    scheduler.start(None, "--policy-configmap", "apportion-policy")
    too_much = "tenants: {default: {guarantee: {GPU: 9}}}"
    write(too_much)
    said = wait_for_event(cluster, "PolicyRefused")
    assert "newly breaks guarantees-fit:" in said
    assert "Fix: " in said
    assert said.count("can now be evicted") <= 1
    assert cluster.node_of("a") is None
    write(f"{too_much}\n{said[said.rindex('accept: [') :]}")
    cluster.wait_until_bound("a")


def test_at_start_up_a_refuted_policy_runs_with_a_warning(cluster, scheduler):
    cluster.create(node("n1", gpus=8), pod("a", gpus=1))
    scheduler.start("tenants: {default: {guarantee: {GPU: 9}}}")
    cluster.wait_until_bound("a")
    assert "refuted: guarantees-fit:" in wait_for_event(cluster, "PolicyUnproved")


def test_a_standby_takes_over_the_policy_in_force_and_not_a_refused_one(
    cluster, scheduler, standby
):
    cluster.create(node("n1"))
    scheduler.start(_limit(8))
    standby.launch("--policy", scheduler.policy)
    wait_for(lambda: standby.get("/readyz"))
    scheduler.write_policy(_limit(0) + "\naccept: ['*']")
    wait_for_event(cluster, "PolicyLoaded")
    scheduler.write_policy("nonsense: 1")
    wait_for_event(cluster, "PolicyRefused")
    assert (standby.metric("leader"), scheduler.stop()) == (0, 0)
    cluster.create(pod("a", gpus=1))
    wait_until_told(cluster, "a", "of its 0")


def test_a_replica_that_starts_on_a_refused_policy_keeps_the_stored_one(cluster, scheduler):
    cluster.create(node("n1", gpus=8), pod("a", gpus=1))
    scheduler.start(_limit(0))
    wait_until_told(cluster, "a", "of its 0")
    scheduler.stop()
    scheduler.start("tenants: {default: {guarantee: {GPU: 9}}}")
    assert "newly breaks guarantees-fit:" in wait_for_event(cluster, "PolicyRefused")
    assert scheduler.metric("policy_refused") == 1
    assert cluster.node_of("a") is None
    scheduler.write_policy(_limit(0))
    assert "is the policy in force again" in wait_for_event(cluster, "PolicyLoaded")
    assert "is the policy in force again" in scheduler.log
    assert scheduler.metric("policy_refused") == 0
    scheduler.stop()
    scheduler.start("tenants: {default: {guarantee: {GPU: 9}}}\naccept: ['*']")
    cluster.wait_until_bound("a")


def test_a_restart_on_an_invalid_policy_runs_the_stored_one(cluster, scheduler, standby):
    cluster.create(node("n1"), pod("a", gpus=1))
    scheduler.start(_limit(0))
    wait_until_told(cluster, "a", "of its 0")
    scheduler.stop()
    scheduler.start("tenants: {default: {limt: {GPU: 2}}}")
    assert "The stored policy runs" in scheduler.log
    assert "write limit" in wait_for_event(cluster, "PolicyRefused")
    assert scheduler.metric("policy_refused") == 1
    standby.launch("--policy-configmap", "missing")
    wait_for(lambda: standby.get("/readyz"))
    assert standby.metric("policy_refused") == 1
    cluster.create(pod("b", gpus=1))
    wait_until_told(cluster, "b", "of its 0")
    scheduler.write_policy(_limit(1))
    cluster.wait_until_bound("a")
    assert scheduler.metric("policy_refused") == 0
    scheduler.stop()
    cluster.create(pod("c", gpus=1))
    wait_until_told(cluster, "c", "of its 1")


def test_an_invalid_policy_exits_where_none_is_stored(cluster, scheduler):
    scheduler.write_policy("tenants: {default: {limt: {GPU: 2}}}")
    scheduler.launch()
    assert (scheduler.process.wait(90), scheduler.stop()) == (2, 2)
    assert "write limit" in scheduler.log
    assert cluster.get("ConfigMap", "apportion-state", NAMESPACE) is None


@pytest.mark.parametrize("at_start_up", [True, False])
def test_a_warning_of_verify_is_logged_and_in_the_event(cluster, scheduler, at_start_up):
    misspelt = "tenants: {web: {limit: {GPUs: 1}}}"
    cluster.create(node("n1", gpus=8))
    scheduler.start(misspelt if at_start_up else "")
    scheduler.write_policy(misspelt)
    assert "nvidia.com/gpus" in wait_for_event(cluster, "PolicyLoaded")
    assert "nvidia.com/gpus" in scheduler.log


def test_a_fresh_standby_stops_no_pod_for_a_refused_max_runtime(cluster, scheduler, standby):
    cluster.create(node("n1"), priority_class("low", 1), pod("a", priorityClassName="low"))
    scheduler.start("classes: {low: {max_runtime: 1h}}")
    cluster.wait_until_bound("a")
    overdue = time.time() + 3
    wait_for(lambda: scheduler.metric("last_cycle_timestamp_seconds") > overdue)
    scheduler.write_policy("classes: {low: {max_runtime: 1s}}")
    assert "running-work-within-limits" in wait_for_event(cluster, "PolicyRefused")
    standby.launch("--policy", scheduler.policy)
    wait_for(lambda: standby.get("/readyz"))
    scheduler.stop()
    wait_for(lambda: standby.metric("policy_refused"))
    wait_for(lambda: 'policy: accept: ["running-work-within-limits:default"]\n' in standby.log)
    assert bound(cluster) == {"a": "n1"}


def test_a_first_policy_and_a_revert_need_no_accept_even_after_a_restart(cluster, scheduler):
    def loaded(words):
        wait_for(lambda: words in scheduler.log)
        assert scheduler.metric("policy_refused") == 0

    def guaranteed(gpus):
        return f"tenants: {{lab: {{guarantee: {{GPU: {gpus}}}}}}}"

    cluster.create(node("n1", gpus=8), pod("a", gpus=1))
    scheduler.start(None, "--show-pods")
    cluster.wait_until_bound("a")
    scheduler.stop()
    scheduler.start(guaranteed(4))
    assert "the cluster's first policy" in wait_for_event(cluster, "PolicyLoaded")
    scheduler.write_policy(guaranteed(6))
    loaded("lab is guaranteed 6 GPUs, up from 4")
    cluster.create(pod("b", gpus=1))
    cluster.wait_until_bound("b")  # So the state has been stored.
    scheduler.stop()
    scheduler.start(guaranteed(5))
    assert "no-guarantee-lost:lab" in wait_for_event(cluster, "PolicyRefused")
    scheduler.write_policy(guaranteed(4) + "  # As it was.")
    loaded("This policy was in force before")
    scheduler.policy.write_text("version: 1\n")  # What it began with.
    wait_for(lambda: scheduler.metric("policy_refused"))


def test_the_shipped_default_or_no_flag_keeps_the_policy_in_force(cluster, scheduler):
    def stays(times, name):
        wait_for(lambda: scheduler.log.count("so the one in force stays") == times)
        assert scheduler.metric("policy_refused") == 0
        cluster.create(pod(name, gpus=1))
        wait_until_told(cluster, name, "of its 0")

    shipped = (ROOT / "deploy/base/policy.yaml").read_text()
    cluster.create(node("n1"))
    scheduler.start(_limit(0))  # To drop a limit breaks no property, so no refusal would keep it.
    scheduler.write_policy("nonsense: 1")
    wait_for_event(cluster, "PolicyRefused")
    scheduler.policy.write_text(shipped)
    stays(1, "a")
    scheduler.stop()
    scheduler.start(None, "--show-pods")
    stays(2, "b")
    scheduler.stop()
    scheduler.start()
    stays(3, "c")
    scheduler.policy.write_text(shipped + _limit(3).replace("GPU", GPU))
    cluster.wait_until_bound("a")


def test_an_unreadable_stored_policy_gives_way_only_to_one_that_is_given(cluster, scheduler):
    cluster.create(node("n1"), pod("a", gpus=1), state := stored_state("version: 2"))
    scheduler.launch("--show-pods")
    assert (scheduler.process.wait(90), scheduler.stop()) == (2, 2)
    assert "Fix: give a policy" in scheduler.log
    kept = cluster.get("ConfigMap", "apportion-state", NAMESPACE)
    assert kept["binaryData"] == state["binaryData"]
    scheduler.start(_limit(1))
    cluster.wait_until_bound("a")
