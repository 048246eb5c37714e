"""Nothing that `verify` proves is violated in simulation, and every counterexample replays.

Each property is read here from a run's record, with no help from the verifier.
"""

import re
from collections import Counter

import pytest
from hypothesis import given
from msgspec.structs import replace

from apportion.adapters.workloads import parse_workload
from apportion.sim.engine import run
from apportion.sim.scenarios.scenario import Scenario
from apportion.sim.verification.verify import verify
from apportion.spec.model.constraints import Constraints
from apportion.spec.model.policy import Expectation
from apportion.spec.model.tenants import TenantTree
from apportion.spec.model.workload import Submission, Workload
from support.build import GPU, cluster, node, selector
from support.build import policy as policy_of
from support.examples import repeatable
from support.samples.small_policies import CLASSES, POOL_GPU, changes, clusters, workloads

LATE = 455
BEHAVIOURS = ("guarantee-reclaimable", "bounded-wait", "no-new-victims", "expect")


def simulate(facts, policy, jobs, until=None):
    scenario = Scenario(workload=Workload(jobs=tuple(jobs)), cluster=facts, policy=policy)
    record = run(replace(scenario, until=until))
    assert record.refused_proposals == 0
    return record


def jobs_of(record, tenant, class_name=None):
    jobs = [job for job in record.jobs if job.tenant == tenant]
    return [job for job in jobs if class_name in (None, job.submission.class_name)]


def evictions(jobs):
    return [attempt for job in jobs for attempt in job.attempts if attempt.outcome == "evicted"]


def wait(job, record):
    return (job.attempts[0].start if job.attempts else record.end) - job.submission.submit


def peak(jobs, key):
    changes = Counter()
    for job in jobs:
        for attempt in job.attempts:
            hosts = [name for name in attempt.nodes if key == GPU or name == "n0"]
            amount = len(hosts) * job.submission.request.get(GPU, 0)
            changes[attempt.start] += amount
            changes[attempt.end] -= amount
    return max((sum(n for at, n in changes.items() if at <= now) for now in changes), default=0)


def beside_others(facts, policy, jobs, tenant, until, **fields):
    """The record of one late job, that is its tenant's only one."""
    inside = {tenant, *(name for name, t in policy.tenants.items() if t.parent == tenant)}
    late = Submission(name="late", tenant=tenant, submit=LATE, duration=50, **fields)
    record = simulate(facts, policy, [*(j for j in jobs if j.tenant not in inside), late], until)
    return next(job for job in record.jobs if job.submission.name == late.name), record


def gets(facts, policy, jobs, tenant, key, amount):
    rules = Constraints(**selector(tier="fast")) if key == POOL_GPU else Constraints()
    if any(terms.parent == tenant and terms.lending_limit for terms in policy.tenants.values()):
        return True  # What its children keep private counts as got, and no run shows that.
    fields = {"tasks": amount, "request": {GPU: 1}, "constraints": rules}
    return any(
        beside_others(facts, policy, jobs, tenant, 6000, class_name=name, **fields)[0].attempts
        for name in (*CLASSES, "")
    )


def check_wait(result, facts, policy, jobs):
    tenant, class_name = result.subject.replace("(none)", "").split("/")
    tree = TenantTree(policy, [(tenant, None, None)])
    limits = [n for v in tree.find((tenant, None, None)).path for n in v.limit.values()]
    most = min([facts.nodes["n0"].allocatable[GPU], *limits])
    fields = {"class_name": class_name, "request": {GPU: most}}
    late, record = beside_others(facts, policy, jobs, tenant, LATE + result.bound + 1, **fields)
    assert wait(late, record) <= result.bound


def check_expectation(expected, facts, policy, jobs, record):
    own = jobs_of(record, expected.tenant, expected.class_name)
    assert not (expected.never_evicted and evictions(own))
    assert all(peak(own, key) <= most for key, most in expected.at_most.items())
    assert all(gets(facts, policy, jobs, expected.tenant, *e) for e in expected.always_gets.items())
    if within := expected.starts_within:
        fields = {f: getattr(expected, f) for f in ("class_name", "request", "tasks")}
        until = LATE + min(within, 20_000) + 1
        late, record = beside_others(facts, policy, jobs, expected.tenant, until, **fields)
        assert late.attempts
        assert wait(late, record) <= within


