"""Claims that would be proved falsely, or changes misjudged, if one corner were overlooked."""

import pytest
from msgspec.structs import replace

from apportion.sim.verification.verify import verify
from apportion.spec.model.cluster import SYSTEM_CRITICAL, PriorityClass
from apportion.spec.model.constraints import Requirement, Taint
from support.build import GPU, HOST, cluster, node, pod, policy
from support.verdicts import NODES, SIXTEEN, failing, results

RDMA = "rdma/hca"
WITH_RDMA = cluster(*(replace(n, allocatable={**n.allocatable, RDMA: 32}) for n in NODES))
GETS = "guarantee-reclaimable:a"
BOUNDED = f"aging: 1h\nbounded_pool: p\npools: {{p: {{{HOST}: n1}}}}\n"


def owed(amounts):
    return f"tenants: {{a: {{guarantee: {{{amounts}}}}}}}\n"


def test_covered_tasks_fit_every_key_of_the_guarantee():
    assert results(owed(f"GPU: 8, {RDMA}: 8"), facts=WITH_RDMA)[GETS].covers[0].beside == {}
    assert results(owed("GPU: 8, pods: 2"))[GETS].covers[0].most_tasks == 2
    assert results(owed("GPU: 1, cpu: 64"))[GETS].covers[1].most_tasks == 27


def test_no_cpu_comes_with_a_device_if_a_parent_lists_it_or_another_scheduler_decides():
    tree = "tenants: {o: {guarantee: {GPU: 8%s}}, a: {parent: o, guarantee: {GPU: 8}}}"
    assert results(tree % "")[GETS].covers[0].beside
    assert not results(tree % ", cpu: 128")[GETS].covers[0].beside
    assert not results(tree % "", gaps=[()])[GETS].covers[0].beside


def test_a_gang_can_span_the_groups_of_nodes_under_a_shared_limit():
    nodes = (node("n1", 8, pool="p", rack="r"), node("n2", 8, pool="p"), node("s1", 16))
    text = """
aging: 1h
bounded_pool: p
pools: {p: {pool: p}, r: {rack: r}}
classes: {job: {priority: 0, max_runtime: 1h}}
tenants:
  org: {namespaces: [], limit: {GPU: %d}}
  a: {parent: org, classes: [job]}
  b: {parent: org, limit: {GPU: 16}}
"""
    verdicts = [results(text % n, facts=cluster(*nodes))["bounded-wait:a/job"] for n in (24, 32)]
    assert [each.verdict for each in verdicts] == ["refuted", "proved"]


@pytest.mark.parametrize(("right", "verdict"), [("any", "proved"), ("never", "refuted")])
def test_a_tenant_that_only_groups_others_gets_what_they_can(right, verdict):
    text = "tenants: {a: {namespaces: [], guarantee: {GPU: 8}}, b: {parent: a, reclaims: %s}}\n"
    assert results(text % right)[GETS].verdict == verdict
    text += "expect: [{name: it, tenant: a, request: {GPU: 1}, starts_within: 1h}]"
    assert results(text % "never")["expect:it"].verdict == "refuted"


def test_a_claim_says_that_its_tenants_own_rate_can_refuse_a_job():
    text = "tenants: {a: {guarantee: {GPU: 8}, submit_rate: 1/1d}}\n"
    found = results(text + "expect: [{name: it, tenant: a, request: {GPU: 1}, starts_within: 1h}]")
    assert all("`submit_rate` can refuse" in found[name].message for name in (GETS, "expect:it"))


def test_pods_that_name_no_queue_count_under_their_namespaces_quota():
    text = "tenants: {a: {namespaces: [], queues: [team/q], guarantee: {GPU: 8}}}"
    quotas = {"team/q": {f"requests.{GPU}": 8}}
    assert "name no queue" in results(text, facts=cluster(*NODES, quotas=quotas))[GETS].message
    stray = pod("team/stray", 1, on="n1", quotas={"team/q": {f"requests.{GPU}": 1}})
    assert failing(text, facts=cluster(*NODES, stray, quotas=quotas)) == {GETS: "refuted"}


def test_no_wait_is_bounded_under_a_quota_that_tenants_share():
    text = BOUNDED + "classes: {c: {priority: 0, max_runtime: 1h}}\n"
    text += "tenants: {a: {}, b: {namespaces: [], queues: [a/b]}}"
    facts = cluster(*NODES, quotas={"a/q": {f"requests.{GPU}": 8}})
    assert failing(text, facts=facts).keys() > {"bounded-wait:a/c", "bounded-wait:b/c"}


def test_a_promised_job_is_protected_for_a_term_outside_the_pool_too():
    text = BOUNDED.replace("}}", f"}}, q: {{{HOST}: n2}}}}") + owed("GPU@q: 8")
    text += "classes: {c: {priority: 0, max_runtime: 1d, term: 8h}}\n"
    found = results(text + "expect: [{name: it, tenant: a, request: {GPU: 1}, starts_within: 1h}]")
    assert found["expect:it"].verdict != "proved"
    assert "keep its room for 8h" in found[GETS].message


