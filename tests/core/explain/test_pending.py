import pytest
from msgspec.structs import replace

from apportion import api
from apportion.spec.model.constraints import CORDON
from support.build import cluster, node, placed, plan, pod, policy, reasons, selector, term


def only(result):
    (entry,) = {(each.reason, each.message, each.remedy) for each in result.pending}
    return entry


def test_nodes_are_counted_by_cause_and_the_nearest_miss_is_named():
    facts = cluster(
        *(node(f"c{n}", 8, taints=[CORDON]) for n in range(2)),
        *(node(f"g{n:02}", 8) for n in range(10)),
        *(pod(f"x/r{n}", 5 if n == 7 else 7, on=f"g{n:02}") for n in range(10)),
        pod("a/p", 4),
    )
    assert only(plan(facts)) == (
        "fragmentation",
        "enough is free in total, but not in one place; 0 of 12 nodes can take it: "
        "10 short of nvidia.com/gpu, 2 cordoned; nearest is g07, short of 1 nvidia.com/gpu; "
        "room is held for it in its turn, once it has waited 1h (it is first in the queue)",
        "free 1 nvidia.com/gpu on g07, or add a node",
    )


FULL = [node("n1", 2, zone="a"), pod("x/r", 2, on="n1", budgets=("b",), class_name="c")]


@pytest.mark.parametrize(
    ("fields", "text", "reason", "words"),
    [
        ({"unsupported": ("spec.x",), "gates": ("g",)}, "", "unsupported", "spec.x"),
        ({"gates": ("hold",), "gang": "g"}, "", "backoff", "hold"),
        ({"gang": "g", "cpus": 99}, "", "gang_incomplete", "1 of the 2"),
        ({"gang": "unsized"}, "", "gang_incomplete", "size"),
        ({"cpus": 99, "rules": selector(zone="b")}, "", "shape", "35 cpu"),
        (
            {"rules": selector(zone="b")},
            "tenants: {a: {limit: {GPU: 0}}}",
            "constraint",
            "Selector",
        ),
        ({"priority": 1}, "tenants: {a: {limit: {GPU: 0}}}", "quota", "a holds 0 of its 0"),
        ({"class_name": "d"}, "tenants: {a: {classes: [c]}}", "quota", "class d"),
        ({"priority": 1}, "", "disruption_budget", "b allows 0"),
        ({"priority": 1}, "classes: {c: {min_runtime: 90}}", "protected", "1m30s"),
        ({"priority": 1}, "tenants: {x: {guarantee: {GPU: 2}}}", "protected", "guarantee of x"),
        ({"priority": 1, "preempts": False}, "", "capacity", "0 free"),
    ],
)
def test_the_first_reason_that_holds_is_given(fields, text, reason, words):
    facts = cluster(*FULL, pod("a/p", 1, **fields), budgets={"b": 0}, gangs={"g": 2})
    found, message, _ = only(plan(facts, text))
    assert found == reason
    assert words in message


def test_a_gang_is_judged_whole_and_its_extras_share_its_reason():
    shy = {"anti_affinity": (term("g"),)}
    members = [pod(f"a/g{n}", gang="g", labels={"app": "g"}, rules=shy) for n in range(4)]
    result = plan(cluster(node("n1"), node("n2"), *members, gangs={"g": 3}))
    assert list(reasons(result).values()) == ["constraint"] * 4
    assert result.pending[0].message.endswith("no room can be held for it: no node can take it")


def test_a_limit_on_a_pool_sends_work_elsewhere_and_then_is_the_reason():
    text = "pools: {fast: {kind: fast}}\ntenants: {a: {limit: {GPU@fast: 1}}}"
    pods = [pod(f"a/p{n}", 1, age=9 - n) for n in range(3)]
    result = plan(cluster(node("n1", 8, kind="fast"), node("n2", 1), *pods), text)
    assert sorted(placed(result).values()) == ["n1", "n2"]
    assert reasons(result) == {"a/p2": "quota"}


def test_a_cluster_that_is_already_amiss_is_reported_and_made_no_worse():
    facts = cluster(
        node("n1", 1),
        pod("a/r", 2, on="n1"),
        pod("b/stray", 3, on="gone"),
        pod("a/gpu", 1),
        pod("a/cpu", 0),
        pod("b/more", 0, cpus=2),
    )
    result = plan(facts, "tenants: {b: {limit: {cpu: 500m}}}")
    assert placed(result) == {"a/cpu": "n1"}
    text = "\n".join(result.warnings)
    assert "node n1 holds 2 of 1 nvidia.com/gpu" in text
    assert "tenant b holds 1 of 0.5 cpu" in text
    assert "nodes that the input lacks (gone)" in text


