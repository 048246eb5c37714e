"""Verdicts that follow from the rules, on clusters small enough to reason about by hand."""

import os
import pickle
import subprocess
import sys
from collections import Counter

import pytest

from apportion.sim.verification.rollout import newly_broken
from apportion.sim.verification.verify import verify
from apportion.spec.model.cluster import SYSTEM_CRITICAL
from apportion.spec.model.constraints import CORDON, ZONE
from apportion.spec.output.verification import name_of
from apportion.spec.rules import preemption
from support.build import GPU, cluster, node, pod, policy

NODES = (
    node("n1", 8, tier="fast", **{ZONE: "east"}),
    node("n2", 4, **{ZONE: "east"}),
    node("n3", 4, **{ZONE: "west"}),
)
SIXTEEN = cluster(*NODES)
POOL = "pools: {fast: {tier: fast}}\n"
HALVES = "tenants: {a: {guarantee: {GPU: 8}}, b: {guarantee: {GPU: 8}}}\n"
CUT = "tenants: {a: {guarantee: {GPU: 8}}, b: {guarantee: {GPU: 4}}}\n"


def results(*texts, facts=SIXTEEN, **options):
    verification = verify(facts, *map(policy, texts), time_limit=600, **options)
    return {name_of(result): result for result in verification.results}


def failing(*texts, **options):
    found = results(*texts, **options).items()
    return {name: result.verdict for name, result in found if result.verdict != "proved"}


def guaranteed(amount):
    return f"tenants: {{a: {{guarantee: {{GPU: {amount}}}}}}}"


@pytest.mark.parametrize(("survive", "most"), [(None, 16), ("node", 8), ("zone", 4)])
def test_guarantees_fit_up_to_what_is_left_after_the_worst_loss(survive, most):
    assert failing(guaranteed(most), survive=survive) == {}
    assert failing(guaranteed(most + 1), survive=survive)["guarantees-fit:cluster"] == "refuted"


def test_a_pool_that_one_tenant_omits_can_be_taken_by_it():
    tenants = "tenants: {a: {guarantee: {GPU@fast: 8}}, b: {guarantee: {GPU: 4}%s}}"
    found = results(POOL + tenants % "")
    assert "b may take that too" in found["guarantees-fit:cluster"].message
    assert "never starts" in found["guarantee-reclaimable:a"].counterexample.story[-1]
    assert failing(POOL + tenants % ", limit: {GPU@fast: 0}") == {}


def test_children_must_fit_their_parent():
    text = "tenants: {o: {guarantee: {GPU: 6}}, a: &a {parent: o, guarantee: {GPU: 4}}, b: *a}"
    found = results(text)
    assert found["guarantees-fit:cluster"].verdict == "proved"
    assert found["guarantees-fit:o"].fix == f"lower them by 2 {GPU}"


def test_what_is_lent_to_a_tenant_that_is_never_evicted_does_not_come_back():
    text = "tenants: {a: {guarantee: {GPU: 8}}, b: {eviction_budget: %s/1h}}"
    for count in (0, 5):
        result = results(text % count)["guarantee-reclaimable:a"]
        assert result.verdict == "refuted"
        assert result.fix.startswith("remove the `eviction_budget` over b")
        assert ("a gang with 5 more pods" in result.counterexample.story[0]) == bool(count)


@pytest.mark.parametrize(
    ("runtime", "most", "verdict"),
    [("", 16, "refuted"), (", max_runtime: 1h", 16, "refuted"), ("", 8, "proved")],
)
def test_a_zero_eviction_budget_is_named_once_and_only_if_it_harms(runtime, most, verdict):
    hoarder = f"{{classes: [c], eviction_budget: 0/1h, limit: {{GPU: {most}, cpu: 64}}}}"
    text = f"classes: {{c: {{priority: 0{runtime}}}}}\n"
    text += f"tenants: {{a: {{guarantee: {{GPU: 8}}}}, b: {hoarder}}}"
    found = verify(SIXTEEN, policy(text), time_limit=600)
    said = (*found.warnings, *(result.message for result in found.results))
    assert found.verdict == verdict
    assert sum("eviction_budget" in each for each in said) == (verdict != "proved")


