"""With a fault planted in the kernel, the gate alone stands between a cycle and the ledger."""

import pytest

from apportion import api
from apportion.core.commit import kernel
from apportion.core.state.quota.accounts import Accounts
from apportion.spec.model.events import Placed
from apportion.spec.model.proposal import Code, Proposal
from support.build import cluster, node, placed, plan, pod, policy, start
from support.ledger import Story

LIMITED = "tenants: {org: {limit: {GPU: 2}}, a: {parent: org}}"


@pytest.fixture
def blind_to_limits(monkeypatch):
    monkeypatch.setattr(Accounts, "limit_postings", lambda *_: {})


def test_a_refused_cycle_is_dropped_and_promises_are_kept_all_the_same(blind_to_limits):
    story = Story(f"aging: 1m\n{LIMITED}")
    story.submit("b/old", 1)
    story.at(60).submit("a/greedy", 3)
    both = Proposal((start({"b/old": "n"}), start({"a/greedy": "n"})))
    outcome = story.leader.tick(60, lambda _: both)
    assert outcome.refusal.code is Code.LIMIT_EXCEEDED
    assert [event.task for event in story.events(Placed)] == ["b/old"]


def test_if_the_kernels_own_pass_is_refused_nothing_is_stored(blind_to_limits):
    story = Story(f"aging: 1m\n{LIMITED}")
    story.submit("a/greedy", 3)
    stored = len(story.store.read())
    outcome = story.leader.tick(60)
    assert (outcome.refusal.code, outcome.events) == (Code.LIMIT_EXCEEDED, [])
    assert len(story.store.read()) == stored


def test_a_plan_passes_the_gate_too(blind_to_limits):
    shown = api.plan(cluster(node("n", 8), pod("a/greedy", 3)), policy(LIMITED))
    assert (shown.placements, shown.solver.refusals) == ((), 1)
    assert "LIMIT_EXCEEDED" in shown.warnings[-1]


def test_a_placement_that_waits_for_too_few_victims_is_not_shown(monkeypatch):
    awaited = kernel.awaited
    monkeypatch.setattr(
        kernel, "awaited", lambda draft: {job: w[:1] for job, w in awaited(draft).items()}
    )
    victims = pod("a/x", 1, on="n"), pod("a/y", 1, on="n")
    shown = api.plan(cluster(node("n", 2), *victims, pod("a/urgent", 2, priority=9)))
    assert (shown.preemptions, shown.solver.refusals) == ((), 1)


YIELDING = "aging: 1m\nclasses: {batch: {priority: 0, yields: true, term: 10m}}"


def test_a_start_that_its_own_pass_books_shorter_leaves_room_for_a_promise():
    gang = [
        pod("b/yields", 4, class_name="batch", gang="b/g", age=300),
        pod("b/does-not", 4, gang="b/g", age=299),
    ]
    facts = cluster(node("n", 4), *gang, pod("b/next", 4, age=200), gangs={"b/g": 1})
    assert placed(plan(facts, YIELDING)) == {"b/yields": "n"}


def test_a_pod_that_was_never_booked_and_cannot_yield_spoils_no_plan():
    fields = {"on": "n", "age": 600, "class_name": "batch", "budgets": ("a/pdb",)}
    pods = pod("a/x", 4, **fields), pod("a/y", 4, **fields), pod("b/big", 8, age=100)
    facts = cluster(node("n", 8), node("cpu"), *pods, pod("c/small"), budgets={"a/pdb": 1})
    assert placed(plan(facts, YIELDING)) == {"c/small": "cpu"}
