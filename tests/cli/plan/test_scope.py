"""Whose pods a plan places and evicts."""

import json

import pytest

from apportion import api
from apportion.spec.model.schedulers import HOLD_TAINT
from support.kube import manifests

OURS, THEIRS = {"schedulerName": "apportion"}, {"schedulerName": "default-scheduler"}


def _cluster(dump, running, waiting):
    """The pod on n1 is the cheaper victim."""
    pods = {
        "lab/cheap": (8, {"nodeName": "n1", "priority": 0, **THEIRS}),
        "lab/dear": (8, {"nodeName": "n2", "priority": 1, **running}),
        "lab/urgent": (8, {"priority": 9, **waiting}),
    }
    return dump({"n1": 8, "n2": 8}, pods)


@pytest.mark.parametrize(
    ("running", "waiting", "flags", "scope", "victims"),
    [
        (OURS, OURS, (), "own", ["lab/dear"]),
        (OURS, {}, (), "own", ["lab/dear"]),
        (OURS, THEIRS, (), "own", []),
        (THEIRS, OURS, (), "own", []),
        ({}, OURS, (), "own", []),
        (THEIRS, THEIRS, (), "all", ["lab/cheap"]),
        ({}, {}, (), "all", ["lab/cheap"]),
        (OURS, THEIRS, ("--scope", "all"), "all", ["lab/cheap"]),
        (THEIRS, {}, ("--scope", "own"), "own", []),
    ],
)
def test_the_scope_decides_who_goes(output_of, dump, running, waiting, flags, scope, victims):
    cluster = _cluster(dump, running, waiting)
    plan = json.loads(output_of("plan", cluster, "-o", "json", *flags))
    assert (plan["scope"], [each["victim"] for each in plan["preemptions"]]) == (scope, victims)
    assert f"Scope {scope}:" in " ".join(output_of("plan", cluster, *flags).split())


def test_a_pod_that_waits_for_another_scheduler_is_left_out(dump):
    cluster = api.load_cluster([_cluster(dump, OURS, THEIRS)])
    plan = api.plan(cluster)
    assert (plan.placements, plan.pending, plan.other_schedulers) == ((), (), 2)
    story = api.explain(cluster, "lab/urgent")
    assert story.outcome == "pending" and "leaves it to that scheduler" in story.decision[-1]
    assert api.explain(cluster, "lab/urgent", scope="all").outcome == "placed"


def test_an_unknown_scope_is_refused(dump):
    with pytest.raises(api.InputError, match="not a scope"):
        api.plan(api.load_cluster([_cluster(dump, OURS, OURS)]), scope="mine")


def test_a_node_that_is_held_against_other_schedulers_is_open_to_a_plan():
    held = manifests.node(taints=[{"key": HOLD_TAINT, "effect": "NoSchedule"}])
    (placement,) = api.plan(manifests.load(held, manifests.pod())).placements
    assert placement.node == "n1"