def test_a_private_part_is_kept_even_if_its_tenant_cannot_use_it():
    text = "tenants:\n  a: {guarantee: {GPU: 12}}\n"
    text += "  b: {guarantee: {GPU: 8}, lending_limit: {GPU: 0}, limit: {GPU: 2}}"
    assert results(text)[GETS].verdict == "refuted"


def test_a_strangers_gang_of_a_system_class_is_ordinary_work():
    facts = cluster(*NODES, classes={"system-node-critical": PriorityClass(SYSTEM_CRITICAL)})
    text = "classes: {top: {priority: 9}}\ntenants: {a: {classes: [top]}, b: {guarantee: {cpu: 1},"
    text += (
        " classes: [top], reclaims: never}}\nexpect: [{name: it, tenant: a, never_evicted: true}]"
    )
    assert results(text, facts=facts)["expect:it"].verdict != "proved"


def test_tenants_that_merge_need_the_sum_of_their_guarantees():
    old = "tenants: {a: {guarantee: {GPU: 8}}, b: {guarantee: {GPU: 8}}}"
    new = "tenants: {a: {namespaces: [a, b], guarantee: {GPU: %d}}}"
    assert failing(old, new % 8).keys() == {"no-guarantee-lost:a", "no-guarantee-lost:b"}
    assert failing(old, new % 16) == {}


def test_a_guarantee_that_shrinks_on_new_nodes_is_lost():
    text = "pools: {%s: {}}\n".replace("{}", "{kind: gpu}") + owed("GPU@%s: %d")
    before, after = (cluster(node(name, 16, kind="gpu")) for name in ("old", "new"))
    found = failing(text % ("x", "x", 16), text % ("y", "y", 1), facts=before, new_cluster=after)
    assert found == {"no-guarantee-lost:a": "refuted"}


def test_another_tenants_first_guarantee_of_a_device_makes_jobs_that_use_it_borrow():
    new = f"tenants: {{a: {{guarantee: {{GPU: 8}}}}, b: {{guarantee: {{{RDMA}: 1}}}}}}"
    assert failing(owed("GPU: 8"), new, facts=WITH_RDMA)["no-guarantee-lost:a"] == "refuted"


def test_dropping_the_toleration_that_every_node_needs_shuts_a_tenant_out():
    facts = cluster(node("n", 8, taints=[Taint("sku")]))
    found = failing("tenants: {a: {tolerations: [sku]}}", "tenants: {a: {}}", facts=facts)
    assert found == {"no-access-lost:a/(none)": "refuted"}


def test_an_imported_team_that_loses_its_only_queue_is_shut_out():
    old, new = (f"tenants: {{a: {{namespaces: [], queues: [{q}]}}}}" for q in ("a/q", ""))
    assert failing(old, new) == {}
    assert "refuted" in failing(old, new, gaps=[(), ()]).values()


def test_a_shorter_term_evicts_sooner():
    text = "classes: {c: {priority: 0, yields: true, checkpoint: 1m, term: %s}}"
    assert failing(text % "20m", text % "5m") == {"no-new-victims:other-namespace/c": "refuted"}
    assert failing(text % "5m", text % "20m") == {}


def test_renaming_a_tenant_that_is_over_its_limit_changes_nothing():
    text = "tenants: {%s: {namespaces: [a], limit: {GPU: 4}}}"
    assert failing(text % "a", text % "b", facts=cluster(*NODES, pod("a/big", 8, on="n1"))) == {}


def test_a_team_that_leaves_the_parent_whose_guarantee_it_used_loses_it():
    text = "tenants: {o: {namespaces: [], guarantee: {GPU: 8}}, b: {parent: o}, a: {%s}}"
    assert failing(text % "parent: o", text % "")["no-guarantee-lost:a"] == "refuted"


def test_nodes_that_differ_a_little_take_nothing_from_a_guarantee():
    before, after = (cluster(node("n1", 8, cpus=64), node("n2", 8, cpus=n)) for n in (128, 127))
    pooled = f"pools: {{p: {{{HOST}: n1}}}}\n" + owed("GPU: 8")
    assert failing(owed("GPU: 8"), pooled, facts=before, new_cluster=after) == {}


def test_a_quota_that_forbids_pods_without_requests_stops_only_those():
    scope = {"a/q": (Requirement("BestEffort", "Exists", ()),)}
    text = owed("GPU: 8") + "expect: [{name: it, tenant: a, request: {GPU: 1}, starts_within: 1h}]"
    facts = cluster(*NODES, quotas={"a/q": {"pods": 0}}, quota_scopes=scope)
    assert failing(text, facts=facts) == {"expect:it": "refuted"}


