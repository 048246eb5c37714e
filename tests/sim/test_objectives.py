import pytest
from msgspec.structs import replace

from apportion.sim.metrics import measure
from apportion.sim.objectives import DEFAULT_GATES, judge, read_goals
from apportion.sim.record import Attempt, JobRecord, Record
from apportion.sim.scenarios.scenario import PolicyChange
from apportion.spec.errors import InputError
from apportion.spec.model.cluster import Node
from apportion.spec.model.policy import Policy
from apportion.spec.model.workload import Submission


def job(wait, tenant="lab", class_name="batch"):
    """It runs for 100 s, or is refused if it has no wait."""
    submission = Submission(
        name="j", tenant=tenant, class_name=class_name, submit=0, duration=100, request={"cpu": 1}
    )
    if wait is None:
        return JobRecord(submission=submission, tenant=tenant, state="refused")
    attempt = Attempt(start=wait, end=wait + 100, nodes=("n",), outcome="succeeded")
    return JobRecord(submission=submission, tenant=tenant, state="succeeded", attempts=[attempt])


def run(*jobs, **figures):
    record = Record(
        end=1000,
        nodes={"n": Node("n", {"cpu": 4})},
        outages=(),
        policies=(PolicyChange(0, Policy()),),
        jobs=list(jobs or [job(0)]),
    )
    return replace(measure(record, policy=None, scheduler="apportion"), **figures)


def verdict(*runs, gates=(), threshold=None, objectives=(), ran_out=True):
    goals = read_goals(len(runs), gates, threshold, objectives)
    return judge(goals, runs, len(runs) - 1, 0 if len(runs) > 1 else None, ran_out=ran_out)


@pytest.mark.parametrize(
    ("before", "after", "threshold", "passed"),
    [
        (100, 105, None, True),
        (100, 106, None, False),
        (100, 106, "6%", True),
        (100, 101, "0", False),
        (100, 0, "0%", True),
        (0, 0, None, True),
        (0, 1, "500%", False),
        (100, None, None, False),
        (None, 100, None, True),
        (None, None, None, True),
    ],
)
def test_a_wait_may_rise_by_the_threshold(before, after, threshold, passed):
    gate = verdict(run(job(before)), run(job(after)), gates=["wait.p95"], threshold=threshold)
    assert [(c.before, c.after, c.passed) for c in gate.checks] == [(before, after, passed)]
    assert gate.passed is passed


@pytest.mark.parametrize(("after", "passed"), [(0.57, True), (0.569, False), (0.9, True)])
def test_utilisation_may_fall_by_the_threshold(after, passed):
    runs = (run(utilisation={"cpu": value}) for value in (0.6, after))
    assert verdict(*runs, gates=["utilisation"]).passed is passed


@pytest.mark.parametrize(("before", "after", "passed"), [(0.3, None, True), (None, 0.3, False)])
def test_no_contention_is_as_fair_as_can_be(before, after, passed):
    runs = (run(fairness_index=value) for value in (before, after))
    assert verdict(*runs, gates=["fairness_index"]).passed is passed


def test_refusing_the_slow_jobs_does_not_pass_the_default_gates():
    gate = verdict(run(job(0), job(500)), run(job(0), job(None)))
    assert tuple(check.metric for check in gate.checks) == (*DEFAULT_GATES, "wait.p95")
    assert [c.metric for c in gate.checks if not c.passed] == ["succeeded", "utilisation"]


def test_objectives_replace_the_default_gates_unless_a_threshold_is_given():
    assert len(read_goals(2, [], None, ["wait.p95<=+10%"])) == 1
    assert len(read_goals(2, [], "1%", ["wait.p95<=+10%"])) == len(DEFAULT_GATES) + 2
    assert read_goals(1, [], None, []) == read_goals(3, [], None, []) == []


@pytest.mark.parametrize(
    ("objective", "passed"),
    [
        ("wait.longest<=30s", False),
        ("class=urgent:wait.longest<=30s", True),
        (" class = urgent : wait.longest < 30 ", False),
        ("tenant=lab,class=batch:wait.p50>=2m", True),
        ("completion.p95<=+10%", True),
        ("completion.p95<+10%", False),
        ("wait.longest<=+20s", True),
        ("wait.longest<=+19s", False),
        ("class=urgent:wait.p95<=-50%", True),
        ("class=urgent:wait.p95<=-51%", False),
        ("fairness_index<0.15", True),
        ("recovery.longest<=0", True),
        ("utilisation>=5%", True),
        ("utilisation>0.05", False),
        ("succeeded>=2", True),
    ],
)
def test_objectives(objective, passed):
    old, new = run(job(100), job(60, "api", "urgent")), run(job(120), job(30, "api", "urgent"))
    assert verdict(old, new, objectives=[objective]).passed is passed


def test_an_objective_on_waits_is_not_met_by_starting_nothing():
    [check] = verdict(run(job(None)), objectives=["wait.longest<=30s"]).checks
    assert (check.passed, check.message) == (False, "no job to measure; wanted at most 30s")


