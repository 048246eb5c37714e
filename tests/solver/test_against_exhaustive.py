"""The solver against an exhaustive search. Set APPORTION_EXAMPLES for a longer run."""

from dataclasses import replace

import pytest
from hypothesis import Phase, find, given, settings

from apportion.api import parse_policy, plan
from support.examples import repeatable, search
from support.exhaustive.loans import expired_pods
from support.exhaustive.room import fits
from support.exhaustive.search import best_plan, cheapest, legal_plans, plans_for
from support.exhaustive.victims import cost, fewest_victims_of_rivals, subsets
from support.scenario import GPU, Budget, Node, Pod, Scenario, Tenant
from support.scenario_inputs import NOW, cluster_of, keeps_no_room, policy_text
from support.scenario_over_time import contests, queues, scenarios_over_time
from support.scenario_rights import elastic_rivalries, rivalries, with_rights
from support.scenario_strategy import scenarios

UNSHRUNK = settings(repeatable(1), max_examples=2000, phases=[Phase.generate])


def solve(scenario):
    return plan(cluster_of(scenario), parse_policy(policy_text(scenario)), now=NOW, time_limit=60)


def tasks(pods):
    return {pod.task for pod in pods}


def assert_solver_agrees(scenario):
    solved, legal = solve(scenario), legal_plans(scenario)
    best = cheapest(scenario, legal)
    evicted = {preemption.victim for preemption in solved.preemptions}
    victims = [pod for pod in scenario.running if pod.task in evicted]

    assert solved.solver.refusals == 0
    assert solved.solver.status == "optimal"
    assert {placement.task for placement in solved.placements} == tasks(best.placed)
    assert {each.task for each in solved.pending} == tasks(scenario.waiting) - tasks(best.placed)
    assert "deferred" not in {each.reason for each in solved.pending}
    assert len(victims) == len(solved.preemptions)
    assert cost(scenario, best.placed, victims) == best.cost(scenario)
    assert solved.solver.victims_lower_bound <= fewest_victims_of_rivals(legal, victims)
    assert solver_decisions(solved) in [search_decisions(each) for each in legal]
    assert_safe_in_every_order_of_departure(scenario, solved)


def solver_decisions(solved):
    nodes = {placement.task: placement.node for placement in solved.placements}
    return nodes, {each.victim: each.reason for each in solved.preemptions}


def search_decisions(found):
    nodes = {pod.task: pod.node for pod in found.placed}
    return nodes, {pod.task: why for step in found.steps for pod, why in step.reasons.items()}


def assert_safe_in_every_order_of_departure(scenario, solved):
    pods = {pod.task: pod for pod in scenario.pods}
    leaving = [pods[preemption.victim] for preemption in solved.preemptions]
    leaving += scenario.terminating
    assert {task for each in solved.placements for task in each.after} <= tasks(leaving)
    # Every moment of every order is some set of pods that have gone.
    for gone in subsets(leaving):
        bound = [
            replace(pods[placement.task], node=placement.node)
            for placement in solved.placements
            if set(placement.after) <= tasks(gone)
        ]
        assert fits(scenario, bound, gone), f"once only {tasks(gone)} have gone"
        for gang in {pod.gang for pod in bound if pod.gang}:
            members = [pod for pod in scenario.running + bound if pod.gang == gang]
            assert len(members) >= scenario.min_members[gang]


@search(300, quick=50)
@given(scenarios().filter(keeps_no_room))
def test_the_solver_finds_the_best_plan(scenario):
    assert_solver_agrees(scenario)


@search(100, quick=25)
@given(scenarios_over_time().filter(keeps_no_room))
def test_it_does_so_under_the_rules_over_time(scenario):
    assert_solver_agrees(scenario)


@search(60, quick=15)
@given(contests())
def test_it_does_so_where_preferences_decide(scenario):
    assert_solver_agrees(scenario)


