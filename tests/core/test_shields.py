"""What may not shield borrowed work: a member of its gang, a budget, or a private part."""

import pytest

from support.build import cluster, node, placed, plan, pod, reasons, victims

LAUNCHER = """
classes:
  launcher: {priority: 0, preemptible: false, max_runtime: 1d}
  firm: {priority: 0, max_runtime: 1d}
  endless: {priority: 0}
tenants: {a: {guarantee: {GPU: 8}}, b: {}}
"""


def gang(workers, size):
    members = [pod(f"b/w{n}", 4, age=9, class_name=workers, gang="b/g") for n in range(2)]
    launcher = pod("b/launcher", class_name="launcher", gang="b/g")
    return cluster(node("n", 8), *members, launcher, gangs={"b/g": size})


@pytest.mark.parametrize("size", [2, 3])
def test_a_protected_launcher_makes_endless_workers_borrow_for_good(size):
    assert reasons(plan(gang("endless", size), LAUNCHER))["b/w0"] == "quota"
    assert len(placed(plan(gang("firm", size), LAUNCHER))) == 3


@pytest.mark.parametrize(("budgets", "where"), [((), {"a/job": "n"}), (("a/budget",), {})])
def test_a_pod_that_a_budget_could_keep_from_yielding_stays_out_of_the_bounded_pool(budgets, where):
    text = "aging: 1h\nbounded_pool: p\npools: {p: {pool: p}}\n"
    text += "classes: {spot: {priority: 0, yields: true}}"
    job = pod("a/job", 1, class_name="spot", budgets=budgets)
    facts = cluster(node("n", 8, pool="p"), job, budgets={"a/budget": 0})
    assert placed(plan(facts, text)) == where


def test_an_extra_in_its_own_guarantee_does_not_shield_a_core_that_borrows():
    text = "pools: {c: {pool: c}}\ntenants: {a: {guarantee: {GPU: 8}}, b: {guarantee: {cpu@c: 4}}}"
    core = [pod(f"b/w{n}", 4, on="n", age=9, gang="b/g") for n in range(2)]
    members = (*core, pod("b/extra", on="c", gang="b/g"))
    facts = cluster(node("n", 8), node("c", pool="c"), *members, pod("a/job", 8), gangs={"b/g": 2})
    assert victims(plan(facts, text)) == {each.name for each in members}


@pytest.mark.parametrize("key", ["GPU", "GPU@p"])
def test_what_a_parent_keeps_private_is_reclaimed_between_its_children(key):
    text = f"""
pools: {{p: {{pool: p}}}}
tenants:
  org: {{guarantee: {{{key}: 8}}, lending_limit: {{{key}: 0}}}}
  a: {{parent: org}}
  b: {{parent: org, guarantee: {{GPU: 1}}}}
"""
    facts = cluster(node("n", 8, pool="p"), pod("a/all", 8, on="n"), pod("b/one", 1))
    assert victims(plan(facts, text)) == {"a/all"}


def test_free_room_in_a_forbidden_pool_does_not_keep_a_budget_in_force():
    text = "pools: {p: {pool: p}}\ntenants: {a: {guarantee: {GPU: 4}, limit: {GPU@p: 0}}}"
    borrower = pod("b/all", 4, on="n2", budgets=("b/none",))
    nodes = node("n1", 4, pool="p"), node("n2", 4)
    facts = cluster(*nodes, borrower, pod("a/job", 1, age=600), budgets={"b/none": 0})
    assert victims(plan(facts, text)) == {"b/all"}


def test_a_child_reclaims_from_its_parents_own_work_in_their_private_part():
    text = "tenants: {org: {lending_limit: {GPU: 0}}, a: {parent: org, guarantee: {GPU: 8}}}"
    facts = cluster(node("n", 8), pod("org/all", 8, on="n"), pod("a/one", 1))
    assert victims(plan(facts, text)) == {"org/all"}
