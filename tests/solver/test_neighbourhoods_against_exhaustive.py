"""The search by neighbourhoods, forced onto small inputs: what it claims must be true."""

from unittest.mock import patch

from hypothesis import given

from apportion.api import parse_policy, plan
from support.examples import search
from support.exhaustive.search import cheapest, legal_plans
from support.exhaustive.victims import cost, fewest_victims_of_rivals
from support.scenario_inputs import NOW, cluster_of, keeps_no_room, policy_text
from support.scenario_over_time import contests, scenarios_over_time
from support.scenario_rights import rivalries, with_rights
from support.scenario_strategy import scenarios


@search(100, quick=25)
@given(scenarios().filter(keeps_no_room))
def test_its_plans_are_legal_and_its_proofs_hold(scenario):
    assert_claims_hold(scenario)


@search(60, quick=15)
@given(scenarios_over_time().filter(keeps_no_room) | contests())
def test_they_do_under_the_rules_over_time(scenario):
    assert_claims_hold(scenario)


@search(100, quick=20)
@given(with_rights(rivalries() | contests()))
def test_they_do_with_each_tenants_rights_and_fair_shares(scenario):
    assert_claims_hold(scenario)


def assert_claims_hold(scenario):
    cluster, policy = cluster_of(scenario), parse_policy(policy_text(scenario))
    with patch("apportion.solver.improve.improver.whole_scope", return_value=None):
        solved = plan(cluster, policy, now=NOW, time_limit=60)
    legal = legal_plans(scenario)
    best = cheapest(scenario, legal)
    same_jobs = {each.task for each in solved.placements} == {pod.task for pod in best.placed}
    evicted = {each.victim for each in solved.preemptions}
    victims = [pod for pod in scenario.running if pod.task in evicted]

    assert solved.solver.refusals == 0
    assert solved.solver.victims_lower_bound <= len(victims)
    if same_jobs:
        assert solved.solver.victims_lower_bound <= fewest_victims_of_rivals(legal, victims)
    if solved.solver.status == "optimal":
        assert same_jobs
        assert cost(scenario, best.placed, victims)[0] <= best.cost(scenario)[0]
