"""Class limits, headroom, checkpoints and the topology of gangs."""

import pytest

from apportion import api
from apportion.adapters.memory_store import MemoryStore
from apportion.core.commit.kernel import commit
from apportion.core.ledger.leader import Leader
from apportion.spec.model.proposal import Code, Offer
from support.build import (
    NOW,
    cluster,
    node,
    placed,
    plan,
    pod,
    policy,
    proposal,
    reasons,
    start,
    state,
    victims,
)


def test_a_class_limit_binds_that_class_alone_and_all_the_way_down():
    text = "tenants: {org: {class_limits: {top: {GPU: 2}}}, a: {parent: org}, b: {parent: org}}"
    pods = [
        pod("a/r", 2, on="n1", class_name="top"),
        pod("b/top", 1, class_name="top"),
        pod("b/plain", 1),
    ]
    result = plan(cluster(node("n1", 8), *pods), text)
    assert reasons(result) == {"b/top": "quota"}
    assert result.pending[0].message.startswith("class top in org holds 2 of its 2")


HEADROOM = "classes: {top: {headroom: {GPU: 3}}, side: {headroom: {GPU: 2}}}"


@pytest.mark.parametrize(("class_name", "most"), [("", 3), ("top", 6), ("side", 5)])
def test_each_class_leaves_the_headroom_of_the_others(class_name, most):
    pods = [pod(f"a/p{n}", 1, class_name=class_name) for n in range(8)]
    result = plan(cluster(node("n1", 8), *pods), HEADROOM)
    assert len(result.placements) == most
    assert set(reasons(result).values()) == {"claimed"}


def test_a_class_that_uses_its_headroom_takes_no_more_from_the_others():
    pods = [
        pod("a/r", 3, on="n1", class_name="top"),
        pod("b/p", 3),
        pod("b/q", 1),
        pod("b/large", 8),
    ]
    result = plan(cluster(node("n1", 8), *pods), HEADROOM)
    assert reasons(result) == {"b/q": "claimed", "b/large": "capacity"}


def test_the_kernel_refuses_a_proposal_that_takes_headroom():
    built = state(cluster(node("n1", 8), pod("a/p", 4)), HEADROOM)
    assert commit(built, proposal(start({"a/p": "n1"}))).code is Code.LIMIT_EXCEEDED


@pytest.mark.parametrize(
    ("text", "field"),
    [
        ("classes: {c: {headroom: {GPU@fast: 1}}}", r"classes\.c\.headroom"),
        ("tenants: {a: {class_limits: {c: {GPU@fast: 1}}}}", r"tenants\.a\.class_limits\.c"),
        ("classes:\n" + "".join(f"  c{n}: {{headroom: {{cpu: 1}}}}\n" for n in range(5)), "c4"),
    ],
)
def test_bad_settings_are_named(text, field):
    with pytest.raises(api.InputError, match=field):
        policy(text)


def test_only_work_since_the_last_checkpoint_is_lost():
    running = [
        pod("x/saved", 1, on="n1", age=3660, class_name="c"),
        pod("x/young", 1, on="n1", age=90),
    ]
    facts = cluster(node("n1", 2), *running, pod("a/p", 1, priority=9))
    result = plan(facts, "classes: {c: {checkpoint: 30m}}")
    assert (victims(result), result.summary.lost_gpu_seconds) == ({"x/saved"}, 60)
    assert victims(plan(facts)) == {"x/young"}


REQUIRED, PREFERRED = (
    f"classes: {{c: {{{kind}_topology: rack}}}}\n" for kind in ("required", "preferred")
)


def racks(*pods, size=2, **fields):
    nodes = [node(f"{rack}{n}", 8, rack=rack) for rack in "ab" for n in range(size)]
    gang = [pod(f"t/g{n}", 8, gang="g", class_name="c", **fields) for n in range(size)]
    return cluster(*nodes, node("bare", 8), *gang, *pods, gangs={"g": size})


@pytest.mark.parametrize("size", [2, 250])
@pytest.mark.parametrize("text", [REQUIRED, PREFERRED])
def test_a_gang_takes_the_rack_that_holds_it_whole(text, size):
    result = plan(racks(pod("x/r", 1, on="a1"), size=size), text)
    assert {name[0] for name in placed(result).values()} == {"b"}
    assert "bare" not in placed(result).values()


def test_with_no_free_rack_a_requirement_waits_and_a_preference_gives_way():
    facts = racks(pod("x/r", 1, on="a1"), pod("x/s", 1, on="b1"))
    assert len(plan(facts, PREFERRED).placements) == 2
    (waiting, _) = plan(facts, REQUIRED).pending
    assert waiting.reason == "fragmentation"
    assert "`required_topology`" in waiting.message


def test_victims_are_chosen_within_one_rack():
    running = [pod("x/a", 1, on="a0"), pod("x/b", 1, on="a0"), pod("x/c", 1, on="b1", age=99)]
    result = plan(racks(*running, priority=9), REQUIRED)
    assert (victims(result), result.solver.status) == ({"x/c"}, "optimal")


def test_a_member_joins_its_running_gang_in_that_rack():
    members = [
        pod(f"t/h{n}", 1, gang="h", class_name="c", on=on) for n, on in enumerate(("b0", None))
    ]
    facts = cluster(
        node("a0", 1, rack="a"),
        node("b0", 1, rack="b"),
        node("b1", 8, rack="b"),
        *members,
        gangs={"h": 2},
    )
    assert placed(plan(facts, REQUIRED)) == {"t/h1": "b1"}


def test_a_promise_is_for_one_rack_whatever_a_scout_offers():
    leader = Leader(MemoryStore(), NOW, 10_000)
    leader.change_policy(NOW, policy(REQUIRED + "aging: 60"))
    facts = racks(max_runtime=100)
    for each in facts.nodes.values():
        leader.change_node(NOW, each)
    leader.submit(NOW, list(facts.tasks.values()), min_member=2)
    leader.tick(NOW + 60, None, lambda *_: Offer(NOW + 60, {"t/g0": "a0", "t/g1": "b0"}))
    assert sorted(task.node for task in leader.books.cluster.tasks.values()) == ["a0", "a1"]


def test_plan_promises_the_rack_that_clears_first():
    ends = {"a0": 100, "a1": 900, "b0": 500, "b1": 200}
    running = [pod(f"x/{name}", 8, on=name, max_runtime=end) for name, end in ends.items()]
    result = plan(racks(*running, age=60), REQUIRED + "aging: 60")
    assert "promised b0, b1" in result.pending[0].message
