"""Verdicts that turn on a tenant's rights, on what it writes, and on what a device brings."""

import pytest

from apportion.sim.verification.verify import verify
from apportion.spec.model.cluster import SYSTEM_CRITICAL, PriorityClass
from apportion.spec.output.verification import name_of
from support.build import cluster, node, policy

NODES = node("n1", 8, tier="fast"), node("n2", 8)
SIXTEEN = cluster(*NODES)
BOUNDED = "aging: 5m\nbounded_pool: fast\npools: {fast: {tier: fast}}\n"
HALVES = "tenants: {a: {guarantee: {GPU: 8}%s}, b: {guarantee: {GPU: 8}}}\n"


def results(*texts, facts=SIXTEEN):
    verification = verify(facts, *map(policy, texts), time_limit=600)
    return {name_of(result): result for result in verification.results}


def failing(*texts):
    return {name: r.verdict for name, r in results(*texts).items() if r.verdict != "proved"}


def expecting(text, expectation, **options):
    return results(f"{text}\nexpect: [{{name: it, {expectation}}}]", **options)["expect:it"]


@pytest.mark.parametrize("aging", ["", "aging: never\n"])
def test_only_a_policy_that_sets_aging_claims_a_bound(aging):
    found = results(aging + HALVES % "", aging + HALVES % "")
    assert {result.verdict for result in found.values()} == {"proved"}
    assert not any("wait" in name for name in found)


@pytest.mark.parametrize(("aging", "verdict"), [("", "refuted"), ("aging: never\n", "proved")])
def test_work_yields_to_the_default_promises(aging, verdict):
    text = aging + "classes: {spot: {priority: 0, yields: true}}"
    assert expecting(text, "class: spot, never_evicted: true").verdict == verdict


@pytest.mark.parametrize("right", ["never", "lower"])
def test_a_tenant_that_may_not_reclaim_does_not_get_its_guarantee_back(right):
    found = results(HALVES % f", reclaims: {right}")
    assert found["guarantee-reclaimable:a"].verdict == "refuted"
    assert "`reclaims: any`" in found["guarantee-reclaimable:a"].fix
    assert found["guarantee-reclaimable:b"].verdict == "proved"


def test_the_right_is_blamed_too_where_a_sibling_borrows_within_their_parent():
    text = """
tenants:
  org: {namespaces: [], limit: {GPU: 16}}
  a: {parent: org, guarantee: {GPU: 8}, reclaims: never}
  b: {parent: org, guarantee: {GPU: 8}}
"""
    assert "`reclaims: any`" in results(text)["guarantee-reclaimable:a"].fix


def test_reclaiming_from_lower_priorities_is_enough_if_only_they_can_borrow():
    text = "classes: {top: {priority: 9, preemptible: false}}\n" + HALVES % ", reclaims: lower"
    assert failing(text) == {}


@pytest.mark.parametrize(
    ("before", "after", "victim"),
    [
        ("preempts_own: never", "preempts_own: lower", "a/low"),
        ("preempts_own: lower", "preempts_own: lower_or_newer", "a/high"),
        ("preempts_while_borrowing: false", "preempts_while_borrowing: true", "b/low"),
        ("max_victim_priority: 0", "max_victim_priority: 1", "b/low"),
    ],
)
def test_a_wider_right_makes_new_victims(before, after, victim):
    text = "classes: {low: {priority: 1}, high: {priority: 2}}\ntenants: {a: {%s}, b: {}}"
    result = results(text % before, text % after)[f"no-new-victims:{victim}"]
    assert result.verdict == "refuted"
    assert result.fix.endswith("the rights of eviction of a")
    assert failing(text % after, text % before) == {}


@pytest.mark.parametrize(("before", "after"), [("never", "lower"), ("lower", "any")])
def test_a_wider_right_to_reclaim_is_news_though_another_tenant_had_it(before, after):
    text = "classes: {top: {priority: 9}}\n" + HALVES
    old, new = (text % f", reclaims: {right}" for right in (before, after))
    name = "no-new-victims:other-namespace/" + ("top" if after == "any" else "(none)")
    assert results(old, new)[name].verdict == "refuted"
    assert results(new, old)[name].verdict == "proved"


