"""One sound proposal, corrupted against each rule in turn."""

import pytest
from msgspec.structs import replace

from apportion.core.commit.kernel import Committed, commit
from apportion.core.cycle import run_cycle
from apportion.core.explain.waiting import why_waiting
from apportion.spec.model.cluster import Promise
from apportion.spec.model.constraints import CORDON, HostPort, Taint
from apportion.spec.model.events import Evicted, Placed
from apportion.spec.model.proposal import Code
from support.build import (
    NOW,
    cluster,
    node,
    pod,
    proposal,
    selector,
    spread,
    start,
    state,
    term,
)

OBJECTS = {
    each.name: each
    for each in (
        node("n1", 4, zone="a"),
        node("n2", 4, zone="b"),
        node("n3", 2, zone="b"),
        pod("lab/old", 4, on="n1", age=900, labels={"app": "old"}),
        pod("lab/side", 0, on="n1", age=900, labels={"app": "side"}),
        pod("lab/keep", 1, on="n2", age=600, labels={"app": "keep"}),
        pod("risk/api", 4, priority=10, labels={"app": "side"}, max_runtime=60),
        pod("sim/a", 1, gang="sim/g"),
        pod("sim/b", 1, gang="sim/g"),
    )
}
API = start({"risk/api": "n1"}, "lab/old")
GANG = start({"sim/a": "n2", "sim/b": "n2"})
OPT_OUT = "classes: {c: {opt_out: true}}\n"
PORT = {"host_ports": (HostPort(80),)}


def judge(starts=(API, GANG), policy="", change=(), **fields):
    objects = OBJECTS | {each.name: each for each in change}
    fields["gangs"] = {"sim/g": 2} | fields.get("gangs", {})
    return commit(state(cluster(*objects.values(), **fields), policy), proposal(*starts))


def altered(name, **fields):
    if "rules" in fields:
        fields["constraints"] = pod("x/x", rules=fields.pop("rules")).constraints
    return replace(OBJECTS[name], **fields)


def test_the_sound_proposal_becomes_events():
    assert judge().events == [
        Evicted(
            at=NOW,
            task="lab/old",
            node="n1",
            for_task="risk/api",
            reason="priority",
            until=NOW + 30,
        ),
        Placed(at=NOW, task="risk/api", node="n1", after=("lab/old",), until=None),
        Placed(at=NOW, task="sim/a", node="n2", after=(), until=None),
        Placed(at=NOW, task="sim/b", node="n2", after=(), until=None),
    ]


def starts(*each):
    return {"starts": each}


def changed(*objects, **fields):
    return {"change": objects, **fields}


