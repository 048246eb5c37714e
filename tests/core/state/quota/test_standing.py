import pytest
from msgspec.structs import replace

from apportion.core.cycle import run_cycle
from apportion.core.state.fold import fold
from apportion.solver.search import propose
from apportion.spec.model.events import Evicted, Released
from support.build import cluster, node, placed, plan, pod, reasons, state, victims

TREE = """tenants:
  org: {}
  a: {parent: org, guarantee: {GPU: 2}}
  b: {parent: org, guarantee: {GPU: 3}}
"""
FIXED = "classes: {fixed: {preemptible: false}}"


def guarantors(text, *pods):
    built = state(cluster(node("n1", 64, kind="fast"), node("n2", 64), *pods), text)
    return {job.name: guarantor.name for job, guarantor in built.guarantors.items()}


def test_a_job_that_does_not_fit_is_passed_over_and_tried_at_the_parent():
    pods = [pod(f"a/p{n}", gpus, on="n1", age=9 - n) for n, gpus in enumerate((3, 2, 1))]
    assert guarantors(TREE, *pods) == {"a/p0": "org", "a/p1": "a", "a/p2": ""}


def test_guarantees_go_to_the_unpreemptible_then_the_urgent_then_the_old():
    pods = [
        pod("a/old", 1, on="n1", age=99),
        pod("a/urgent", 1, on="n1", priority=5),
        pod("a/fixed", 1, on="n1", priority=-5, opts_out=True),
    ]
    assert guarantors(TREE, *pods) == {"a/fixed": "a", "a/urgent": "a", "a/old": "org"}


def test_a_guarantee_holds_only_what_it_lists():
    text = "tenants: {a: {guarantee: {GPU: 1}}, b: {guarantee: {cpu: 8}}}"
    pods = [
        pod("a/cpu-only", 0, on="n1"),
        pod("a/device", 1, on="n1"),
        pod("b/device", 1, on="n2"),
        pod("b/plain", 0, on="n2"),
    ]
    assert guarantors(text, *pods) == {
        "a/cpu-only": "",
        "a/device": "a",
        "b/device": "",
        "b/plain": "b",
    }


def test_a_guarantee_on_a_pool_holds_jobs_that_run_there():
    text = "pools: {fast: {kind: fast}}\ntenants: {a: {guarantee: {GPU@fast: 4}}}"
    assert guarantors(text, pod("a/in", 1, on="n1"), pod("a/out", 1, on="n2")) == {
        "a/in": "a",
        "a/out": "",
    }


def test_raising_its_priority_does_not_let_a_tenant_reclaim_twice():
    facts = cluster(
        node("n1", 4),
        pod("a/low", 2, on="n1"),
        pod("x/borrower", 2, on="n1", priority=9),
        pod("a/high", 2, priority=5),
    )
    assert victims(plan(facts, "tenants: {a: {guarantee: {GPU: 2}}}")) == {"a/low"}


def test_permanent_work_borrows_only_what_is_guaranteed_to_nobody():
    pods = [pod(f"x/p{n}", 1, class_name="fixed", age=9 - n) for n in range(4)]
    result = plan(cluster(node("n1", 8), *pods, pod("x/movable", 1)), TREE + FIXED)
    assert reasons(result) == {"x/p3": "quota"}


def test_work_that_ends_may_borrow_a_guarantee():
    text = TREE + "classes: {c: {preemptible: false, max_runtime: 1h}}"
    assert placed(plan(cluster(node("n1", 5), pod("x/p", 5, class_name="c")), text)) == {
        "x/p": "n1"
    }


@pytest.mark.parametrize(("gpus", "starts"), [(5, False), (7, False), (8, True)])
def test_permanent_work_does_not_sit_on_a_siblings_guarantee(gpus, starts):
    result = plan(cluster(node("n1", gpus), pod("a/p", 3, class_name="fixed")), TREE + FIXED)
    assert bool(result.placements) is starts


LOOPS = [
    (6, "tenants: {a: {guarantee: {GPU: 1}}, b: {guarantee: {GPU: 5}}}", "b50 b61 a22"),
    (
        2,
        "tenants: {org: {}, a: {parent: org, guarantee: {GPU: 0}},"
        " b: {parent: org, guarantee: {GPU: 1}}, c: {guarantee: {GPU: 0}}}",
        "a10 a21 c22",
    ),
]


@pytest.mark.parametrize("first", range(3))
@pytest.mark.parametrize(("capacity", "text", "jobs"), LOOPS)
def test_the_clusters_that_loop_under_simpler_rules_come_to_rest(capacity, text, jobs, first):
    """Each job is written as tenant, size, priority. A victim is submitted again at once."""
    pods = [pod(f"{job[0]}/{job}", int(job[1]), priority=int(job[2])) for job in jobs.split()]
    pods[first] = replace(pods[first], node="n1")
    facts = cluster(node("n1", capacity), *pods)
    for _ in range(10):
        events = run_cycle(state(facts, text), lambda built: propose(built, 60)).events
        if not events:
            return
        gone = [facts.tasks[event.task] for event in events if isinstance(event, Evicted)]
        facts = fold(facts, [*events, *(Released(at=0, task=task.name) for task in gone)])
        again = {task.name: replace(task, node=None) for task in gone}
        facts = replace(facts, tasks={**facts.tasks, **again})
    pytest.fail("still evicting after ten cycles")
