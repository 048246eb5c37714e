"""Nothing that a borrower writes on its own pods keeps another tenant's guarantee."""

import pytest

from apportion.core.cycle import run_cycle
from apportion.core.state.observed.tracked import refusal_budget
from apportion.spec.model.cluster import SYSTEM_CRITICAL
from apportion.spec.model.events import Evicted, TimedOut
from apportion.spec.output.units import show_time
from support.build import NOW, cluster, node, placed, plan, pod, reasons, state, victims
from support.ledger import Story

POLICY = """tenants: {owner: {guarantee: {GPU: 8}}, greedy: {classes: [ok]}}
classes: {ok: {}, sacred: {preemptible: false}}"""


def borrowed(*others, name="greedy/p", gpus=8, age=0, budgets=None, **fields):
    borrower = pod(name, gpus, on="n", budgets=tuple(budgets or ()), **fields)
    return cluster(
        node("n", 8), borrower, pod("owner/p", 8, age=age), *others, budgets=budgets or {}
    )


@pytest.mark.parametrize("namespace", ["greedy", "unowned"])
@pytest.mark.parametrize(
    "fields",
    [
        {"opts_out": True},
        {"immovable": True},
        {"priority": SYSTEM_CRITICAL},
        {"max_runtime": 10**9},
        {"gpus": 0, "cpus": 64},
        {"gpus": 0, "cpus": 64, "immovable": True},
    ],
    ids=str,
)
def test_no_mark_or_shape_protects_a_borrower(namespace, fields):
    result = plan(borrowed(name=f"{namespace}/p", class_name="ok", **fields), POLICY)
    assert (placed(result), victims(result)) == ({"owner/p": "n"}, {f"{namespace}/p"})


def test_a_pod_that_names_its_node_gains_nothing_by_a_forbidden_class():
    assert victims(plan(borrowed(class_name="sacred"), POLICY)) == {"greedy/p"}
    allowed = POLICY.replace("[ok]", "[sacred]")
    assert reasons(plan(borrowed(class_name="sacred"), allowed)) == {"owner/p": "protected"}


def test_the_system_s_own_pods_stay():
    assert victims(plan(borrowed(name="kube-system/p", immovable=True), POLICY)) == set()


@pytest.mark.parametrize(("age", "overrides"), [(599, []), (600, [("keep",)])])
def test_a_budget_only_delays_a_reclaim(age, overrides):
    result = plan(borrowed(age=age, budgets={"keep": 0}, class_name="ok"), POLICY)
    assert [each.overrides for each in result.preemptions] == overrides


def test_a_budget_stops_a_higher_priority_for_good():
    facts = cluster(
        node("n", 8),
        pod("a/low", 8, on="n", budgets=("keep",)),
        pod("b/high", 8, priority=9, age=9999),
        budgets={"keep": 0},
    )
    assert reasons(plan(facts)) == {"b/high": "disruption_budget"}


@pytest.mark.parametrize(
    ("text", "grace"),
    [(POLICY, 600), (POLICY.replace("ok: {}", "ok: {grace: 1h}"), 3600), ("", 10**6)],
)
def test_a_long_grace_is_cut_even_where_the_borrower_stops_itself(text, grace):
    overdue = pod("greedy/p", 8, on="n", age=99, max_runtime=1, grace=10**6, class_name="ok")
    outcome = run_cycle(state(cluster(node("n", 8), overdue), text), None)
    [stop] = [event for event in outcome.events if isinstance(event, Evicted | TimedOut)]
    assert stop.until == NOW + grace


def test_an_opt_out_holds_in_a_tenant_s_own_guarantee_but_not_in_its_children_s():
    def evicted(tenants, challenger):
        marked = pod("org/p", 8, on="n", opts_out=True)
        facts = cluster(node("n", 8), marked, pod(challenger, 8, priority=9))
        return victims(plan(facts, f"tenants: {{org: {{guarantee: {{GPU: 8}}}}, {tenants}}}"))

    assert evicted("team: {parent: org}", "org/urgent") == set()
    assert evicted("team: {parent: org, guarantee: {GPU: 8}}", "team/p") == {"org/p"}


def test_where_an_opt_out_does_not_protect_it_is_the_last_choice():
    running = pod("x/marked", 4, on="n", opts_out=True), pod("x/dearer", 4, on="n", priority=5)
    assert victims(plan(cluster(node("n", 8), *running, pod("a/p", 4, priority=9)))) == {"x/dearer"}


def test_small_system_pods_of_an_unowned_namespace_do_not_add_up_to_a_hold():
    marked = [pod(f"any/p{n}", cpus=7, on="n", age=n, priority=SYSTEM_CRITICAL) for n in range(8)]
    daemon = pod("monitoring/agent", cpus=7, on="n", immovable=True)
    result = plan(cluster(node("n", 8), *marked, daemon, pod("owner/p", 8, cpus=57)), POLICY)
    assert victims(result) == {each.name for each in marked}