CORRUPTIONS = [
    (Code.UNKNOWN_TASK, starts(start({"risk/ghost": "n1"}))),
    (Code.UNKNOWN_TASK, starts(start({"lab/keep": "n3"}))),
    (Code.UNKNOWN_NODE, starts(start({"risk/api": "n9"}))),
    (Code.PARTIAL_GANG, starts(start({"sim/a": "n2"}))),
    (Code.PARTIAL_GANG, starts(start({"sim/a": "n2", "risk/api": "n1"}))),
    (Code.PARTIAL_GANG, starts(start({}, "lab/old"))),
    (Code.NAMED_TWICE, starts(API, GANG, GANG)),
    (Code.NAMED_TWICE, starts(start({"risk/api": "n1"}, "lab/old", "lab/old"))),
    (Code.VICTIM_NOT_RUNNING, starts(start({"risk/api": "n1"}, "lab/old", "sim/a"))),
    (Code.VICTIM_NOT_RUNNING, changed(altered("lab/old", terminating=True))),
    (Code.NOT_READY, changed(altered("risk/api", gates=("hold",)))),
    (Code.NOT_READY, changed(altered("sim/b", unsupported=("spec.resourceClaims",)))),
    (Code.NOT_READY, {"gangs": {"sim/g": 3}}),
    (Code.NOT_READY, {"gangs": {"sim/g": None}}),
    (Code.NOT_READY, {"gangs": {"sim/g": 1}} | starts(start({"sim/b": "n2"}))),
    (Code.CLASS_FORBIDDEN, {"policy": "tenants: {org: {classes: [x]}, risk: {parent: org}}"}),
    (Code.NODE_RULED_OUT, changed(altered("risk/api", rules=selector(zone="b")))),
    (Code.NODE_RULED_OUT, changed(altered("n2", taints=(CORDON,)))),
    (Code.NODE_RULED_OUT, changed(altered("n2", taints=(Taint("gpu", effect="NoExecute"),)))),
    (Code.AFFINITY_UNMET, changed(altered("risk/api", rules={"affinity": (term("keep"),)}))),
    (Code.AFFINITY_UNMET, changed(altered("risk/api", rules={"affinity": (term("old"),)}))),
    (Code.SPREAD_EXCEEDED, changed(altered("risk/api", rules={"spread": (spread("side"),)}))),
    (
        Code.BORROWS_FOR_GOOD,
        changed(
            altered("risk/api", opts_out=True, class_name="c"),
            policy=OPT_OUT + "tenants: {x: {guarantee: {GPU: 7}}}",
        ),
    ),
    (Code.ENDLESS_IN_BOUNDED_POOL, {"policy": "pools: {b: {zone: b}}\nbounded_pool: b"}),
    (
        Code.ROOM_PROMISED,
        changed(pod("x/big", 2), promises={"x/big": Promise("", NOW + 99, {"x/big": "n2"})}),
    ),
    (
        Code.ROOM_PROMISED,
        changed(
            pod("x/big", 2),
            promises={"x/big": Promise("", NOW + 139, {"x/big": "n1"})},
            policy="aging: 1h",
        ),
    ),
    (
        Code.ROOM_PROMISED,
        changed(
            pod("x/web", rules=PORT),
            altered("sim/a", rules=PORT),
            promises={"x/web": Promise("", NOW + 99, {"x/web": "n2"})},
        ),
    ),
    (
        Code.VICTIM_PROTECTED,
        changed(altered("lab/old", opts_out=True, class_name="c"), policy=OPT_OUT),
    ),
    (Code.VICTIM_PROTECTED, changed(altered("lab/old", immovable=True))),
    (
        Code.VICTIM_PROTECTED,
        changed(altered("lab/old", class_name="c"), policy="classes: {c: {min_runtime: 901}}"),
    ),
    (Code.VICTIM_NOT_OUTRANKED, changed(altered("lab/old", priority=10))),
    (Code.VICTIM_NOT_OUTRANKED, changed(altered("risk/api", preempts=False))),
    (Code.VICTIM_NOT_OUTRANKED, {"policy": "priority_scope: tenant"}),
    (Code.VICTIM_NOT_OUTRANKED, {"policy": "tenants: {lab: {guarantee: {GPU: 4}}}"}),
    (Code.BUDGET_EXCEEDED, changed(altered("lab/old", budgets=("b",)), budgets={"b": 0})),
    (Code.NODE_FULL, starts(start({"risk/api": "n1"}))),
    (Code.NODE_FULL, changed(altered("lab/keep", request={"cpu": 62_001}))),
    (Code.NODE_FULL, changed(altered("sim/a", request={"example.com/fpga": 1}))),
    (Code.LIMIT_EXCEEDED, {"policy": "tenants: {sim: {limit: {GPU: 1}}}"}),
    (
        Code.LIMIT_EXCEEDED,
        {"policy": "tenants: {org: {limit: {GPU: 5}}, sim: {parent: org}, risk: {parent: org}}"},
    ),
    (Code.LIMIT_EXCEEDED, {"policy": "pools: {b: {zone: b}}\ntenants: {sim: {limit: {GPU@b: 1}}}"}),
    (
        Code.LIMIT_EXCEEDED,
        changed(altered("risk/api", quotas={"q": {"pods": 1}}), quotas={"q": {"pods": 0}}),
    ),
    (Code.CLASH, changed(altered("sim/a", rules=PORT), altered("sim/b", rules=PORT))),
    (Code.CLASH, changed(altered("sim/a", rules={"anti_affinity": (term("keep"),)}))),
    (Code.CLASH, changed(altered("lab/side", rules={"anti_affinity": (term("side"),)}))),
    (
        Code.GANG_BROKEN,
        changed(altered("lab/old", gang="h"), altered("lab/keep", gang="h"), gangs={"h": 2}),
    ),
    (
        Code.UNDER_MAINTENANCE,
        {"policy": "maintenance: [{start: 1970-01-13 00:00Z, duration: 1h, nodes: [n2]}]"},
    ),
    (Code.ROOM_HELD, changed(pod("x/nominee", 2, nominated="n2"))),
    (Code.VICTIM_NOT_NEEDED, starts(start({"risk/api": "n1"}, "lab/old", "lab/side"))),
    (Code.VICTIM_NOT_NEEDED, starts(start({"risk/api": "n1"}, "lab/old", "lab/keep"))),
]


@pytest.mark.parametrize(("code", "corruption"), CORRUPTIONS)
def test_a_corrupted_proposal_is_refused(code, corruption):
    assert judge(**corruption).code is code


