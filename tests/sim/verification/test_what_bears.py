"""Verdicts that turn on taints, quotas, other limits, gangs, the size of a task, and the dump."""

import pytest
from msgspec.structs import replace

from apportion.sim.verification.verify import verify
from apportion.spec.model.constraints import CORDON, AffinityTerm, Requirement, Taint, TaskSelector
from apportion.spec.output.claims import OF_AMOUNTS, Claim, Gap
from support.build import GPU, HOST, cluster, node, pod, policy
from support.verdicts import NODES, SIXTEEN, failing, results

OWED = "tenants: {a: {guarantee: {GPU: 8}%s}}\n"
STARTS = "expect: [{name: it, tenant: a, request: {GPU: 1}, tasks: 8, starts_within: 1h}]\n"
GETS = "guarantee-reclaimable:a"


def tainted(*keys):
    hosts = (node(f"n{n}", 8, taints=[Taint(key)] if key else []) for n, key in enumerate(keys))
    return cluster(*hosts)


@pytest.mark.parametrize(
    ("keys", "text", "tolerates"),
    [
        ((GPU, GPU), "", ()),
        (("sku", "sku"), "", ("sku",)),
        (("infra", None), "assume_tolerated: [infra]", ()),
        (("infra", None), "", None),
        (("node.kubernetes.io/disk-pressure",) * 2, "", None),
    ],
)
def test_a_guarantee_counts_only_nodes_whose_taints_its_jobs_tolerate(keys, text, tolerates):
    found = results("tenants: {a: {guarantee: {GPU: 16}}}\n" + text, facts=tainted(*keys))
    assert {each.verdict for each in found.values()} == {
        "refuted" if tolerates is None else "proved"
    }
    assert [each.tolerates for each in found[GETS].covers] == [tolerates] * (tolerates is not None)


def test_a_task_without_a_device_is_not_given_that_devices_toleration():
    covers = results("tenants: {a: {guarantee: {GPU: 2, cpu: 8}}}", facts=tainted(GPU))[GETS].covers
    assert {each.key: each.tolerates for each in covers} == {GPU: (), "cpu": (GPU,)}


def test_the_job_of_an_expectation_tolerates_only_what_the_policy_says():
    facts = tainted("sku", "sku")
    result = results(OWED % "" + STARTS, facts=facts)["expect:it"]
    assert (result.verdict, "assume_tolerated" in result.fix) == ("refuted", True)
    assert failing(OWED % "" + STARTS + "assume_tolerated: [sku]", facts=facts) == {}


def test_a_pod_that_tolerates_a_cordon_counts_towards_what_its_tenant_can_hold():
    text = "tenants: {a: {}}\nexpect: [{name: it, tenant: a, at_most: {GPU: 16}}]"
    assert failing(text) == {}
    facts = cluster(*NODES, node("off", 8, taints=[CORDON]))
    assert failing(text, facts=facts) == {"expect:it": "refuted"}


@pytest.mark.parametrize(
    ("quotas", "namespaces", "faults"),
    [
        ({"a/q": {f"requests.{GPU}": 8}}, "a", set()),
        ({"a/q": {f"requests.{GPU}": 7}}, "a", {GETS, "expect:it"}),
        ({"a/q": {"limits.cpu": 4000}}, "a", {GETS}),
        ({"a/q": {"pods": 0}}, "a", {GETS, "expect:it"}),
        ({"a/q": {f"requests.{GPU}": 2}}, "a, b", set()),
        ({f"{n}/q": {f"requests.{GPU}": 4} for n in "ab"}, "a, b", {"expect:it"}),
    ],
)
def test_a_resource_quota_is_a_limit_of_its_namespace(quotas, namespaces, faults):
    text = OWED % f", namespaces: [{namespaces}]" + STARTS
    assert failing(text, facts=cluster(*NODES, quotas=quotas)) == dict.fromkeys(faults, "refuted")


def test_a_quota_on_one_class_leaves_the_others():
    scope = (Requirement("PriorityClass", "In", ("high",)),)
    facts = cluster(*NODES, quotas={"a/q": {f"requests.{GPU}": 2}}, quota_scopes={"a/q": scope})
    text = "classes: {high: {priority: 9}}\n" + OWED % ""
    text += "expect: [{name: it, tenant: a, class: high, at_most: {GPU: 2}}]"
    found = results(text, facts=facts)
    assert found["expect:it"].verdict == "unknown"  # A label can give the class too.
    assert found[GETS].covers[0].classes == ("",)