@pytest.mark.parametrize("terms", ["priority: 0", "priority: 9, yields: true, checkpoint: 5m"])
def test_a_class_that_may_no_longer_opt_out_has_new_victims(terms):
    old, new = (
        f"classes: {{top: {{priority: 9}}, c: {{{terms}, opt_out: {lets}}}}}"
        for lets in ("true", "false")
    )
    result = results(old, new)["no-new-victims:other-namespace/c"]
    assert "opting out" in result.counterexample.story[0]
    assert result.fix == "set `opt_out: true` on the class c again"
    assert failing(new, old) == {}


def test_a_guarantee_for_a_child_ends_the_protection_of_its_parents_own_opt_outs():
    text = """
classes: {low: {priority: 0}, top: {priority: 9}}
tenants:
  org: {guarantee: {GPU: 8, cpu: 8}, limit: {GPU: 8, cpu: 8}}
  team: {parent: org%s}
"""
    found = results(text % "", text % ", guarantee: {GPU: 4}")
    assert found["guarantee-reclaimable:team"].verdict == "proved"
    assert found["no-new-victims:org/low"].verdict == "refuted"


def test_the_reclaim_delay_is_the_grace_of_a_class_that_sets_none():
    text = BOUNDED + "classes: {batch: {priority: 0, max_runtime: 1h}}\n"
    result = results(text, text + "reclaim_delay: 1h")["no-longer-wait:other-namespace/batch"]
    assert (result.verdict, result.fix[:27]) == ("refuted", "keep `reclaim_delay` at 10m")
    shorter = verify(SIXTEEN, policy(text), policy(text + "reclaim_delay: 1m"))
    assert shorter.verdict == "proved"
    assert any(each.startswith("reclaim_delay: it falls to 1m") for each in shorter.warnings)


def test_eviction_for_shares_makes_new_victims():
    text = "tenants: {a: {}, b: {}}\n"
    result = results(text, text + "evict_for_share: true")["no-new-victims:a/(none)"]
    assert "(fair_share)" in result.counterexample.story[-1]


def test_a_tenant_that_is_limited_to_its_devices_can_still_borrow_their_cpu():
    result = expecting(HALVES % ", limit: {GPU: 8}", "tenant: a, never_evicted: true")
    assert "(reclaim)" in result.counterexample.story[-1]


@pytest.mark.parametrize(
    ("other", "verdict"),
    [
        ("guarantee: {GPU: 8, cpu: 64}", "proved"),
        ("guarantee: {GPU: 8, cpu: 128}", "refuted"),
        ("guarantee: {cpu: 128}", "refuted"),
        ("eviction_budget: 0/1h, limit: {GPU: 8}", "refuted"),
    ],
)
def test_work_that_keeps_more_cpu_than_its_devices_bring_strands_others(other, verdict):
    result = results(f"tenants: {{a: {{guarantee: {{GPU: 8}}}}, b: {{{other}}}}}")
    assert result["guarantee-reclaimable:a"].verdict == verdict


@pytest.mark.parametrize(("cpus", "verdict"), [(80, "proved"), (100, "refuted")])
def test_a_guarantee_of_devices_takes_only_the_cpu_that_they_bring(cpus, verdict):
    found = results(f"tenants: {{a: {{guarantee: {{GPU: 4}}}}, b: {{guarantee: {{cpu: {cpus}}}}}}}")
    assert found["guarantees-fit:cluster"].verdict == verdict
    assert found["guarantee-reclaimable:b"].verdict == verdict