@search(60, quick=15)
@given(queues())
def test_it_does_so_where_the_past_decides(scenario):
    assert_solver_agrees(scenario)


@search(200, quick=40)
@given(with_rights(rivalries() | contests() | scenarios_over_time()).filter(keeps_no_room))
def test_it_does_so_with_each_tenants_rights_and_fair_shares(scenario):
    assert_solver_agrees(scenario)


@search(400, quick=60)
@given(elastic_rivalries() | with_rights(elastic_rivalries()))
def test_it_does_so_where_a_gang_has_members_to_spare(scenario):
    assert_solver_agrees(scenario)


def outcome(scenario):
    best = best_plan(scenario)
    return tasks(best.placed), tasks(best.victims)


def reasons(scenario):
    return {reason for step in best_plan(scenario).steps for reason in step.reasons.values()}


def reclaims(scenario):
    return "reclaim" in reasons(scenario)


def evicts_by_priority(scenario):
    return "priority" in reasons(scenario)


def gang_losses(scenario):
    """For each gang that loses members: how many go, and how many ran."""
    lost = [pod.gang for pod in best_plan(scenario).victims if pod.gang]
    ran = [pod.gang for pod in scenario.running]
    return [(lost.count(gang), ran.count(gang)) for gang in set(lost)]


def evicts_a_whole_gang(scenario):
    return any(lost == ran > 1 for lost, ran in gang_losses(scenario))


def shrinks_an_elastic_gang(scenario):
    return any(lost < ran for lost, ran in gang_losses(scenario))


def evicts_for_a_gang(scenario):
    return any(step.reasons and len(step.placed) > 1 for step in best_plan(scenario).steps)


def evicts_for_two_jobs(scenario):
    return sum(bool(step.reasons) for step in best_plan(scenario).steps) > 1


def has_a_budget_that_binds(scenario):
    return outcome(scenario) != outcome(replace(scenario, budgets=()))


def has_a_limit_that_binds(scenario):
    return outcome(scenario) != outcome(without_in_tenants(scenario, limit={}))


def needs_the_room_of_a_terminating_pod(scenario):
    best = best_plan(scenario)
    return not fits(scenario, best.placed, best.victims)


def rearranges_earlier_jobs(scenario):
    """The last job to start is shut out if the others keep the places that first suit them."""
    jobs = [step.job for step in best_plan(scenario).steps]
    if len(jobs) < 2:
        return False
    first_fit = set(cheapest(scenario, plans_for(scenario, jobs[:-1], jobs[:-1])).placed)
    return not any(first_fit <= set(each.placed) for each in plans_for(scenario, jobs, jobs))


@pytest.mark.parametrize(
    "state",
    [
        reclaims,
        evicts_by_priority,
        evicts_a_whole_gang,
        shrinks_an_elastic_gang,
        evicts_for_a_gang,
        evicts_for_two_jobs,
        has_a_budget_that_binds,
        has_a_limit_that_binds,
        needs_the_room_of_a_terminating_pod,
        rearranges_earlier_jobs,
    ],
)
@pytest.mark.long
def test_the_strategy_reaches_a_scenario_that(state):
    assert state(find(scenarios(), state, settings=UNSHRUNK))


def without_in_tenants(scenario, **off):
    return replace(scenario, tenants=tuple(replace(each, **off) for each in scenario.tenants))


def prefers_its_own(scenario):
    return outcome(scenario) != outcome(replace(scenario, own_victim_weight=1))


def prefers_an_expired_loan(scenario):
    started, evicted = outcome(scenario)
    otherwise = outcome(replace(scenario, borrow_for=None))
    return started == otherwise[0] and (evicted - otherwise[1]) & tasks(expired_pods(scenario))


def is_kept_from_borrowing(scenario):
    lenient = without_in_tenants(replace(scenario, borrow_for=None), borrow_for=None)
    return outcome(scenario)[0] != outcome(lenient)[0]