@pytest.mark.parametrize("stop", ["max_pending: 0", "limit: {pods: 0}"])
def test_a_tenant_that_can_start_nothing_gets_nothing(stop):
    text = (
        f"tenants: {{a: {{guarantee: {{GPU: 8}}, {stop}}}}}\n"
        "expect: [{name: it, tenant: a, request: {GPU: 1}, starts_within: 1h}]"
    )
    found = results(text)
    for result in (found["guarantee-reclaimable:a"], found["expect:it"]):
        assert result.verdict == "refuted"
        assert "never starts" in result.counterexample.story[-1]


def test_what_is_owed_in_a_pool_is_not_threatened_from_outside_it():
    child = "{parent: o, guarantee: {cpu@fast: 32, GPU@fast: 4}}"
    assert failing(POOL + f"tenants: {{o: {{namespaces: []}}, a: {child}, b: {child}}}") == {}


@pytest.mark.parametrize(
    ("new", "accept", "warning"),
    [
        (CUT, ["no-guarantee-lost:B"], "Did you mean no-guarantee-lost:b?"),
        (HALVES + "classes: {c: {priority: 0}}", ["no-guarantee-lost:b"], "It can go."),
        (HALVES + "classes: {c: {priority: 0, max_runtime: 1m}}", [], "will be stopped."),
        (HALVES.replace("}}, b", "}, limit: {cpu: 0}}, b"), [], "cpu from its guarantee."),
    ],
)
def test_a_warning(new, accept, warning):
    old = policy(HALVES + "classes: {c: {priority: 0, max_runtime: 1h}}")
    (said,) = verify(SIXTEEN, old, policy(new), accept=accept).warnings
    assert said.endswith(warning)


@pytest.mark.parametrize("outsider", ["m", "z"])
def test_the_loss_of_a_parent_is_shown_against_a_tenant_outside_it(outsider):
    text = "tenants: {o: {guarantee: {GPU: %d}}, a: {parent: o, guarantee: {GPU: 1}}, %s: %s}"
    old, new = (text % (most, outsider, "{guarantee: {GPU: 8}}") for most in (8, 4))
    story = results(old, new)["no-guarantee-lost:o"].counterexample.story
    assert f"{outsider} submits" in story[-2]
    assert story[-1].endswith("Under the old policy it is not.")


def test_the_loss_of_a_child_is_shown_against_its_sibling():
    text = (
        "tenants: {a: {guarantee: {GPU: 4}}, o: {guarantee: {GPU: 12}},"
        " x: {parent: o, guarantee: {GPU: %d}}, y: {parent: o, guarantee: {GPU: 8}}}"
    )
    story = results(text % 4, text % 3)["no-guarantee-lost:x"].counterexample.story
    assert "y submits" in story[-2]


def test_a_first_eviction_budget_makes_new_victims():
    text = "tenants: {a: {guarantee: {GPU: 8}}, b: {eviction_budget: %s/1h}}"
    assert failing(text % 0, text % 1)["no-new-victims:b/(none)"] == "refuted"


def test_a_private_part_does_not_keep_its_own_tenant_out():
    child = "a: {parent: o, guarantee: {cpu: 12}, lending_limit: {cpu: 1}}"
    assert failing(f"tenants: {{o: {{namespaces: [], limit: {{cpu: 12}}}}, {child}}}") == {}


@pytest.mark.parametrize(("most", "verdict"), [(12, "proved"), (11, "refuted")])
def test_a_lending_limit_caps_nothing_of_its_own_tenant(most, verdict):
    tenants = "tenants: {a: {guarantee: {GPU: 4}, lending_limit: {GPU: 1}, limit: {GPU: 12}}}"
    text = f"{tenants}\nexpect: [{{name: it, tenant: a, at_most: {{GPU: {most}}}}}]"
    assert results(text)["expect:it"].verdict == verdict


