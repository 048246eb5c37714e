"""An extra member stands no higher than its gang's core, whose place it would take."""

import pytest
from msgspec.structs import replace

from support.build import cluster, node, placed, plan, pod, state

GUARANTEES = "tenants: {a: {guarantee: {GPU: %d}}, b: {guarantee: {GPU: %d}}}"


def member(number, gpus=1, **fields):
    return pod(f"a/g{number}", gpus, gang="g", **{"age": 90 - number, **fields})


def standings(facts, text):
    return {job.name: held.depth for job, held in state(facts, text).guarantors.items()}


def test_an_extra_does_not_reclaim_what_it_lost_as_one_of_the_core():
    members = member(0, on="n"), member(1), member(2, on="n")
    facts = cluster(node("n", 3), *members, pod("b/x", 1, on="n", priority=1), gangs={"g": 2})
    assert placed(plan(facts, GUARANTEES % (1, 0))) == {}
    assert placed(plan(facts, GUARANTEES % (3, 0))) == {"a/g1": "n"}


@pytest.mark.parametrize(("guarantee", "starts"), [(1, 2), (3, 3)])
def test_nor_does_it_reclaim_behind_a_core_that_starts_as_a_borrower(guarantee, starts):
    members = [member(number) for number in range(3)]
    facts = cluster(node("n", 3), *members, pod("b/x", 1, on="n", priority=1), gangs={"g": 2})
    assert len(placed(plan(facts, GUARANTEES % (guarantee, 0)))) == starts


def test_a_guaranteed_extra_cannot_shield_a_core_that_borrows():
    members = [member(number, on="n") for number in range(4)]
    facts = cluster(node("n", 4), *members, pod("b/owed", 3), gangs={"g": 3})
    assert placed(plan(facts, GUARANTEES % (1, 3))) == {"b/owed": "n"}


def test_a_core_that_asks_for_nothing_guaranteed_holds_no_extra_back():
    members = member(0, 0, on="n"), member(1, 0, on="n"), member(2, on="n")
    facts = cluster(node("n", 4), *members, gangs={"g": 2})
    assert standings(facts, GUARANTEES % (1, 0)) == {"a/g0": 0, "a/g2": 1}


def test_an_older_member_that_comes_back_stays_out_of_the_core():
    facts = cluster(
        node("n", 8), member(0, 4, on="n"), member(1, on="n"), member(2, on="n"), gangs={"g": 2}
    )
    first = facts.tasks["a/g0"]
    facts.tasks["a/g0"] = replace(first, started=first.started + 60)
    assert standings(facts, GUARANTEES % (2, 0)) == {"a/g1": 1, "a/g0": 0}


def test_an_extra_evicts_by_no_higher_priority_than_its_core_has():
    members = member(0, on="n"), member(1, on="n"), member(2, priority=2)
    facts = cluster(node("n", 3), *members, pod("b/x", 1, on="n", priority=1), gangs={"g": 2})
    assert placed(plan(facts)) == {}


def test_an_older_member_that_comes_back_does_not_undo_a_nominated_core():
    members = member(0, 4), member(1, nominated="n"), member(2, nominated="n")
    facts = cluster(node("n", 2), *members, pod("b/x", 2, priority=1), gangs={"g": 2})
    assert placed(plan(facts)) == {"a/g1": "n", "a/g2": "n"}
