"""Expired loans and `own_victim_weight` (rule 6), whole, by neighbourhoods and quickly."""

from unittest.mock import patch

import pytest

from apportion.solver.search import propose_quickly
from support.build import cluster, node, plan, pod, state, victims

LOANS = "borrow_for: 1000\ntenants: {idle: {guarantee: {GPU: 1}}}\n"
BY_WORK = "victim_cost: work\n"
URGENT = pod("a/new", 4, priority=9)


def by_neighbourhoods(facts, text):
    with patch("apportion.solver.improve.improver.whole_scope", return_value=None):
        return plan(facts, text)


def quickly(facts, text):
    proposal = propose_quickly(state(facts, text))
    return {victim for start in proposal.starts for victim in start.victims}


@pytest.fixture(params=["exact", "large", "quick"])
def evicted(request):
    def names(facts, text):
        if request.param == "quick":
            return quickly(facts, text)
        return victims((plan if request.param == "exact" else by_neighbourhoods)(facts, text))

    return names


def filled(*loads, waiting=(URGENT,)):
    """A full node of 4 GPUs for each load: a name, how many pods share it, and their fields."""
    objects = []
    for index, (name, count, fields) in enumerate(loads):
        objects.append(node(f"n{index}", 4))
        objects += [pod(f"{name}{n}", 4 // count, on=f"n{index}", **fields) for n in range(count)]
    return cluster(*objects, *waiting)


EXPIRED_OR_NOT = filled(("b/young", 1, {"age": 10}), ("c/old", 2, {"age": 1000, "priority": 5}))
OWN_OR_NOT = filled(("b/other", 1, {"age": 100}), ("a/own", 2, {"age": 250}))


@pytest.mark.parametrize("cost", ["", BY_WORK])
def test_expired_loans_go_before_fewer_younger_and_lower_victims(evicted, cost):
    assert evicted(EXPIRED_OR_NOT, cost + LOANS) == {"c/old0", "c/old1"}
    assert evicted(EXPIRED_OR_NOT, cost + LOANS.replace("1000", "1001")) == {"b/young0"}


def test_an_expired_loan_goes_before_a_task_that_would_lose_nothing(evicted):
    facts = filled(("b/fresh", 1, {"age": 0}), ("c/old", 1, {"age": 5000}))
    assert evicted(facts, BY_WORK + LOANS) == {"c/old0"}


@pytest.mark.parametrize("cost", ["", BY_WORK])
def test_on_one_node_expired_loans_go_as_far_as_they_reach(evicted, cost):
    facts = cluster(
        node("n0", 4),
        pod("b/large", 2, on="n0", age=10),
        pod("b/small", 1, on="n0", age=15),
        pod("c/old", 1, on="n0", age=5000, priority=5),
        pod("a/new", 1, priority=9),
    )
    assert evicted(facts, cost + LOANS) == {"c/old"}


def test_a_burst_shares_one_victim_that_would_be_dear_for_each_job_alone(evicted):
    burst = [pod(f"a/new{n}", 1, priority=9) for n in range(4)]
    facts = filled(("b/large", 1, {"age": 100}), ("c/small", 4, {"age": 300}), waiting=burst)
    assert evicted(facts, BY_WORK) == {"b/large0"}


def test_among_expired_loans_the_lower_priority_goes(evicted):
    facts = filled(("b/mid", 1, {"age": 1000, "priority": 5}), ("c/low", 2, {"age": 5000}))
    assert evicted(facts, LOANS) == {"c/low0", "c/low1"}


def test_an_expired_loan_is_no_more_legal_a_victim(evicted):
    facts = filled(("b/young", 1, {"age": 10}), ("c/old", 1, {"age": 5000, "priority": 9}))
    assert evicted(facts, LOANS) == {"b/young0"}


@pytest.mark.parametrize("cost", ["", BY_WORK])
def test_a_weight_makes_a_tenant_evict_its_own(evicted, cost):
    assert evicted(OWN_OR_NOT, cost) == {"b/other0"}
    assert evicted(OWN_OR_NOT, cost + "own_victim_weight: 3") == {"a/own0", "a/own1"}


def test_a_weight_is_a_rate_and_not_a_level(evicted):
    facts = filled(("b/other", 1, {}), ("a/own", 4, {}))
    assert evicted(facts, "own_victim_weight: 3") == {"b/other0"}
    assert len(evicted(facts, "own_victim_weight: 5")) == 4


def test_a_lower_priority_goes_first_whatever_the_weight(evicted):
    facts = filled(("b/low", 2, {}), ("a/own", 1, {"priority": 1}))
    assert evicted(facts, "own_victim_weight: 1000") == {"b/low0", "b/low1"}


def test_a_job_that_stays_waiting_makes_no_victim_own(evicted):
    waiting = (URGENT, pod("b/huge", 8, priority=20))
    facts = filled(("b/other", 1, {}), ("a/own", 2, {}), waiting=waiting)
    assert evicted(facts, "own_victim_weight: 3") == {"a/own0", "a/own1"}


def test_the_weight_finds_the_one_node_of_own_work_among_many(evicted):
    others = [(f"b/other{n}-", 1, {}) for n in range(30)]
    facts = filled(*others, ("a/own", 4, {"age": 900}))
    assert evicted(facts, "own_victim_weight: 5") == {f"a/own{n}" for n in range(4)}


@pytest.mark.parametrize("route", [plan, by_neighbourhoods])
@pytest.mark.parametrize(
    ("facts", "text"), [(EXPIRED_OR_NOT, LOANS), (OWN_OR_NOT, "own_victim_weight: 3")]
)
def test_the_best_plan_is_proved_and_the_floor_admits_that_one_victim_would_do(route, facts, text):
    result = route(facts, text)
    assert (len(result.preemptions), result.solver.status) == (2, "optimal")
    assert result.solver.victims_lower_bound == 1


def test_reported_lost_work_is_not_weighted():
    facts = filled(("b/other", 1, {"age": 100}))
    assert plan(facts, "own_victim_weight: 7").preemptions == plan(facts).preemptions


@pytest.mark.parametrize("weight", [3, 1000])
def test_hundreds_of_nodes_give_up_expired_loans_then_own_work_then_the_rest(weight):
    loads = [
        *((f"b/other{n}-", 1, {"age": 10}) for n in range(380)),
        *((f"a/own{n}-", 2, {"age": 500}) for n in range(10)),
        *((f"c/old{n}-", 4, {"age": 5000, "priority": 5}) for n in range(10)),
    ]
    waiting = [pod(f"a/new{n}", 4, cpus=1 + n % 3, priority=9) for n in range(25)]
    result = plan(filled(*loads, waiting=waiting), f"own_victim_weight: {weight}\n{LOANS}")
    tenants = [name[0] for name in victims(result)]
    assert [tenants.count(tenant) for tenant in "cab"] == [40, 20, 5]
    assert (result.solver.status, result.solver.victims_lower_bound) == ("optimal", 25)