@pytest.mark.parametrize(
    ("expectation", "verdict"),
    [
        ("tenant: a, at_most: {GPU: 10}", "proved"),
        ("tenant: a, at_most: {GPU: 9}", "refuted"),
        ("tenant: a, always_gets: {GPU: 8}", "proved"),
        ("tenant: a, always_gets: {GPU: 9}", "refuted"),
        ("class: kept, never_evicted: true", "proved"),
        ("class: batch, never_evicted: true", "refuted"),
        ("tenant: a, class: batch, request: {GPU: 1}, tasks: 8, starts_within: 31m", "proved"),
        # A borrower can take `reclaim_delay` to stop.
        ("tenant: a, class: batch, request: {GPU: 1}, tasks: 8, starts_within: 5m", "refuted"),
        ("tenant: a, class: batch, request: {GPU: 1}, tasks: 9, starts_within: 31m", "refuted"),
        # The guarantee of b can lie on the only node that is large enough.
        ("tenant: a, class: batch, request: {GPU: 8}, starts_within: 31m", "refuted"),
    ],
)
def test_an_expectation(expectation, verdict):
    text = (
        "classes: {kept: {priority: 0, preemptible: false}, batch: {priority: 0}}\n"
        "tenants: {a: {guarantee: {GPU: 8}, limit: {GPU: 10}}, b: {guarantee: {GPU: 8}}}\n"
        f"expect: [{{name: it, {expectation}}}]"
    )
    result = results(text)["expect:it"]
    assert result.verdict == verdict
    assert (result.counterexample is not None) == (verdict == "refuted")


def test_running_work_counts_only_if_the_change_puts_it_further_outside():
    facts = cluster(*NODES, pod("a/big", 8, on="n1"))
    loose, tight, tighter = (f"tenants: {{a: {{limit: {{GPU: {n}}}}}}}" for n in (8, 6, 4))
    assert failing(loose, tight, facts=facts) == {"running-work-within-limits:a": "refuted"}
    assert failing(tighter, tight, facts=facts) == {}


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("", "", "refuted"),
        ("", "accept: ['no-guarantee-lost:b']", "proved"),
        ("", "accept: ['no-guarantee-lost:*']", "proved"),
        ("", "accept: ['no-guarantee-lost:a']", "refuted"),
        ("accept: ['no-guarantee-lost:b']", "accept: ['no-guarantee-lost:b']", "refuted"),
    ],
)
def test_a_loss_is_accepted_by_name_and_only_once(old, new, verdict):
    assert verify(SIXTEEN, policy(HALVES + old), policy(CUT + new)).verdict == verdict


def test_every_suspect_is_replayed():
    teams = ", ".join(f"t{n}: {{guarantee: {{cpu: 1}}}}" for n in range(22))
    text = f"tenants: {{{teams}, hoarder: {{eviction_budget: 0/1h}}}}"
    assert Counter(failing(text).values()) == {"refuted": 22}
    assert verify(SIXTEEN, policy(text), accept=["*"], time_limit=600).verdict == "proved"


def test_no_time_proves_nothing_and_no_wildcard_accepts_that():
    verification = verify(SIXTEEN, policy(HALVES), time_limit=0, accept=["*"])
    assert verification.verdict == "unknown"
    assert {result.verdict for result in verification.results} == {"unknown"}


@pytest.mark.parametrize(
    ("before", "after", "verdict"), [(17, 17, "proved"), (17, 18, "refuted"), (16, 17, "refuted")]
)
def test_an_old_fault_is_shown_and_passes_unless_it_grows(before, after, verdict):
    change = newly_broken(SIXTEEN, policy(guaranteed(before)), policy(guaranteed(after)))
    fit = next(result for result in change.results if name_of(result) == "guarantees-fit:cluster")
    assert (change.verdict, fit.verdict, fit.accepted) == (verdict, "refuted", verdict == "proved")


def test_an_old_fault_is_measured_in_the_room_that_the_old_policy_left():
    facts = cluster(*NODES, pod("kube-system/agent", 4, on="n1", class_name="ops"))
    text = guaranteed(17) + "\nclasses: {ops: {priority: %d}}"
    change = newly_broken(facts, policy(text % 0), policy(text % SYSTEM_CRITICAL), 600)
    fit = next(result for result in change.results if name_of(result) == "guarantees-fit:cluster")
    assert (fit.verdict, fit.accepted) == ("refuted", False)


@pytest.mark.parametrize("namespaces", ["a, b", "b, a"])
def test_a_namespace_that_moves_to_a_slower_lane_waits_longer(namespaces):
    text = POOL + (
        "aging: 1m\nbounded_pool: fast\n"
        "classes: {short: {priority: 0, max_runtime: 10m}, long: {priority: 0, max_runtime: 4h}}\n"
        "tenants: {a: {classes: [short], namespaces: [%s]}, b: {namespaces: [%s]}}"
    )
    found = results(text % ("a", "b, c"), text % (namespaces, "c"))
    assert found["no-longer-wait:a/short"].verdict == "refuted"
    assert found["no-longer-wait:b/short"].verdict == "proved"


