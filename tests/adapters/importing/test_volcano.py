"""Volcano's queues, under its scheduler's configuration."""

import pytest

from apportion import api
from apportion.spec.output.claims import Claim
from support import build
from support.kube.manifests import GPU
from support.kube.queues import doubted, volcano, volcano_scheduler

CAPACITY = {"name": "capacity", "enableHierarchy": True}
ONE_TIER = ["priority", "gang", "conformance", "predicates", CAPACITY]


def tree(**of_left):
    return [
        volcano("root", reclaimable=False, deserved={GPU: 99}),
        volcano("dept", parent="root", reclaimable=False, capability={GPU: 8}),
        volcano("left", parent="dept", deserved={GPU: 4}, **of_left),
        volcano("right", parent="dept", deserved={GPU: 4}),
    ]


@pytest.mark.parametrize(
    ("objects", "victims"),
    [
        (tree(), 1),
        (tree(reclaimable=False), 0),
        ([*tree(), volcano_scheduler("allocate, reclaim", ONE_TIER)], 1),
        ([*tree(), volcano_scheduler("allocate, preempt", ONE_TIER)], 0),
    ],
)
def test_reclaiming_takes_the_action_and_the_victims_own_queue(run, objects, victims):
    running = [build.pod(f"ml/l{n}", 4, on="n", queue="left") for n in range(2)]
    cluster = build.cluster(build.node("n", 8), *running, build.pod("ml/r", 4, queue="right"))
    assert len(api.plan(cluster, run(*objects).policy).preemptions) == victims


def test_the_root_queue_is_a_tenant_only_to_hold_its_capability(run):
    tenants = run(*tree()).policy.tenants
    assert {name: terms.queues for name, terms in tenants.items()} == {
        "dept": (),
        "left": ("left",),
        "right": ("right",),
    }
    tenants = run(
        volcano("root", capability={GPU: 6}, deserved={GPU: 9}), volcano("a")
    ).policy.tenants
    assert (tenants["a"].parent, tenants["root"].limit) == ("root", {GPU: 6})
    assert tenants["root"].guarantee is None


def test_the_stock_scheduler_reads_neither_deserved_nor_parent_and_evicts_nothing(run):
    stock = volcano_scheduler("enqueue, allocate, backfill", ["priority", "gang"], ["proportion"])
    imported = run(*tree(weight=3), stock)
    left = imported.policy.tenants["left"]
    assert (left.parent, left.guarantee, left.weight) == (None, None, 3)
    assert (left.reclaims, left.preempts_own) == ("never", "never")
    assert not imported.policy.evict_for_share
    assert not doubted(imported, Claim.NO_NEW_VICTIMS)
    reclaiming = volcano_scheduler("allocate, reclaim", ["gang", "proportion"])
    assert run(*tree(), reclaiming).policy.evict_for_share


@pytest.mark.parametrize(
    ("tiers", "tenants"),
    [
        (None, {"left", "right"}),
        ([ONE_TIER], set()),
        ([["gang", "conformance"], [CAPACITY]], {"*"}),
        ([[{"name": "gang", "enableReclaimable": False}], [CAPACITY]], set()),
        ([[*ONE_TIER, "extender"]], {"*"}),
    ],
)
def test_victims_are_known_only_if_the_quota_plugin_has_a_say_in_each_tier(run, tiers, tenants):
    scheduler = [volcano_scheduler("allocate, reclaim", *tiers)] if tiers else []
    assert doubted(run(*tree(), *scheduler), Claim.NO_NEW_VICTIMS) == tenants


@pytest.mark.parametrize(("most", "verdict"), [(4, "proved"), (8, "unknown")])
def test_a_guarantee_is_proved_only_if_no_queue_can_borrow_it(run, most, verdict):
    imported = run(
        volcano("a", deserved={GPU: 4}),
        volcano("default", deserved={GPU: 4}, capability={GPU: most}),
        volcano_scheduler("allocate, reclaim", ONE_TIER),
    )
    results = api.verify(build.cluster(build.node("n", 8)), imported).results
    (found,) = (r for r in results if (r.property, r.subject) == (Claim.RECLAIMABLE, "a"))
    assert found.verdict == verdict