@pytest.mark.parametrize(
    ("objective", "ran_out", "passed"),
    [
        ("wait.longest<=1h", True, False),
        ("wait.longest<=1h", False, True),
        ("wait.p95<=1h", True, False),
        ("wait.p50<=1h", True, True),
    ],
)
def test_a_job_that_will_never_start_breaks_any_ceiling_on_its_wait(objective, ran_out, passed):
    starved = run(job(0), replace(job(None), state="pending"))
    assert verdict(starved, objectives=[objective], ran_out=ran_out).passed is passed


def test_a_star_checks_each_tenant():
    old, new = run(job(100), job(100, "api")), run(job(150), job(50, "api"))
    checks = verdict(old, new, gates=["tenant=*:wait.p50"]).checks
    assert [(check.subject, check.passed, check.message) for check in checks] == [
        ("tenant=api", True, "1m40s -> 50s (-50.0%); wanted at most +5%"),
        ("tenant=lab", False, "1m40s -> 2m30s (+50.0%); wanted at most +5%"),
    ]


@pytest.mark.parametrize(
    ("runs", "options", "words"),
    [
        (2, {"gates": ["wait.p96"]}, "write wait.p95"),
        (2, {"gates": ["wait"]}, "write wait.p50 or wait.p95 or wait.longest"),
        (2, {"gates": ["zzz"]}, "utilisation"),
        (2, {"gates": ["wait.p95<1"]}, "give it as an objective"),
        (2, {"gates": ["tenant=labs:wait.p95"]}, "no job has the tenant 'labs'. Fix: write lab"),
        (2, {"gates": ["tenant=api,class=batch:wait.p95"]}, "no job matches"),
        (2, {"gates": ["lab:wait.p95"]}, "'lab' is not a subject"),
        (2, {"gates": ["tenant=lab:utilisation"]}, "whole cluster"),
        (2, {"threshold": "0.05"}, "percent sign"),
        (2, {"threshold": "-5%"}, "not a percentage"),
        (1, {"threshold": "5%"}, "compares two policies"),
        (1, {"gates": ["wait.p95"]}, "compares two policies"),
        (1, {"objectives": ["wait.p95<=+10%"]}, "compares two policies"),
        (3, {"objectives": ["wait.p95<=1"]}, "at most two"),
        (1, {"objectives": ["wait.p95"]}, "exactly one comparison"),
        (1, {"objectives": ["wait.p95<=10%"]}, "as in +10%"),
        (1, {"objectives": ["wait.p95<=soon"]}, "not a duration"),
        (1, {"objectives": ["utilisation>90"]}, "0.9 or 90%"),
        (1, {"objectives": ["fairness_index<nan"]}, "not a number"),
    ],
)
def test_bad_goals_are_refused(runs, options, words):
    with pytest.raises(InputError) as refusal:
        verdict(*[run(job(0), job(0, "api", "urgent"))] * runs, **options)
    assert words in str(refusal.value)


def test_a_tenant_that_the_first_policy_lacks_cannot_be_compared():
    with pytest.raises(InputError, match="tenant=api under the first policy"):
        verdict(run(job(0)), run(job(0, "api")), gates=["tenant=api:wait.p95"])


def waited(*minutes, tenant="lab"):
    return run(*(job(60 * each, tenant) for each in minutes))


def of_tenants(gate):
    return {c.subject: c.passed for c in gate.checks if c.subject != "cluster"}


QUICK = [0] * 32


@pytest.mark.parametrize(
    ("before", "after", "passed"),
    [
        ([*QUICK, 11, 65], [*QUICK, 240, 365], False),
        ([*QUICK, 0, 600], [*QUICK[2:], 300, 300, 300, 600], False),
        ([*QUICK, 146, 211], [*QUICK, 328, 413], True),  # As a harmless change can make it.
        ([*QUICK, 0, 94], [*QUICK, 200, 225], True),  # One more job is unlucky.
        ([0] * 1000, [15] * 1000, True),
        ([0] * 1000, [16] * 1000, False),
        ([120] * 1000, [190] * 1000, False),  # With so many jobs that is no chance.
        ([120] * 9, [190] * 9, True),
        ([0], [600], True),
        ([0, 0], [600, 600], False),
    ],
)
def test_the_default_gate_fails_a_tenants_waits_only_beyond_noise(before, after, passed):
    assert of_tenants(verdict(waited(*before), waited(*after))) == {"tenant=lab": passed}


def test_the_default_gate_follows_the_jobs_of_a_renamed_tenant():
    old, new = waited(0, 0), waited(600, 600, tenant="api")
    assert of_tenants(verdict(old, new)) == {"tenant=api": False}


def test_a_star_passes_a_tenant_that_had_no_jobs_or_has_nothing_to_measure():
    assert verdict(run(job(0)), run(job(9, "api")), gates=["tenant=*:preemptions"]).passed
    refused = run(job(0), job(None, "api"))
    assert verdict(refused, refused, objectives=["tenant=*:completion.p95<=+10%"]).passed
    assert of_tenants(verdict(refused, refused)) == {"tenant=lab": True}
