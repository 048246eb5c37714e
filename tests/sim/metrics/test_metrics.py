"""Figures worked out by hand."""

from fractions import Fraction

import msgspec
import pytest

from apportion.sim.metrics import measure
from apportion.sim.record import Attempt, JobRecord, PromiseRecord, Record
from apportion.sim.report import Promises, Spread
from apportion.sim.scenarios.scenario import Outage, PolicyChange
from apportion.spec.model.cluster import Node
from apportion.spec.model.policy import Policy, TenantPolicy
from apportion.spec.model.workload import Submission

GPU = "nvidia.com/gpu"


def job(tenant, request, *attempts, submit=0, state=None, tasks=1, promises=()):
    request = {GPU: request} if isinstance(request, int) else request
    submission = Submission(
        name="job", tenant=tenant, submit=submit, duration=None, tasks=tasks, request=request
    )
    return JobRecord(
        submission=submission,
        tenant=tenant,
        state=state or ("succeeded" if attempts else "pending"),
        attempts=list(attempts),
        promises=list(promises),
    )


def ran(start, end, *nodes, outcome="succeeded", lost=0):
    return Attempt(start=start, end=end, nodes=nodes or ("n0",), outcome=outcome, lost=lost)


def policy(**tenants):
    return Policy(tenants={name: TenantPolicy(**keys) for name, keys in tenants.items()})


def measured(*jobs, end=100, nodes=({GPU: 8},), outages=(), policies=None):
    record = Record(
        end=end,
        nodes={f"n{index}": Node(f"n{index}", size) for index, size in enumerate(nodes)},
        outages=outages,
        policies=tuple(PolicyChange(*each) for each in (policies or {0: Policy()}).items()),
        jobs=list(jobs),
    )
    return measure(record, policy=None, scheduler="apportion")


def due(*jobs, **options):
    return {each.name: each.entitlement for each in measured(*jobs, **options).tenants}


def test_waits_are_by_nearest_rank():
    run = measured(*(job("a", 1, ran(wait, wait + 1)) for wait in range(1, 21)))
    assert run.overall.wait == Spread(10, 19, 20)
    assert run.overall.completion == Spread(11, 20, 21)


def test_a_starved_job_waits_to_the_end_and_a_refused_one_not_at_all():
    run = measured(job("a", 1, submit=30), job("a", 1, state="refused"))
    assert run.overall.wait == Spread(70, 70, 70)
    assert (run.overall.never_started, run.overall.refused) == (1, 1)
    assert run.overall.completion == Spread()


def test_an_evicted_gang_pays_once_for_its_progress():
    first = ran(0, 3600, "n0", "n0", outcome="evicted", lost=1800)
    request = {GPU: 2, "cpu": 500, "memory": 2**31}
    run = measured(
        job("a", request, first, ran(4000, 9400, "n0", "n0"), tasks=2),
        end=9400,
        nodes=[{GPU: 8, "cpu": 8000, "memory": 2**35}],
    )
    assert run.preemptions == 2
    assert run.overall.lost_work == {GPU: 2, "cpu": 0.5, "memory": 2}
    assert run.overall.billed == {GPU: 8, "cpu": 2, "memory": 8}
    assert run.overall.recovery == Spread(400, 400, 400)


def test_a_victim_that_never_comes_back_recovers_no_sooner_than_the_end():
    run = measured(job("a", 1, ran(0, 10, outcome="evicted"), state="pending"))
    assert run.overall.recovery.longest == 90


def test_utilisation_is_against_what_is_up_and_overlapping_outages_count_once():
    outages = Outage(50, ("n1",)), Outage(60, ("n1",), 10)
    run = measured(job("a", 6, ran(0, 100)), nodes=[{GPU: 8}] * 2, outages=outages)
    assert run.utilisation == {GPU: 600 / 1200}
    assert run.tenants[0].share == (6 / 16 + 6 / 8) / 2
    assert run.series.utilisation[GPU][49:51] == [6 / 16, 6 / 8]


def test_fairness_counts_only_the_time_in_which_two_wait():
    holding = job("a", 6, ran(0, 100)), job("b", 2, ran(0, 100))
    assert measured(*holding, job("a", 8)).fairness_index is None
    assert measured(*holding, job("a", 8), job("b", 8, submit=80)).fairness_index == 1


def test_a_wait_for_the_next_pass_is_no_contention():
    def index(start):
        newcomers = (job(tenant, 1, ran(start, 20)) for tenant in "ab")
        return measured(job("a", 4, ran(0, 100)), *newcomers).fairness_index

    assert (index(10), index(11)) == (None, 2)


def test_fairness_takes_the_weights_in_force():
    jobs = job("a", 6, ran(0, 100)), job("b", 2, ran(0, 100)), job("a", 8), job("b", 8)
    run = measured(*jobs, policies={0: Policy(), 25: policy(a={"weight": Fraction(3)})})
    assert run.fairness_index == 0.25