def has_spent_an_eviction_budget(scenario):
    return outcome(scenario) != outcome(without_in_tenants(scenario, evicted_ago=()))


def is_ordered_by_past_use(scenario):
    return outcome(scenario) != outcome(replace(scenario, half_life=None))


@pytest.mark.parametrize(
    ("strategy", "state"),
    [
        (contests, prefers_its_own),
        (contests, prefers_an_expired_loan),
        (queues, is_kept_from_borrowing),
        (scenarios_over_time, has_spent_an_eviction_budget),
        (queues, is_ordered_by_past_use),
    ],
)
@pytest.mark.long
def test_the_strategies_over_time_reach_a_scenario_that(strategy, state):
    assert state(find(strategy(), state, settings=UNSHRUNK))


def evicts_for_a_share(scenario):
    return "fair_share" in reasons(scenario)


def evicts_a_newer_equal(scenario):
    return any(
        why == "priority" and victim.rights.priority == step.job.priority
        for step in best_plan(scenario).steps
        for victim, why in step.reasons.items()
    )


def reclaims_only_cpu(scenario):
    steps = best_plan(scenario).steps
    return any(why == "reclaim" and not v.gpus for step in steps for v, why in step.reasons.items())


def prefers_a_pod_without_a_mark(scenario):
    unmarked = replace(scenario, pods=tuple(replace(pod, opts_out=False) for pod in scenario.pods))
    (started, evicted), otherwise = outcome(scenario), outcome(unmarked)
    return scenario.victim_cost == "work" and started == otherwise[0] and evicted != otherwise[1]


def is_narrowed_by(**off):
    return lambda scenario: outcome(scenario) != outcome(without_in_tenants(scenario, **off))


@pytest.mark.parametrize(
    "state",
    [
        evicts_for_a_share,
        evicts_a_newer_equal,
        reclaims_only_cpu,
        prefers_a_pod_without_a_mark,
        is_narrowed_by(reclaims=None),
        is_narrowed_by(preempts_while_borrowing=None),
        is_narrowed_by(max_victim_priority=None),
    ],
)
@pytest.mark.long
def test_the_strategy_with_rights_reaches_a_scenario_that(state):
    assert state(find(with_rights(rivalries()), state, settings=UNSHRUNK))


ONE_NODE = (Node("n0", 4),)
TWO_NODES = (Node("n0", 4), Node("n1", 4))
EQUALS = (Tenant("a"), Tenant("b"))
A_IS_GUARANTEED = (Tenant("a", guarantee={GPU: 2}), Tenant("b"))
ONE_OLD_OR_TWO_YOUNG = (
    Pod("old", "b", "low", 4, age=900, node="n0"),
    Pod("young", "b", "low", 2, age=100, node="n1"),
    Pod("younger", "b", "low", 2, age=50, node="n1"),
    Pod("new", "a", "high", 4),
)
GANG_OF_THREE = (
    Pod("g0", "b", "low", 1, age=300, node="n0", gang="g"),
    Pod("g1", "b", "low", 1, age=200, node="n0", gang="g"),
    Pod("g2", "b", "low", 1, age=100, node="n0", gang="g"),
    Pod("new", "a", "high", 2),
)

