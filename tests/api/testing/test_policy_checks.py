"""A team's invariants on its own policy and cluster, through the public names."""

from collections import Counter

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule, run_state_machine_as_test

from apportion.api import InputError, parse_policy, testing
from apportion.core.state.quota.accounts import Accounts
from apportion.proofs.machines.team.merging import stand_in
from apportion.spec.model.amounts import total
from apportion.spec.model.constraints import CORDON, Taint
from support.build import GPU, cluster, node, policy
from support.examples import repeatable
from support.paths import ROOT
from support.samples.stories import story_of

POLICY, CLUSTER = (ROOT / "examples/team-ci" / f"{name}.yaml" for name in ("policy", "cluster"))
SMALL = cluster(node("a", 8), node("b", 8))
QUICK, PATIENT = testing.Check(runs=4), testing.Check(runs=300)  # A search ends when it finds.


def web_is_never_evicted(view):
    return all(eviction.victim.tenant != "web" for eviction in view.evictions)


def test_without_its_limit_web_is_evicted_in_a_short_story():
    loosened = parse_policy(POLICY.read_text().replace(f", limit: {{{GPU}: 8}}", ""))
    story = story_of(testing.Check().policy, loosened, CLUSTER, web_is_never_evicted)
    assert len(story) <= 10
    assert "web/job-" in story[-2] and "evicted for" in story[-2] and "(reclaim)" in story[-2]
    assert story[-1].endswith("web_is_never_evicted does not hold.")


def test_a_wait_is_judged_in_the_policys_own_hours_and_before_it_ends():
    hours = policy("classes: {x: {priority: 0, max_runtime: 6h}}\ntenants: {a: {classes: [x]}}")
    whole = testing.Submission(tenant="a", class_name="x", request={GPU: 8}, tasks=2)

    def nobody_waits_for_five_hours(view):
        for job in view.waiting:
            assert view.now - job.since < 5 * 3600, f"{job.name} still waits"

    story = story_of(
        PATIENT.policy, hours, SMALL, nobody_waits_for_five_hours, submissions=st.just(whole)
    )
    assert len(story) <= 5
    assert story[-1].startswith("5:59:59")
    assert "does not hold: a/job-2 still waits" in story[-1]


def test_nodes_are_lost_only_with_outages():
    def both_nodes_are_there(view):
        return len(view.nodes) == 2

    QUICK.policy(policy(), SMALL, both_nodes_are_there)
    story = story_of(PATIENT.policy, policy(), SMALL, both_nodes_are_there, outages=True)
    assert "is lost" in story[-2]


def test_a_fault_of_the_kernel_is_told_as_a_story_too(monkeypatch):
    monkeypatch.setattr(Accounts, "limit_postings", lambda *_: {})
    story = story_of(PATIENT.policy, policy("tenants: {a: {limit: {GPU: 4}}}"), SMALL)
    assert len(story) <= 4
    assert "a bug in it: gate-accepts-the-kernel" in story[-1]


EVERY_RULE = """
aging: 20m
half_life: 1h
borrow_for: 30m
restart_rate: 2/10m
refuse_unfit: true
bounded_pool: short
pools: {short: {pool: short}}
classes:
  batch: {priority: 0, yields: true, term: 10m, cooldown: 5m, retries: 2, retry_delay: 1m}
  near: {priority: 2, max_runtime: 2h, min_runtime: 10m, required_topology: rack, grace: 0}
  urgent: {priority: 9, max_runtime: 20m, headroom: {GPU@short: 2}, repeatable: false}
tenants:
  lab: {namespaces: [], max_pending: 6, eviction_budget: 2/1h, borrowing_limit: {GPU: 8}}
  vision: {parent: lab, guarantee: {GPU: 12}, lending_limit: {GPU: 8}}
  speech: {parent: lab, namespaces: [], queues: [asr], guarantee: {GPU: 4}, submit_rate: 5/1h}
  ads: {namespaces: [shop], guarantee: {GPU: 8}, class_limits: {urgent: {GPU: 4}}}
"""