def test_a_loss_is_survived_on_the_nodes_that_each_tenant_may_use():
    facts = cluster(
        *NODES, node("n3", 8, taints=[Taint("lab")]), node("n4", 8, taints=[Taint("lab")])
    )
    text = "tenants: {a: {guarantee: {GPU: %d}}, lab: {guarantee: {GPU: 1}, tolerations: [lab]}}"
    verdicts = (results(text % n, facts=facts, survive="node") for n in (8, 9))
    assert [each["guarantees-fit:cluster"].verdict for each in verdicts] == ["proved", "refuted"]


@pytest.mark.parametrize("more", ["b: {parent: o}", "a: {parent: o, namespaces: [a, a-dev]}"])
def test_a_new_team_or_namespace_with_a_default_class_makes_no_new_victims(more):
    text = "classes: {dev: {priority: 100}}\ntenants:\n  o: {namespaces: [], default_class: dev}\n"
    first = "  a: {parent: o}\n"
    assert failing(text + first, f"{text}{first * more.startswith('b')}  {more}") == {}


def test_a_new_queue_of_a_tenant_has_no_past():
    text = "priority_scope: tenant\nclasses: {high: {priority: 9}}\ntenants: {a: {queues: [%s]}}"
    assert failing(text % "a/q", text % "a/q, dev/q") == {}


@pytest.mark.parametrize("other", ["priority: 0", "priority: 9"])
def test_a_weaker_class_does_not_stand_in_for_one_that_is_capped(other):
    text = f"classes: {{main: {{priority: 5, preemptible: {str('9' not in other).lower()}}},"
    text += f" other: {{{other}}}}}\n"
    text += "tenants: {a: {guarantee: {GPU: 8}, classes: [main, other], class_limits: {%s}}}"
    assert failing(text % "", text % "main: {GPU: 2}") == {"no-guarantee-lost:a": "refuted"}


def test_only_work_in_its_queues_is_in_the_way_of_an_imported_tenant():
    text = "tenants: {a: {queues: [a/q], guarantee: {GPU: 8}, reclaims: never}}"
    assert failing(text) == {GETS: "refuted"}
    assert failing(text, gaps=[()]) == {}


def test_a_change_says_what_failed_before_and_which_tasks_are_no_longer_sure():
    assert results(owed("GPU: 17"), owed("GPU: 18"))["guarantees-fit:cluster"].failed_before
    assert not results(owed("GPU: 16"), owed("GPU: 18"))["guarantees-fit:cluster"].failed_before
    both = "tenants: {a: {guarantee: {GPU: 8}}, b: {guarantee: {GPU: 8}}}"
    (warning,) = verify(SIXTEEN, policy(owed("GPU: 8")), policy(both)).warnings
    assert warning.endswith("only in tasks of up to 1, down from 8.")


def test_work_outside_a_pool_can_fill_what_headroom_leaves():
    text = f"pools: {{p: {{{HOST}: n1}}}}\n" + owed("GPU@p: 8")
    text += "classes: {kept: {priority: 0, headroom: {GPU: 1}}}"
    assert results(text)[GETS].covers[0].classes == ("kept",)


def test_no_gang_is_covered_that_needs_nodes_in_and_outside_the_bounded_pool():
    text = "classes: {c: {priority: 0, max_runtime: 1h}}\n" + owed("GPU: 16")
    assert results(text)[GETS].covers[0].gangs
    assert not results(BOUNDED + text)[GETS].covers[0].gangs


def test_private_room_can_be_taken_for_a_grace():
    text = "aging: never\ntenants: {a: {guarantee: {GPU: 8}, lending_limit: {GPU: 0}}}\n"
    text += "expect: [{name: it, tenant: a, request: {GPU: 1}, starts_within: 1h}]"
    assert results(text)["expect:it"].bound == 600 + 3 * 10


def test_nothing_starts_for_a_tenant_without_a_namespace():
    text = "tenants: {a: {namespaces: [], guarantee: {GPU: 8}}}\n"
    text += "expect: [{name: it, tenant: a, request: {GPU: 1}, starts_within: 1h}]"
    assert failing(text) == {"expect:it": "refuted"}


@pytest.mark.parametrize("limit", ["", ", limit: {GPU: 8}"])
def test_a_parents_guarantee_can_fill_up_beside_a_childs_idle_private_part(limit):
    text = f"tenants:\n  a: {{guarantee: {{GPU: 8}}}}\n  o: {{weight: 1{limit}}}\n"
    text += "  b: {parent: o, guarantee: {GPU: 8}, lending_limit: {GPU: 4}}"
    assert (results(text)[GETS].verdict == "proved") == bool(limit)


def test_keeping_all_the_devices_private_shuts_the_others_out():
    text = "tenants: {a: {guarantee: {GPU: 16}, lending_limit: {GPU: %d}}, b: {}}"
    assert failing(text % 16, text % 1) == {}
    assert failing(text % 16, text % 0) == {"no-access-lost:b/(none)": "refuted"}