@pytest.mark.parametrize(("cpus", "verdict"), [(72, "proved"), (32, "refuted")])
def test_listing_less_cpu_than_its_devices_brought_is_a_loss(cpus, verdict):
    text = "tenants: {a: {guarantee: {GPU: 8%s}}}"
    assert results(text % "", text % f", cpu: {cpus}")["no-guarantee-lost:a"].verdict == verdict


def test_nodes_of_different_builds_are_no_pools():
    facts = cluster(node("n1", 8, cpus=64), node("n2", 8, cpus=96))
    found = verify(facts, policy(HALVES % ""), policy(HALVES % ", reclaims: never"))
    assert found.verdict == "refuted"
    assert "@" not in repr(found)


@pytest.mark.parametrize(("terms", "verdict"), [("", "refuted"), ("classes: [top]", "proved")])
def test_a_system_class_is_an_ordinary_class_of_a_tenant(terms, verdict):
    facts = cluster(*NODES, classes={"system-node-critical": PriorityClass(SYSTEM_CRITICAL)})
    text = "priority_scope: tenant\nclasses: {top: {priority: 9}}\n"
    text += f"tenants: {{a: {{{terms}}}}}"
    expectation = "tenant: a, class: top, never_evicted: true"
    assert expecting(text, expectation, facts=facts).verdict == verdict


@pytest.mark.parametrize(("opt_out", "verdict"), [("false", "proved"), ("true", "refuted")])
def test_finite_work_that_may_opt_out_can_borrow_and_stay(opt_out, verdict):
    text = f"classes: {{c: {{priority: 0, max_runtime: 1d, opt_out: {opt_out}}}}}\n" + HALVES % ""
    assert expecting(text, "tenant: a, request: {GPU: 1}, starts_within: 1h").verdict == verdict


@pytest.mark.parametrize(("lent", "verdict"), [("", "proved"), ("GPU: 0", "refuted")])
def test_what_a_child_keeps_private_is_in_the_way_of_its_parents_own_job(lent, verdict):
    text = f"""
tenants:
  org: {{guarantee: {{GPU: 8}}, limit: {{GPU: 8}}}}
  team: {{parent: org, guarantee: {{GPU: 8}}, lending_limit: {{{lent}}}}}"""
    assert expecting(text, "tenant: org, request: {GPU: 1}, starts_within: 1h").verdict == verdict


def test_a_shorter_reclaim_delay_gives_a_shorter_start():
    text = "reclaim_delay: 1m\n" + HALVES % ""
    result = expecting(text, "tenant: a, request: {GPU: 1}, starts_within: 5m")
    assert (result.verdict, result.bound) == ("proved", 60 + 2 * (60 + 20))


def test_a_deadline_of_its_own_lets_any_class_into_the_bounded_pool():
    text = BOUNDED + "classes: {batch: {priority: 0, max_runtime: 1h}}\n"
    found = results(text, text + "max_deadline: 1d")
    assert found["bounded-wait:other-namespace/batch"].bound > 86_400
    assert found["no-longer-wait:other-namespace/batch"].fix == "set `max_deadline` to 1h"
    text += "tenants: {web: {classes: [service]}}"
    text = text.replace("classes: {", "classes: {service: {priority: 0}, ")
    result = expecting(text, "tenant: web, at_most: {GPU@fast: 1}")
    assert "with a deadline of 1h" in result.counterexample.story[0]


def test_without_a_bounded_pool_a_guarantee_leaves_the_bound_unknown():
    facts = cluster(*NODES, classes={"c": PriorityClass(0)}, default_class="c")
    slow = results("aging: 5m\nclasses: {c: {max_runtime: 1h}}", facts=facts)
    assert "to stop" in slow["bounded-wait:other-namespace/c"].counterexample.story[0]
    text = "aging: 5m\nclasses: {c: {max_runtime: 1h, grace: 30s}}\n"
    assert results(text, facts=facts)["bounded-wait:other-namespace/c"].verdict == "proved"
    result = results(text + HALVES % "", facts=facts)["bounded-wait:a/c"]
    assert (result.verdict, "reserved" in result.message) == ("unknown", True)
