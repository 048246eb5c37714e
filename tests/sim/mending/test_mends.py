import pytest
from msgspec.structs import replace

from apportion import api
from apportion.proofs.policy.mending.conditions import Conditions
from apportion.spec.output.verification import name_of
from support.build import GPU, cluster, node, pod, policy

GI = 2**30
NODES = [node(f"n{at}", 8) for at in range(4)]


def mends(*texts, objects=NODES, **options):
    results = api.verify(cluster(*objects), *map(policy, texts), **options).results
    return {name_of(each): each.mend for each in results if each.mend}


def edits(mend):
    return {".".join(each.path[1:]).replace(GPU, "GPU"): each.after for each in mend.edits}


def teams(**gpus):
    return "tenants:\n" + "".join(f"  {t}: {{guarantee: {{GPU: {n}}}}}\n" for t, n in gpus.items())


def test_one_large_guarantee_is_cut_rather_than_two_small_ones():
    found = mends(teams(a=4, b=28, c=6))
    assert edits(found["guarantees-fit:cluster"]) == {"b.guarantee.GPU": 22}
    assert len(set(found.values())) == 1


def test_it_counts_the_loss_that_must_be_survived():
    found = mends(teams(a=8, b=20), survive="node")
    assert edits(found["guarantees-fit:cluster"]) == {"b.guarantee.GPU": 16}


def test_a_change_is_mended_where_it_was_made():
    mend = mends(teams(a=4, b=20, c=4), teams(a=9, b=20, c=9))["guarantees-fit:cluster"]
    assert edits(mend) == {"a.guarantee.GPU": 6, "c.guarantee.GPU": 6}
    assert mend.needs_accept == ()


def test_it_says_what_would_have_to_be_accepted():
    old = teams(a=16, b=16)
    new = old + "expect: [{name: e, tenant: a, at_most: {GPU: 12}}]"
    mend = mends(old, new)["expect:e"]
    assert edits(mend) == {"a.guarantee.GPU": 12, "a.limit.GPU": 12}
    assert "no-guarantee-lost:a" in mend.needs_accept
    assert mends(old, new, accept=list(mend.needs_accept))["expect:e"].needs_accept == ()


def test_what_was_proved_stays_proved():
    terms = teams(a=8, b=20, c=4) + (
        "expect:\n- {name: e, tenant: a, always_gets: {GPU: 10}}\n"
        "- {tenant: b, always_gets: {GPU: 20}}"
    )
    assert edits(mends(terms)["expect:e"]) == {"a.guarantee.GPU": 10, "c.guarantee.GPU": 2}


@pytest.mark.parametrize(
    ("terms", "name", "edit"),
    [
        ("a: {guarantee: {GPU: 8}, limit: {GPU: 6}}", "guarantees-fit:a", {"a.limit.GPU": 8}),
        (
            "a: {guarantee: {GPU: 8}, reclaims: never}",
            "guarantee-reclaimable:a",
            {"a.lending_limit.GPU": 0},
        ),
        (
            "a: {guarantee: {GPU: 8}, limit: {cpu: 2}}",
            "guarantee-reclaimable:a",
            {"a.limit.cpu": 8000},
        ),
        (
            "a: {guarantee: {GPU: 8}}, b: {eviction_budget: 0/1h, limit: {GPU: 25, cpu: 192}}",
            "guarantee-reclaimable:a",
            {"b.limit.GPU": 24},
        ),
        (
            "a: {guarantee: {GPU: 8}}, b: {eviction_budget: 0/1h, limit: {GPU: 24}}",
            "guarantee-reclaimable:a",
            {"b.limit.cpu": 192_000},
        ),
        (
            "a: {guarantee: {GPU: 8, cpu: 64}}, b: {guarantee: {GPU: 8, cpu: 250}}",
            "guarantees-fit:cluster",
            {"b.guarantee.cpu": 192_000},
        ),
    ],
)
def test_it_finds_the_number_at_fault(terms, name, edit):
    assert edits(mends(f"tenants: {{{terms}}}")[name]) == edit


def test_each_resource_is_mended_in_the_policys_own_units():
    roomy = [replace(n, allocatable={**n.allocatable, "memory": 100 * GI + 123}) for n in NODES]
    terms = """tenants:
      a: {guarantee: {memory: 300Gi, GPU: 30}}
      b: {guarantee: {memory: 200Gi, GPU: 4}}"""
    found = edits(mends(terms, objects=roomy)["guarantees-fit:cluster"])
    assert found == {"a.guarantee.memory": 200 * GI, "a.guarantee.GPU": 28}


def test_a_limit_is_raised_to_what_runs():
    running = [*NODES, pod("a/one", 8, on="n0"), pod("a/two", 4, on="n1")]
    old, new = (f"tenants: {{a: {{limit: {{GPU: {most}}}}}}}" for most in (16, 8))
    found = mends(old, new, objects=running)
    assert edits(found["running-work-within-limits:a"]) == {"a.limit.GPU": 12}


def test_there_is_none_where_no_number_helps():
    terms = teams(a=8) + "expect: [{tenant: a, always_gets: {GPU: 33}}]"
    assert api.verify(cluster(*NODES), policy(terms)).verdict == "refuted"
    assert mends(terms) == {}


def test_an_edit_that_the_verifier_refutes_is_not_offered(monkeypatch):
    right = Conditions.at_most
    monkeypatch.setattr(Conditions, "at_most", lambda c, v, k, n, s: right(c, v, k, n + 1, s))
    assert mends("tenants: {a: {}}\nexpect: [{tenant: a, at_most: {GPU: 12}}]") == {}


def test_nothing_is_searched_unless_something_is_refuted(monkeypatch):
    monkeypatch.setattr("apportion.sim.verification.verify.Mender", None)
    assert mends(teams(a=8)) == mends(teams(a=40), mend=False) == {}
    assert mends(teams(a=40), accept=["*"]) == {}
