"""The route for large inputs, forced onto small ones: what it claims must be true."""

from unittest.mock import patch

from hypothesis import given

from apportion.api import cluster_from_objects, parse_policy, plan
from support.examples import repeatable
from support.exhaustive import best_plan
from support.scenario_inputs import NOW, kubernetes_objects, policy_text
from support.scenario_strategy import scenarios


@repeatable(100)
@given(scenarios())
def test_its_plans_are_legal_and_its_proofs_hold(scenario):
    cluster = cluster_from_objects(kubernetes_objects(scenario))
    with patch("apportion.solver.search.small_scope", return_value=None):
        solved = plan(cluster, parse_policy(policy_text(scenario)), now=NOW, time_limit=60)
    best = best_plan(scenario)
    same_jobs = {each.task for each in solved.placements} == {pod.task for pod in best.placed}

    assert solved.solver.refusals == 0
    assert solved.solver.victims_lower_bound <= len(solved.preemptions)
    if solved.solver.status == "optimal":
        assert same_jobs
        assert len(solved.preemptions) <= len(best.victims)