def test_a_quota_that_two_tenants_share_promises_neither_anything():
    text = "tenants: {a: {guarantee: {GPU: 8}, namespaces: [], queues: [lab/a]}, lab: {}}"
    facts = cluster(*NODES, quotas={"lab/q": {f"requests.{GPU}": 8}})
    assert failing(text, facts=facts) == {GETS: "unknown"}


@pytest.mark.parametrize(("limit", "verdict"), [("cpu: 8", None), ("cpu: 7", "refuted")])
def test_a_limit_must_leave_each_guaranteed_device_a_cpu(limit, verdict):
    assert failing(OWED % f", limit: {{{limit}}}").get(GETS) == verdict


def test_a_limit_on_pods_is_part_of_the_claim():
    assert results(OWED % ", limit: {pods: 2}")[GETS].covers[0].most_tasks == 2
    assert failing("tenants: {a: {guarantee: {GPU: 16}, limit: {pods: 1}}}") == {GETS: "refuted"}


@pytest.mark.parametrize("shared", ["limit: {cpu: 64}", "limit: {pods: 20}", "max_pending: 9"])
def test_a_sibling_can_use_up_what_their_parent_allows(shared):
    text = f"tenants: {{o: {{namespaces: [], {shared}}}, b: {{parent: o}},"
    text += " a: {parent: o, guarantee: {GPU: 8}}}"
    result = results(text, facts=cluster(*NODES, node("cpus")))[GETS]
    assert result.verdict == "refuted"
    assert "b submits" in result.counterexample.story[0]


@pytest.mark.parametrize(("others", "size"), [(0, 8), (2, 4), (6, 2), (8, 1)])
def test_a_guarantee_holds_for_tasks_that_others_cannot_leave_without_a_place(others, size):
    text = f"tenants: {{a: {{guarantee: {{GPU: 8}}}}, b: {{guarantee: {{GPU: {others}}}}}}}"
    assert results(text)[GETS].covers[0].task_size == size


def test_cpu_comes_with_a_device_only_where_others_cannot_strand_it():
    text = "tenants: {a: {guarantee: {GPU: 8}}, b: {guarantee: {GPU: %d}}}"
    loose, tight = (results(text % others)[GETS] for others in (4, 8))
    assert loose.covers[0].beside == {"cpu": 4000}
    assert (tight.covers[0].beside, "without CPU" in tight.message) == ({}, True)


def test_a_launcher_shields_workers_whose_own_class_could_be_evicted():
    text = """
classes: {launcher: {priority: 0, min_runtime: 1d}, batch: {priority: 0, headroom: {GPU: 16}}}
tenants:
  a: {guarantee: {GPU: 16}, default_class: batch}
"""
    result = results(text + STARTS)["expect:it"]
    assert result.verdict == "refuted"
    assert "in a gang with 1 more pod of class launcher" in result.counterexample.story[0]


def test_what_no_tenant_lends_needs_no_right_to_reclaim():
    text = (
        "tenants: {a: &a {guarantee: {GPU: 8}, reclaims: never, lending_limit: {GPU: %d}}, b: *a}"
    )
    assert failing(text % 0) == {}
    assert failing(text % 1)[GETS] == "refuted"


@pytest.mark.parametrize(
    ("terms", "verdict"),
    [
        ("", "refuted"),
        (", checkpoint: 10m", "proved"),
        (", checkpoint: 11m", "refuted"),
        (", checkpoint: 30m, min_runtime: 30m", "proved"),
        (", checkpoint: 10m, repeatable: false", "refuted"),
        (", max_runtime: 10m", "proved"),
    ],
)
def test_a_job_that_yields_must_save_its_work_within_a_term(terms, verdict):
    text = f"classes: {{c: {{priority: 0, yields: true{terms}}}}}"
    assert results(text)["makes-progress:other-namespace/c"].verdict == verdict


SERVICE = (
    "classes: {service: {priority: 0, preemptible: false}, c: {priority: 0, max_runtime: 1h}}\n"
)
EVERYONE = AffinityTerm(TaskSelector(None, ()), HOST)


@pytest.mark.parametrize(
    "running",
    [
        [pod(f"b/{n}", 8, on=n, class_name="service") for n in ("n1", "n2")],
        [pod("b/alone", on="n1", rules={"anti_affinity": (EVERYONE,)})],
        [
            pod("b/worker", 8, on="n1", age=9, gang="b/g"),
            pod("b/other", 8, on="n2", age=9, gang="b/g"),
            pod("b/late", on="n1", class_name="service", gang="b/g"),
        ],
    ],
)
def test_no_guarantee_is_proved_beside_work_in_the_dump_that_would_break_it(running):
    text = SERVICE + OWED % ""
    assert failing(text) == {}
    assert failing(text, facts=cluster(*NODES, *running, gangs={"b/g": 2})) == {GETS: "unknown"}