def test_every_code_is_exercised():
    assert {code for code, _ in CORRUPTIONS} == {code for code in Code if code < Code.LEASE_TAKEN}


@pytest.mark.parametrize(
    "edge",
    [
        {"policy": "tenants: {sim: {limit: {GPU: 2}}}"},
        changed(altered("lab/keep", request={"cpu": 62_000})),
        changed(altered("lab/old", class_name="c"), policy="classes: {c: {min_runtime: 900}}"),
        changed(altered("lab/old", budgets=("b",)), budgets={"b": 1}),
        changed(altered("risk/api", opts_out=True), policy="tenants: {x: {guarantee: {GPU: 6}}}"),
        changed(pod("x/nominee", 1, nominated="n2")),
        changed(pod("x/big", 2), promises={"x/big": Promise("", NOW + 140, {"x/big": "n1"})}),
    ],
)
def test_the_last_legal_value_is_accepted(edge):
    assert isinstance(judge(**edge), Committed)


@pytest.mark.parametrize("low_job_first", [True, False])
def test_nothing_is_evicted_for_a_job_without_the_right(low_job_first):
    facts = cluster(
        node("n1", 2),
        pod("lab/a", 1, on="n1"),
        pod("lab/b", 1, on="n1"),
        pod("x/urgent", 1, priority=9),
        pod("x/low", 1),
    )
    both = [start({"x/urgent": "n1"}, "lab/a", "lab/b"), start({"x/low": "n1"})]
    refusal = commit(state(facts), proposal(*both[:: -1 if low_job_first else 1]))
    assert refusal.code is Code.VICTIM_NOT_NEEDED


def test_a_victim_that_a_later_one_makes_needless_is_refused():
    facts = cluster(
        node("n1", 5),
        pod("lab/small", 1, on="n1"),
        pod("lab/large", 4, on="n1"),
        pod("x/one", 1, priority=9),
        pod("x/two", 2, priority=9),
    )
    two = start({"x/two": "n1"}, "lab/large")
    refusal = commit(state(facts), proposal(start({"x/one": "n1"}, "lab/small"), two))
    assert (refusal.code, refusal.detail) == (Code.VICTIM_NOT_NEEDED, "lab/small")
    assert isinstance(commit(state(facts), proposal(start({"x/one": "n1"}), two)), Committed)


def test_an_elastic_gang_is_not_evicted_whole_for_one_members_room():
    members = [pod(f"lab/m{i}", 1, on="n1", gang="g") for i in range(4)]
    facts = cluster(node("n1", 4), *members, pod("x/one", 1, priority=9), gangs={"g": 2})
    everyone = start({"x/one": "n1"}, *(member.name for member in members))
    assert commit(state(facts), proposal(everyone)).code is Code.VICTIM_NOT_NEEDED


def test_a_gang_is_whole_after_each_start_so_two_jobs_cannot_share_its_fall():
    members = [pod(f"lab/m{i}", 1, on=f"n{i}", gang="g") for i in range(2)]
    urgent = [pod("x/a", 1, priority=9), pod("x/b", 1, priority=9)]
    built = state(cluster(node("n0", 1), node("n1", 1), *members, *urgent, gangs={"g": 2}))
    halves = proposal(start({"x/a": "n0"}, "lab/m0"), start({"x/b": "n1"}, "lab/m1"))
    whole = proposal(start({"x/a": "n0"}, "lab/m0", "lab/m1"), start({"x/b": "n1"}))
    assert commit(built, halves).code is Code.GANG_BROKEN
    assert isinstance(commit(built, whole), Committed)


def test_borrowers_cannot_take_room_kept_for_a_guarantee():
    facts = cluster(
        node("n1", 4),
        pod("lab/young", 2, on="n1", class_name="c"),
        pod("lab/more", 2),
        pod("vision/train", 4),
    )
    text = "classes: {c: {min_runtime: 10m}}\ntenants: {vision: {guarantee: {GPU: 4}}}"
    assert commit(state(facts, text), proposal(start({"lab/more": "n1"}))).code is Code.ROOM_HELD


def test_a_refused_proposal_changes_nothing():
    facts = cluster(node("n1", 1), pod("a/x", 1), pod("a/y", 1))
    greedy = proposal(start({"a/x": "n1"}), start({"a/y": "n1"}))
    outcome = run_cycle(state(facts), lambda _: replace(greedy, optimal=True))
    assert (outcome.refusal.code, outcome.events) == (Code.NODE_FULL, [])
    assert [each.reason for each in why_waiting(outcome).values()] == ["deferred", "deferred"]
    assert not outcome.proposal.optimal