def test_the_view_adds_up_and_shows_every_kind_of_eviction_under_every_rule():
    nodes = [node(f"n{n}", 8, pool="short" if n else "long", rack=str(n // 2)) for n in range(4)]
    seen = set()

    def adds_up(view):
        taken = Counter()
        for job in view.running:
            for host, request in zip(job.nodes, job.requests, strict=True):
                taken[host] += request.get(GPU, 0)
        assert all(each.free[GPU] == 8 - taken[name] for name, each in view.nodes.items())
        bound = [job for job in view.running + view.stopping if job.tenant in ("vision", "speech")]
        assert view.held("lab", GPU) == sum(r.get(GPU, 0) for j in bound for r in j.requests) <= 24
        assert view.held("lab", f"{GPU}@short") <= view.held("lab", GPU)
        assert all(not job.nodes and (job.start_by or view.now) >= view.now for job in view.waiting)
        assert all(each.victim.nodes and each.victim.since <= each.at for each in view.evictions)
        seen.update(each.reason for each in view.evictions)
        seen.update(job.tenant for job in view.running)

    wanted = {"reclaim", "priority", "starvation", "vision", "speech", "ads", "others"}
    for seed in range(30):
        check = testing.Check(runs=5, seed=seed)
        check.policy(policy(EVERY_RULE), cluster(*nodes), adds_up, outages=True)
        if seen == wanted:
            break
    assert seen == wanted


def test_a_seed_gives_the_same_runs_and_another_gives_others():
    def runs_of(seed):
        log = []
        check = testing.Check(runs=2, seed=seed)
        check.policy(POLICY, CLUSTER, lambda view: log.append((view.now, view.running)))
        return log

    assert runs_of(1) == runs_of(1) != runs_of(2)


def large(unlimited=None):
    nodes = [node(f"h-{n:03}", 8, kind="h", rack=str(n // 10)) for n in range(300)]
    nodes += [node(f"a-{n:03}", 4, taints=[Taint("gpu")], kind="a") for n in range(150)]
    nodes += [node(f"c-{n:03}", taints=[CORDON] * (n == 0)) for n in range(50)]
    lines = [f"  org{n}: {{namespaces: []}}" for n in range(20)]
    for n in range(200):
        limit = "" if n == unlimited else ", limit: {GPU: 24}"
        lines.append(f"  t{n}: {{parent: org{n // 10}, guarantee: {{GPU: 12}}{limit}}}")
    return policy("pools: {h: {kind: h}}\ntenants:\n" + "\n".join(lines)), cluster(*nodes)


def test_merged_nodes_keep_the_totals_of_each_pool():
    nodes = stand_in(*reversed(large())).nodes.values()
    assert len(nodes) <= 10
    assert total(each.allocatable for each in nodes)[GPU] == 3000
    assert total(each.allocatable for each in nodes)["cpu"] == 499 * 64_000
    assert sum(each.allocatable[GPU] for each in nodes if each.labels.get("kind") == "h") == 2400


@pytest.mark.long
def test_one_careless_tenant_among_200_is_found_on_500_nodes_with_the_default_runs():
    def no_team_holds_over_24(view):
        teams = {job.tenant for job in view.running} - {"others"}
        return all(view.held(team, GPU) <= 24 for team in teams)

    story = story_of(testing.Check().policy, *large(unlimited=107), no_team_holds_over_24)
    assert len(story) == 3
    assert "t107 submits" in story[0]


def test_submissions_keep_to_the_tenants_asked_for_and_to_their_classes():
    seen = set()
    jobs = testing.submissions(POLICY, CLUSTER, ["research"])

    def note(view):
        seen.update((job.tenant, job.class_name) for job in view.running + view.waiting)

    QUICK.policy(POLICY, CLUSTER, note, submissions=jobs)
    assert seen == {("vision", "training"), ("speech", "training")}


def test_a_subclass_of_the_machine_adds_rules_and_invariants_and_is_told_the_story():
    class Ours(testing.machine(policy(), SMALL)):
        @rule()
        def nightly(self):
            self.wait(86400)
            self.submit(testing.Submission(tenant="others", request={GPU: 1}))

        @invariant()
        def it_is_the_first_day(self):
            assert self.view.now < 86400

    with pytest.raises(AssertionError) as failure:
        run_state_machine_as_test(Ours, settings=settings(repeatable(100), phases=[Phase.generate]))
    assert "0:00:00  others submits" in "".join(failure.value.__notes__)


def lazy(view):
    yield False


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda view: view.held("wbe", GPU) == 0, "the policy has no tenant 'wbe'"),
        (lambda view: view.held("web", "gpu") == 0, "no node has the resource 'gpu'"),
        (lambda view: view.held("web", "cpu@x") == 0, "the policy has no pool 'x'"),
        (lazy, "lazy returns a generator, so it checks nothing"),
    ],
)
def test_an_invariant_that_could_never_fail_is_no_pass(mistake, words):
    assert words in story_of(QUICK.policy, POLICY, CLUSTER, mistake)[-1]


def submitting(**fields):
    job = testing.Submission(**{"tenant": "web", "request": {GPU: 1}, **fields})
    return lambda: QUICK.policy(POLICY, CLUSTER, submissions=st.just(job))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: QUICK.policy("no.yaml", CLUSTER), InputError, "no.yaml"),
        (lambda: QUICK.policy(SMALL, policy()), TypeError, "policy must be a path"),
        (lambda: QUICK.policy(POLICY, CLUSTER, [len]), TypeError, "must be a function"),
        (lambda: QUICK.policy(POLICY, cluster()), InputError, "no uncordoned node"),
        (lambda: QUICK.policy(policy("classes: {x: {}}"), SMALL), InputError, "'x' a priority"),
        (lambda: testing.submissions(POLICY, CLUSTER, ["visoin"]), InputError, "try vision"),
        (lambda: testing.Check(runs=0), InputError, "runs"),
        (submitting(tenant="webb"), InputError, "try web"),
        (submitting(class_name="servng"), InputError, "try serving"),
        (submitting(request={"cpu": 0.5}), InputError, "0.5 is not a whole number"),
        (submitting(tasks=10**9), InputError, "more than 1,000"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