def test_an_unknown_class_is_bad_input_unless_the_policy_gives_its_priority():
    facts = cluster(node("n1"), pod("a/p", class_name="gold", priority=None, source="f.yaml"))
    with pytest.raises(api.InputError, match=r"f\.yaml: Pod a/p: spec\.priorityClassName: .*gold"):
        plan(facts)
    assert placed(plan(facts, "classes: {gold: {priority: 5}}")) == {"a/p": "n1"}


def test_each_task_has_a_story():
    facts = cluster(node("n1", 1), pod("x/r", 1, on="n1"), pod("a/p", 1, priority=9), pod("a/q", 1))
    stories = {name: api.explain(facts, name, policy()) for name in facts.tasks}
    assert [story.outcome for story in stories.values()] == ["evicted", "placed", "pending"]
    assert "nothing will recreate it" in stories["x/r"].decision[1]
    assert "once x/r has gone" in stories["a/p"].decision[0]
    assert stories["a/q"].remedy == "free 1 nvidia.com/gpu on n1, or add a node"
    with pytest.raises(api.InputError, match="try a/q"):
        api.explain(facts, "q")


def test_waiting_is_not_offered_as_the_remedy_when_it_would_not_be_enough():
    running = [pod("x/held", 1, on="n1", age=9), pod("x/young", 1, on="n1", class_name="c")]
    text = "classes: {c: {min_runtime: 10m}}\ntenants: {x: {guarantee: {GPU: 1}}}"
    result = plan(cluster(node("n1", 2), *running, pod("a/p", 2, priority=9)), text)
    assert only(result)[2] == "wait for x/held to end"


def test_likely_slips_in_a_policy_are_warned_of():
    text = "classes: {lwo: {preemptible: false}}\ntenants: {visoin: {guarantee: {GPU: 80}}}"
    warnings = plan(cluster(node("n1", 8), pod("vision/p", class_name="low")), text).warnings
    assert warnings == (
        "the policy's class lwo is no PriorityClass, and no pod names it (did you mean low?)",
        "the policy's namespace visoin has no pods, while vision has no tenant",
        "guarantees add up to 80 nvidia.com/gpu, but the cluster has 8",
    )


def test_a_path_in_place_of_a_policy_is_a_clear_error():
    with pytest.raises(TypeError, match="policy must be what load_policy returns, not str"):
        api.plan(cluster(), "policy.yaml")


@pytest.mark.parametrize(
    ("running", "priority", "behind"),
    [
        ([], 0, None),
        ([pod("x/r", 2, on="n1")], 1, None),
        ([pod("x/r", 2, on="n1")], 0, "capacity"),
        ([pod("x/r", 2, on="n1", fixed=True)], 1, "protected"),
    ],
)
def test_a_remedy_for_quota_says_what_stands_behind_it(running, priority, behind):
    facts = cluster(node("n1", 2), *running, pod("a/p", 2, priority=priority))
    reason, _, remedy = only(plan(facts, "tenants: {a: {limit: {GPU: 1}}}"))
    still = f"; it may then still wait, as `{behind}`" if behind else ""
    assert (reason, remedy) == ("quota", f"raise the limit of a to 2 nvidia.com/gpu{still}")
    raised = plan(facts, "tenants: {a: {limit: {GPU: 2}}}")
    assert reasons(raised).get("a/p") == behind


@pytest.mark.parametrize(
    ("resource", "remedy"),
    [
        ("nvidia.com/gpus", "ask for nvidia.com/gpu, if that is what you meant"),
        ("xilinx.com/fpga", "add a node that has xilinx.com/fpga"),
        ("nvidia.com/gpu", "ask for less"),
    ],
)
def test_a_resource_that_no_node_has_is_named(resource, remedy):
    task = replace(pod("a/p"), request={resource: 3})
    assert only(plan(cluster(node("n1", 2, taints=[CORDON]), task)))[2].startswith(remedy)


def test_a_story_has_the_warnings_of_the_plan():
    facts = cluster(node("n1", 8), pod("vision/p"))
    story = api.explain(facts, "vision/p", policy("tenants: {visoin: {}}"))
    assert story.warnings == (
        "the policy's namespace visoin has no pods, while vision has no tenant",
    )