def test_a_tenant_without_a_namespace_is_left_out_aloud():
    text = "tenants: {o: {namespaces: []}, q: {namespaces: [], queues: [q]}, a: {parent: o}}"
    (note,) = (note for note in verify(SIXTEEN, policy(text)).notes if "no work of" in note)
    assert note.endswith(": o.")


def test_asking_for_promises_breaks_nothing_but_losing_a_bound_does():
    classes = "classes: {batch: {priority: 0, max_runtime: 1h}}\n"
    unbounded, bounded = classes + "aging: 1m\n", classes + POOL + "aging: 1m\nbounded_pool: fast"
    assert verify(SIXTEEN, policy(classes), policy(unbounded)).verdict == "refuted"
    assert newly_broken(SIXTEEN, policy(classes), policy(unbounded)).verdict == "proved"
    assert newly_broken(SIXTEEN, policy(bounded), policy(unbounded)).verdict == "refuted"


def test_the_same_case_is_shown_in_any_process():
    facts = cluster(node("n0", 4, tier="fast"), node("n1", 4))
    text = POOL + (
        "aging: 5m\nbounded_pool: fast\n"
        "classes: {one: {priority: 9}, two: {priority: 0, min_runtime: 5m},"
        " three: {priority: 0, preemptible: false, claims: false}}\n"
        "tenants:\n"
        "  org: {namespaces: [], limit: {GPU: 8}}\n"
        "  a: {guarantee: {GPU@fast: 1, GPU: 3}, limit: {GPU: 6, GPU@fast: 2}, classes: [three]}\n"
        "  b: {parent: org, guarantee: {GPU: 2}, limit: {GPU: 4}}\n"
        "  c: {parent: org, guarantee: {GPU: 1, GPU@fast: 3}}\n"
    )
    code = (
        "import pickle, sys; from apportion.sim.verification.verify import verify;"
        "print(verify(*pickle.load(sys.stdin.buffer), time_limit=600).results)"
    )
    (output,) = {
        subprocess.check_output(
            [sys.executable, "-c", code],
            input=pickle.dumps((facts, policy(text))),
            env={**os.environ, "PYTHONHASHSEED": salt},
        )
        for salt in "1234"
    }
    assert b"c can be kept from" in output


def test_a_cordoned_node_is_left_out_aloud():
    facts = cluster(*NODES, node("off", 8, taints=[CORDON]))
    verification = verify(facts, policy(guaranteed(17)))
    assert verification.verdict == "refuted"
    assert "Nodes that take no work now are left out: off." in verification.notes


def test_the_verdict_follows_the_rules_that_the_kernel_runs(monkeypatch):
    assert failing(HALVES) == {}

    def never(*_):
        return None

    monkeypatch.setattr(preemption, "eviction_reason", never)
    assert failing(HALVES).keys() == {"guarantee-reclaimable:a", "guarantee-reclaimable:b"}


def test_the_fix_for_a_tenant_renamed_by_mistake_names_no_stand_in():
    old, new = (f"tenants: {{{name}: {{guarantee: {{GPU: 4}}}}}}" for name in ("nlp", "npl"))
    assert results(old, new)["no-guarantee-lost:nlp"].fix.startswith("keep the tenant nlp, or")


def test_a_lost_bound_is_not_shown_by_a_job_that_waited_as_long_before():
    text = POOL + "aging: 5m\nbounded_pool: fast\nclasses: {batch: {priority: 0, yields: %s}}"
    old, new = text % "true", text % "false"
    lost = results(old, new)["no-longer-wait:other-namespace/batch"]
    assert lost.verdict == "refuted"
    assert lost.counterexample is None  # Outside the pool, nothing was ever promised.


def test_a_default_class_is_judged_as_the_class_of_work_that_names_none():
    classes = (
        "classes: {safe: {priority: 1, preemptible: false, max_runtime: 1h}, spot: {priority: 0}}\n"
    )
    old, new = (classes + f"tenants: {{a: {{default_class: {c}}}}}" for c in ("safe", "spot"))
    found = results(old, new)["no-new-victims:a/(none)"]
    assert found.verdict == "refuted"
    assert "`default_class` of a" in found.fix