def test_many_small_daemons_stay_the_system_s_own():
    daemons = [pod(f"any/d{n}", cpus=0, on="n", immovable=True) for n in range(104)]
    built = state(cluster(node("n", 8), *daemons), POLICY)
    assert sum(work.system for work in built.staying) == 110 - 8


def test_a_guest_is_the_system_s_again_once_the_one_before_it_has_gone():
    story = Story(POLICY)
    for name in ("any/first", "any/second"):
        story.at(story.now + 1).start(name, 0, cpus=7, immovable=True)

    def system():
        story.tick()
        return {work.name for work in story.outcome.before.staying if work.system}

    assert system() == {"any/first"}
    story.finish("any/first")
    assert system() == {"any/second"}


def test_a_guarantee_cannot_strand_one_node_and_take_the_gpus_of_another():
    hog = pod("greedy/hog", 1, cpus=64, on="n1", age=9)
    small = [pod(f"greedy/p{n}", 1, on="n2") for n in range(7)]
    facts = cluster(node("n1", 8), node("n2", 8), hog, *small, pod("owner/p", 8))
    text = "tenants: {owner: {guarantee: {GPU: 8}}, greedy: {guarantee: {GPU: 8}}}"
    assert placed(plan(facts, text)) == {"owner/p": "n2"}


def test_a_guest_that_could_never_be_taken_back_waits_by_rule_8():
    guest = pod("any/p", cpus=60, class_name="sacred", priority=SYSTEM_CRITICAL)
    assert reasons(plan(cluster(node("n", 8), guest), POLICY)) == {"any/p": "quota"}


def test_a_daemon_past_the_allowance_is_the_least_urgent_and_the_last_victim():
    daemons = [
        pod("any/logs", cpus=5, on="n", immovable=True, age=9),
        pod("any/driver", cpus=5, on="n", immovable=True, priority=SYSTEM_CRITICAL),
    ]
    other = pod("x/p", cpus=5, on="n", priority=7)
    result = plan(cluster(node("n", 8), *daemons, other, pod("owner/p", 8, cpus=54)), POLICY)
    assert victims(result) == {"x/p"}
    assert [each for each in result.warnings if each.endswith("can be evicted: any/logs")]


def test_a_job_behind_a_borrower_s_budget_is_told_how_long_that_lasts():
    [waiting] = plan(borrowed(age=60, budgets={"keep": 0}, class_name="ok"), POLICY).pending
    assert waiting.message.endswith(f"holds it up only until {show_time(NOW + 540)}")


def test_a_job_that_its_cpu_keeps_out_of_a_guarantee_is_told_so():
    facts = cluster(node("n", 8), pod("x/r", 8, on="n"), pod("a/p", 1, cpus=16))
    [waiting] = plan(facts, "tenants: {a: {guarantee: {GPU: 1}}}").pending
    assert "it does not fit the guarantee of a, whose devices bring only" in waiting.message
    assert victims(plan(facts, "tenants: {a: {guarantee: {GPU: 1, cpu: 16}}}")) == {"x/r"}


@pytest.mark.parametrize(
    "member",
    [
        {"on": "cpus"},
        {"on": "n", "priority": SYSTEM_CRITICAL},
        {"on": "n", "class_name": "slow"},
        {"on": "n", "budgets": ("keep",)},
    ],
    ids=str,
)
def test_no_one_member_shields_a_gang_that_borrows(member):
    workers = [pod(f"any/w{n}", 4, on="n", gang="g", age=9999) for n in range(2)]
    facts = cluster(
        *(node("n", 8), node("cpus"), *workers),
        *(pod("any/shield", gang="g", **member), pod("owner/p", 8, age=600)),
        gangs={"g": 2},
        budgets={"keep": 0},
    )
    text = POLICY.replace("ok: {}", "slow: {min_runtime: 30m}")
    assert victims(plan(facts, text)) == {"any/w0", "any/w1", "any/shield"}


def test_a_new_member_of_a_guaranteed_gang_has_its_own_min_runtime():
    old = [pod(f"a/w{n}", 2, on="n", gang="g", class_name="slow", age=9999) for n in range(2)]
    new = pod("a/new", 2, on="n", gang="g", class_name="slow")
    facts = cluster(node("n", 8), *old, new, pod("a/urgent", 8, priority=9), gangs={"g": 2})
    text = "classes: {slow: {min_runtime: 30m}}\ntenants: {a: {guarantee: {GPU: 8}}}"
    assert reasons(plan(facts, text)) == {"a/urgent": "protected"}


@pytest.mark.parametrize(("reclaimed", "evicted"), [(False, {"greedy/p"}), (True, set())])
def test_a_refused_stop_holds_up_an_overdue_reclaim_only_if_it_was_one(reclaimed, evicted):
    budgets = {refusal_budget("greedy/p", reclaimed=reclaimed): 0}
    assert victims(plan(borrowed(age=600, budgets=budgets, class_name="ok"), POLICY)) == evicted