# Each is a scenario, the pods that start and the victims.
WORKED_BY_HAND = {
    "one victim beats two": (Scenario(TWO_NODES, EQUALS, ONE_OLD_OR_TWO_YOUNG), "new", "old"),
    "two young victims lose less work": (
        Scenario(TWO_NODES, EQUALS, ONE_OLD_OR_TWO_YOUNG, victim_cost="work"),
        "new",
        "young younger",
    ),
    "a budget forbids the two": (
        Scenario(
            TWO_NODES, EQUALS, ONE_OLD_OR_TWO_YOUNG, budgets=(Budget("b", 1),), victim_cost="work"
        ),
        "new",
        "old",
    ),
    "priority stops at the tenant": (
        Scenario(TWO_NODES, EQUALS, ONE_OLD_OR_TWO_YOUNG, priority_scope="tenant"),
        "",
        "",
    ),
    "two low victims beat one above them": (
        Scenario(
            TWO_NODES, EQUALS, (Pod("old", "b", "mid", 4, node="n0"), *ONE_OLD_OR_TWO_YOUNG[1:])
        ),
        "new",
        "young younger",
    ),
    "a gang goes whole": (Scenario(ONE_NODE, EQUALS, GANG_OF_THREE, {"g": 3}), "new", "g0 g1 g2"),
    "an elastic gang shrinks": (Scenario(ONE_NODE, EQUALS, GANG_OF_THREE, {"g": 2}), "new", "g2"),
    "a guarantee reclaims from any priority": (
        Scenario(
            ONE_NODE,
            A_IS_GUARANTEED,
            (Pod("lent", "b", "high", 4, node="n0"), Pod("new", "a", "low", 2)),
        ),
        "new",
        "lent",
    ),
    "a guarantee shelters from any priority": (
        Scenario(
            ONE_NODE,
            A_IS_GUARANTEED,
            (Pod("held", "a", "low", 2, node="n0"), Pod("new", "b", "high", 3)),
        ),
        "",
        "",
    ),
    "fixed work borrows only what is guaranteed to nobody": (
        Scenario(
            ONE_NODE,
            A_IS_GUARANTEED,
            (Pod("large", "b", "high-fixed", 3), Pod("small", "b", "low-fixed", 2)),
        ),
        "small",
        "",
    ),
    "a victim on another node frees a limit": (
        Scenario(
            TWO_NODES,
            (Tenant("a", limit={GPU: 3}),),
            (Pod("old", "a", "low", 2, node="n0"), Pod("new", "a", "high", 2)),
        ),
        "new",
        "old",
    ),
    "terminating room is used before a victim's": (
        Scenario(
            ONE_NODE,
            EQUALS,
            (
                Pod("leaving", "b", "low", 2, node="n0", terminating=True),
                Pod("staying", "b", "low", 2, node="n0"),
                Pod("new", "a", "high", 2),
            ),
        ),
        "new",
        "",
    ),
    "one early job is not dropped for two later ones": (
        Scenario(
            ONE_NODE,
            EQUALS,
            (Pod("early", "a", "high", 3), Pod("x", "a", "low", 2), Pod("y", "a", "low", 2)),
        ),
        "early",
        "",
    ),
    "the lower weighted share goes first": (
        Scenario(
            ONE_NODE,
            (Tenant("a"), Tenant("b", weight=3)),
            (
                Pod("a-runs", "a", "low", 1, node="n0"),
                Pod("b-runs", "b", "low", 2, node="n0"),
                Pod("a-waits", "a", "low", 1, age=900),
                Pod("b-waits", "b", "low", 1),
            ),
        ),
        "b-waits",
        "",
    ),
    "an early job makes way for a later one": (
        Scenario(
            (Node("n0", 2, tier="fast"), Node("n1", 4)),
            EQUALS,
            (Pod("early", "a", "high", 2), Pod("picky", "a", "low", 2, tier="fast")),
        ),
        "early picky",
        "",
    ),
    "a polite job uses what a later job's victim leaves over": (
        Scenario(
            ONE_NODE,
            EQUALS,
            (
                Pod("old", "b", "low", 4, node="n0"),
                Pod("polite", "a", "high-polite", 2),
                Pod("rude", "a", "mid", 2),
            ),
        ),
        "polite rude",
        "old",
    ),
}


@pytest.mark.parametrize("case", WORKED_BY_HAND)
def test_the_search_and_the_solver_match_a_case_worked_by_hand(case):
    scenario, started, evicted = WORKED_BY_HAND[case]
    best = best_plan(scenario)
    assert {pod.name for pod in best.placed} == set(started.split())
    assert {pod.name for pod in best.victims} == set(evicted.split())
    assert_solver_agrees(scenario)
