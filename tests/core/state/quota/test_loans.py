"""Borrowing that expires."""

import pytest

from apportion.spec.model.events import Borrowed, Covered, Evicted
from support.build import cluster, node, placed, plan, pod, reasons, selector
from support.ledger import Story

POLICY = """
borrow_for: 100
tenants:
  a: {guarantee: {GPU: 2}}
  b: {guarantee: {GPU: 2}}
"""
TREE = """
borrow_for: 100
tenants:
  lab: {guarantee: {GPU: 6}, namespaces: []}
  a: {parent: lab, guarantee: {GPU: 1}}
  b: {parent: lab, guarantee: {GPU: 1}}
"""


def lent(text=POLICY, *nodes):
    """`a` has borrowed 3 of the 8 GPUs since 0."""
    story = Story(text, *nodes)
    story.start("a/loan", 3)
    return story


def may_borrow_more(story, **rival):
    """Beside a job that waits for more than is free."""
    story.submit(rival.pop("name", "b/big"), **{"gpus": 7} | rival)
    story.submit("a/more", 3)
    return "a/more" in story.tick()


def marks(story):
    return [(type(e).__name__, e.task, e.at) for e in story.events(Borrowed | Covered)]


def test_events_mark_when_borrowing_begins_and_ends():
    story = Story(POLICY)
    story.start("a/first", 2)
    story.at(10).start("a/second", 2)
    story.at(15).start("a/no-gpu", 0)  # It takes CPU that a guaranteed GPU brings.
    story.at(20).finish("a/first")
    story.tick()
    story.at(30).change_policy(POLICY.replace("a: {guarantee: {GPU: 2}}", "a: {}"))
    story.tick()
    story.at(40).tick()
    assert marks(story) == [
        ("Borrowed", "a/second", 10),
        ("Borrowed", "a/no-gpu", 15),
        ("Covered", "a/second", 20),
        ("Borrowed", "a/second", 30),
    ]


def test_without_guarantees_nothing_is_borrowed():
    story = lent("borrow_for: 100")
    assert may_borrow_more(story.at(500))
    assert marks(story) == []


def test_reclaiming_is_an_eviction_and_the_next_attempt_is_a_new_loan():
    story = lent(POLICY, node("n", 4))
    story.at(90).submit("b/own", 2)
    assert story.settle() == {"b/own"}
    assert [(e.task, e.reason) for e in story.events(Evicted)] == [("a/loan", "reclaim")]
    story.at(95).finish("b/own")
    story.tick()
    assert [event.since for event in story.events(Borrowed)] == [0, 95]


def test_nothing_is_evicted_or_held_back_while_nobody_waits():
    story = lent().at(500)
    story.submit("a/more", 5)
    assert story.tick() == {"a/loan", "a/more"}


@pytest.mark.parametrize(("now", "allowed"), [(99, True), (100, False)])
def test_its_tenant_borrows_no_more_while_another_waits(now, allowed):
    story = lent().at(now)
    story.change_leader()
    assert may_borrow_more(story) is allowed
    assert story.reasons().get("a/more") == (None if allowed else "claimed")
    assert story.events(Evicted) == []  # `b/big` is not guaranteed, so it still has no right to.


def test_the_freeze_ends_with_the_wait():
    story = lent().at(100)
    assert not may_borrow_more(story)
    story.leader.cancel(100, "b/big")
    assert "a/more" in story.tick()


def test_a_frozen_tenant_may_fill_its_guarantee():
    story = lent().at(100)
    story.submit("b/big", 7)
    for name in "xyz":
        story.submit(f"a/{name}", 1)
    assert story.tick() == {"a/loan", "a/x", "a/y"}


def test_a_frozen_tenant_may_replace_its_own_work():
    story = lent().at(100)
    story.submit("b/big", 7)
    story.submit("a/urgent", 3, priority=9)
    assert story.tick() == set()
    assert [(e.task, e.for_task) for e in story.events(Evicted)] == [("a/loan", "a/urgent")]


def test_spare_members_of_a_gang_are_frozen_too():
    story = lent().at(100)
    story.submit("b/big", 7)
    members = story.submit_gang("a/gang", 2, spare=2)
    assert story.tick() == {"a/loan", *members[:2]}


def test_a_tenant_has_its_own_term_or_its_parents():
    assert may_borrow_more(lent(POLICY.replace("a: {", "a: {borrow_for: 200, ")).at(199))
    assert may_borrow_more(lent(TREE.replace("lab: {", "lab: {borrow_for: 200, ")).at(199))
    assert not may_borrow_more(lent(TREE.replace("lab: {", "lab: {borrow_for: 50, ")).at(50))


def test_a_loan_is_as_old_as_its_borrowing_not_as_its_job():
    story = lent(POLICY.replace("a: {guarantee: {GPU: 2}}", "a: {guarantee: {GPU: 3}}"))
    story.at(1000).change_policy(POLICY)
    story.tick()
    assert may_borrow_more(story.at(1099))


@pytest.mark.parametrize(
    ("text", "rival"),
    [
        (POLICY, {"gpus": 9}),
        (POLICY, {"gpus": 0, "cpus": 64}),
        (POLICY, {"rules": selector(zone="none")}),
        (POLICY, {"gates": ("hold",)}),
        (POLICY.replace("b: {", "b: {limit: {GPU: 6}, "), {}),
        (POLICY.replace("b: {", "b: {classes: [other], "), {}),
        (POLICY, {"name": "a/big"}),
    ],
    ids=["too large", "wants no GPU", "no node", "gated", "limit", "class", "its own"],
)
def test_a_job_that_could_not_use_the_room_freezes_nobody(text, rival):
    assert may_borrow_more(lent(text).at(100), **rival)


def test_two_tenants_with_expired_loans_do_not_freeze_each_other():
    story = lent(POLICY, node("n", 12))
    story.start("b/loan", 3)
    assert may_borrow_more(story.at(100))


def test_a_loan_within_a_branch_is_owed_to_siblings_and_not_to_strangers():
    assert may_borrow_more(lent(TREE).at(100), name="stranger/big")
    assert not may_borrow_more(lent(TREE).at(100), name="b/big")


def test_a_guarantee_on_a_pool_stays_usable():
    text = POLICY.replace("{GPU: 2}", "{GPU@fast: 2}") + "pools: {fast: {kind: fast}}"
    story = lent(text, node("n", 8, kind="fast")).at(100)
    assert not may_borrow_more(story)
    story.start("a/own", 2)


def test_a_promise_is_never_held_up():
    story = lent(POLICY + "aging: 20").at(100)
    assert not may_borrow_more(story)
    assert "a/more" in story.at(120).tick()


@pytest.mark.parametrize(("age", "starts"), [(99, True), (100, False)])
def test_in_a_dump_a_pod_has_borrowed_for_as_long_as_it_has_run(age, starts):
    pods = [pod("a/loan", 3, on="n", age=age), pod("a/more", 3), pod("b/big", 7)]
    result = plan(cluster(node("n", 8), *pods), POLICY)
    assert ("a/more" in placed(result)) is starts
    assert reasons(result).get("a/more") == (None if starts else "claimed")