def test_a_sibling_that_does_not_wait_leaves_its_weight_to_the_others():
    tree = {0: policy(org={}, a={"parent": "org"}, b={"parent": "org"})}
    jobs = [job("a", 4, ran(0, 100)), job("c", 4, ran(0, 100)), job("a", 8), job("c", 8)]
    assert measured(*jobs, job("b", 1, state="refused"), policies=tree).fairness_index == 0
    # Weights of 1/4, 1/4 and 1/2 make weighted shares of 2, 0 and 1.
    assert measured(*jobs, job("b", 1), policies=tree).fairness_index == 2


def test_taking_turns_is_unfair_by_the_instant_and_fair_in_the_long_run():
    run = measured(job("a", 8, ran(0, 50)), job("b", 8, ran(50, 100)), job("a", 8), job("b", 8))
    assert (run.fairness_index, run.long_run_fairness_index) == (2, 0)


@pytest.mark.parametrize(
    ("tenants", "expected"),
    [
        ({}, (3.5, 3.5, 1)),
        ({"a": {"weight": Fraction(5, 2)}}, (5, 2, 1)),
        ({"b": {"guarantee": {GPU: 6}}}, (1, 6, 1)),
        ({"b": {"guarantee": {GPU: 2}}}, (3.5, 3.5, 1)),
        ({"c": {"guarantee": {GPU: 6}}}, (3.5, 3.5, 1)),
        ({"a": {"limit": {GPU: 2}}}, (2, 5, 1)),
        ({"org": {}, "a": {"parent": "org"}, "c": {"parent": "org"}}, (3, 4, 1)),
        (
            {"org": {"limit": {GPU: 3}}, "a": {"parent": "org"}, "b": {"parent": "org"}},
            (1.5, 1.5, 1),
        ),
        (
            {"org": {"guarantee": {GPU: 7}}, "a": {"parent": "org"}, "c": {"parent": "org"}},
            (6, 1, 1),
        ),
        ({"a": {}, "b": {"parent": "a", "weight": Fraction(6)}}, (1, 6, 1)),
    ],
)
def test_entitlement_is_max_min_after_guarantees_and_under_limits(tenants, expected):
    shares = due(job("a", 20), job("b", 8), job("c", 1), policies={0: policy(**tenants)})
    assert tuple(share * 8 for share in shares.values()) == expected


def test_entitlement_equalises_dominant_shares_of_different_resources():
    jobs = job("a", {"cpu": 1, "memory": 4}, tasks=9), job("b", {"cpu": 3, "memory": 1}, tasks=9)
    assert due(*jobs, nodes=[{"cpu": 9, "memory": 18}]) == {"a": 0.666667, "b": 0.666667}


def test_a_tenant_that_needs_no_gpu_goes_on_growing_when_they_are_gone():
    jobs = [job(name, {GPU: 8, "cpu": 2}) for name in "ab"] + [job("c", {"cpu": 99})]
    assert due(*jobs, nodes=[{GPU: 8, "cpu": 8}]) == {"a": 0.5, "b": 0.5, "c": 0.75}


def test_entitlement_follows_demand_over_time():
    assert due(job("a", 8, ran(0, 100)), job("b", 8, submit=60)) == {"a": 0.8, "b": 0.2}


def test_only_room_that_a_waiting_task_cannot_use_is_fragmented():
    halves = job("a", 4, ran(0, 100, "n0")), job("a", 4, ran(0, 100, "n1"))
    nodes = [{GPU: 8}] * 2
    assert measured(*halves, nodes=nodes).fragmentation == 0
    assert measured(*halves, job("b", 8, submit=50), nodes=nodes).fragmentation == 0.25
    assert measured(*halves, job("b", 8), job("b", 4), nodes=nodes).fragmentation == 0
    assert measured(*halves, job("b", 9), nodes=nodes).fragmentation == 0


def test_amounts_of_any_size_are_compared_exactly():
    huge = 10**30
    run = measured(job("a", 1, ran(0, 100)), job("b", huge), nodes=[{GPU: huge}])
    assert run.fragmentation == 1


def test_promises_are_counted_by_outcome_and_the_first_is_shown():
    promises = [
        PromiseRecord(made=0, start_by=20, outcome="moved"),
        PromiseRecord(made=10, start_by=50, outcome="kept"),
    ]
    run = measured(job("a", 1, ran(50, 60), promises=promises))
    assert run.promises == Promises(made=2, kept=1, moved=1, withdrawn=0, missed=0, open=0)
    assert run.jobs[0].start_by == 20


@pytest.mark.parametrize("nodes", [[], [{GPU: 8}]])
@pytest.mark.parametrize("end", [0, 10])
@pytest.mark.parametrize("jobs", [[], [job("a", 1), job("b", {})]])
def test_a_run_in_which_nothing_happens_has_no_undefined_numbers(jobs, end, nodes):
    run = measured(*jobs, end=end, nodes=nodes)
    assert msgspec.json.decode(msgspec.json.encode(run), type=type(run)) == run