def test_no_wait_is_bounded_while_a_service_runs_in_the_pool():
    text = SERVICE + f"aging: 1h\nbounded_pool: p\npools: {{p: {{{HOST}: n1}}}}"
    assert failing(text) == {}
    found = results(text, facts=cluster(*NODES, pod("b/old", 1, on="n1", class_name="service")))
    assert "b/old" in found["bounded-wait:other-namespace/c"].message


def test_a_node_with_fewer_slots_than_devices_is_not_modelled():
    small = replace(NODES[0], allocatable={**NODES[0].allocatable, "pods": 4})
    assert failing(OWED % "", facts=cluster(small)) == {GETS: "unknown"}


def test_a_gap_withdraws_only_the_proofs_that_it_bears_on():
    text = "tenants: {a: {guarantee: {GPU: 4}}, b: {guarantee: {GPU: 4}}}"
    gap = Gap(cause="it", claims=OF_AMOUNTS | {Claim.NO_ACCESS_LOST}, tenants=frozenset("a"))
    assert failing(text, gaps=[[gap]]) == {GETS: "unknown"}
    assert failing(text, text, gaps=[[gap], [gap]]).keys() == {GETS}
    assert failing(text, text, gaps=[[gap], []]) == {}
    assert failing(text, text, gaps=[[], [gap]]).keys() == {GETS, "no-access-lost:a/(none)"}


CLASSES = "classes: {long: {priority: 0}, short: {priority: 0, max_runtime: 1h}}\n"


@pytest.mark.parametrize(
    ("terms", "faults"),
    [
        ("class_limits: {short: {GPU: 2}}", set()),
        ("limit: {GPU: 8, cpu: 32, pods: 8}", set()),
        ("class_limits: {long: {GPU: 2}}", {"no-guarantee-lost:a"}),
        ("limit: {cpu: 16}", {"no-guarantee-lost:a"}),
        ("class_limits: {short: {GPU: 0}}", {"no-access-lost:a/short"}),
    ],
)
def test_a_change_may_cap_a_class_while_one_as_good_can_use_the_guarantee(terms, faults):
    text = CLASSES + OWED % ", classes: [long, short]%s"
    assert failing(text % "", text % f", {terms}") == dict.fromkeys(faults, "refuted")


@pytest.mark.parametrize("own", ["", ", guarantee: {GPU: %d}"])
def test_a_tenant_that_only_groups_others_loses_nothing_by_a_move(own):
    def tree(parent, first, second):
        x, y = (f"{{namespaces: []{own % n if own else ''}}}" for n in (first, second))
        team = "{parent: %s, guarantee: {GPU: 4}}"
        return f"tenants: {{x: {x}, y: {y}, a: {team % parent}, b: {team % 'x'}, c: {team % 'y'}}}"

    assert failing(tree("x", 8, 4), tree("y", 4, 8)) == {}


def test_a_new_tenant_excuses_only_its_own_lane():
    text = f"aging: 1h\nbounded_pool: p\npools: {{p: {{{HOST}: n1}}}}\n"
    text += "classes: {c: {priority: 0, max_runtime: %s}}\ntenants: {a: {}%s}"
    added = verify(SIXTEEN, policy(text % ("1h", "")), policy(text % ("1h", ", b: {}")))
    assert added.verdict == "proved"
    assert any("with b the bounds on waiting grow" in note for note in added.notes)
    assert failing(text % ("1h", ""), text % ("2h", ", b: {}"))["no-longer-wait:a/c"] == "refuted"


def test_guaranteeing_the_last_device_shuts_out_work_that_cannot_be_taken_back():
    text = SERVICE + "tenants: {a: {guarantee: {GPU: %d}}, b: {}}"
    assert failing(text % 8, text % 15) == {}
    assert failing(text % 8, text % 16) == {"no-access-lost:b/service": "refuted"}


def test_a_reclaim_that_has_to_wait_is_bounded_too():
    text = "classes: {c: {priority: 0, min_runtime: 20m}}\n" + OWED % "" + STARTS
    assert results(text)["expect:it"].bound == 20 * 60 + 600 + 2 * (600 + 20)


def test_one_policy_on_two_clusters():
    text = "tenants: {a: {guarantee: {GPU: 12}}}"
    assert failing(text, new_cluster=cluster(*NODES, node("n3", 8))) == {}
    assert failing(text, new_cluster=cluster(NODES[0]))[GETS] == "refuted"