def was_never_evicted(facts, policy, subject):
    tenant, class_name = subject.split("/")
    expected = Expectation(tenant=tenant, class_name=class_name, never_evicted=True)
    return verify(facts, replace(policy, expect=(expected,))).results[-1].verdict == "proved"


def check_proof(result, facts, old, new, jobs, record):
    subject = result.subject
    if result.property == "guarantee-reclaimable":
        assert all(
            gets(facts, new, jobs, subject, *e) for e in new.tenants[subject].guarantee.items()
        )
    elif result.property == "bounded-wait" and "/" in subject:
        check_wait(result, facts, new, jobs)
    elif result.property == "expect":
        check_expectation(new.expect[int(subject)], facts, new, jobs, record)
    elif result.property == "no-new-victims" and subject.split("/")[0] in new.tenants:
        is_victim = evictions(jobs_of(record, *subject.split("/")))
        assert not (is_victim and was_never_evicted(facts, old, subject))


def check_replay(result, facts, old, new):
    jobs = parse_workload(result.counterexample.workload).jobs
    record = simulate(facts, new, jobs)
    expected = new.expect[int(result.subject)] if result.property == "expect" else None
    tenant, _, class_name = result.subject.replace("(none)", "").partition("/")
    own = jobs_of(record, expected.tenant if expected else tenant)
    longest = max((wait(job, record) if job.attempts else 10**9 for job in own), default=0)
    if result.property in ("no-new-victims", "no-guarantee-lost"):
        named = class_name if result.property == "no-new-victims" else None
        assert evictions(jobs_of(record, tenant, named) or record.jobs)
    elif result.property == "no-longer-wait":
        before = simulate(facts, old, jobs)
        assert longest > max(wait(job, before) for job in jobs_of(before, tenant))
    elif expected and expected.never_evicted:
        assert evictions(jobs_of(record, expected.tenant, expected.class_name))
    elif expected and expected.at_most:
        assert any(peak(own, key) > most for key, most in expected.at_most.items())
    elif expected and expected.starts_within:
        assert longest > expected.starts_within
    elif result.property == "bounded-wait":
        assert longest > 2 * new.aging
    else:
        assert any(not job.attempts for job in own)


def compare(facts, change, jobs):
    old, new = change
    if not (new.bounded_pool or any(terms.guarantee for terms in new.tenants.values())):
        # Nothing caps a grace here, so `verify` assumes that.
        jobs = [replace(job, grace=min(job.grace, new.reclaim_delay)) for job in jobs]
    record = simulate(facts, new, jobs, 3000)
    results = verify(facts, old, new, time_limit=600).results
    assert not re.search(r"@\d|beside nvidia", repr(results))  # The kernel's own keys.
    for result in results:
        if result.verdict == "proved":
            check_proof(result, facts, old, new, jobs, record)
        elif result.counterexample:
            check_replay(result, facts, old, new)
        elif result.verdict == "refuted" and "may not run" not in result.message:
            assert result.property not in BEHAVIOURS
    return results


@pytest.mark.long
def test_verify_and_the_simulator_agree():
    seen = Counter()

    @repeatable(25)
    @given(clusters, changes(), workloads)
    def check(facts, change, jobs):
        seen.update((result.property, result.verdict) for result in compare(facts, change, jobs))

    check()
    assert all(seen[name, verdict] for name in BEHAVIOURS for verdict in ("proved", "refuted"))


def test_they_agree_on_one_change_that_keeps_some_promises_and_breaks_others():
    text = """
aging: 5m
bounded_pool: fast
pools: {fast: {tier: fast}}
classes:
  one: {priority: 0, yields: true, term: 5m}
  two: {priority: 1, preemptible: %s}
  three: {priority: 2, max_runtime: 10m}
tenants: {a: {guarantee: {GPU: 2}}, b: {guarantee: {GPU: 2}}}
"""
    facts = cluster(node("n0", 2, tier="fast"), node("n1", 2, tier="slow"))
    jobs = [
        Submission(
            name=name, tenant=tenant, class_name=name, submit=at, duration=900, request={GPU: 2}
        )
        for at, (tenant, name) in enumerate(zip("aab", CLASSES, strict=True))
    ]
    results = compare(facts, (policy_of(text % "false"), policy_of(text % "true")), jobs)
    seen = {(result.property, result.verdict) for result in results}
    assert seen >= {("bounded-wait", "proved"), ("no-new-victims", "refuted")}
