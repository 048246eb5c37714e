from hypothesis import given
from hypothesis import strategies as st

from apportion.core.cycle import run_cycle
from apportion.core.state.fold import fold
from apportion.solver.search import propose
from support.build import GPU, cluster, node, placed, plan, pod, reasons, state, victims
from support.examples import repeatable

COHORT = """
tenants:
  cohort: {namespaces: [], limit: {GPU: 12}}
  a: {parent: cohort, guarantee: {GPU: 8}, lending_limit: {GPU: 3}}
  b: {parent: cohort, guarantee: {GPU: 4}}
"""


def pods(tenant, count, gpus=1, tag="w", **fields):
    return [pod(f"{tenant}/{tag}{n:02}", gpus, **fields) for n in range(count)]


def test_others_borrow_only_what_is_lent():
    result = plan(cluster(node("n", 32), *pods("b", 10)), COHORT)
    assert len(placed(result)) == 7
    assert set(reasons(result).values()) == {"claimed"}
    assert "`lending_limit`" in result.pending[0].message


def test_without_a_limit_above_the_clusters_capacity_counts():
    text = "tenants: {a: {guarantee: {GPU: 8}, lending_limit: {GPU: 3}}}"
    assert len(placed(plan(cluster(node("n", 10), *pods("stranger", 10)), text))) == 5


def test_the_lender_uses_its_private_part_and_reclaims_the_rest():
    result = plan(cluster(node("n", 32), *pods("b", 7, on="n"), *pods("a", 8)), COHORT)
    assert (len(placed(result)), len(victims(result))) == (8, 3)


def test_a_lender_that_lends_nothing_still_preempts_its_own_work():
    text = COHORT.replace("lending_limit: {GPU: 3}", "lending_limit: {GPU: 0}")
    running = [*pods("a", 4, 2, "r", on="n"), *pods("b", 4, on="n")]
    result = plan(cluster(node("n", 32), *running, pod("a/urgent", 4, priority=9)), text)
    assert [name[0] for name in victims(result)] == ["a", "a"]


def test_a_job_that_cannot_start_keeps_nobody_from_the_private_part():
    stuck = pod("a/stuck", 5, cpus=999, age=9)
    facts = cluster(node("n", 32), *pods("b", 7, on="n", opts_out=True), stuck, pod("a/next", 5))
    assert list(placed(plan(facts, COHORT))) == ["a/next"]


def test_a_borrowing_limit_is_a_limit_above_the_guarantee():
    text = "tenants: {a: {guarantee: {GPU: 2}, borrowing_limit: {GPU: 3}, limit: {cpu: 99}}}"
    result = plan(cluster(node("n", 32), *pods("a", 9)), text)
    assert (len(placed(result)), set(reasons(result).values())) == (5, {"quota"})


def test_a_queue_outranks_the_namespace():
    text = "tenants: {x: {queues: [fast], limit: {GPU: 1}}, y: {queues: [b/fast], limit: {GPU: 2}}}"
    facts = cluster(
        node("n", 32),
        *pods("a", 3, queue="fast"),
        *pods("b", 3, queue="fast"),
        *pods("c", 3, queue="slow"),
    )
    assert sorted(name[0] for name in placed(plan(facts, text))) == list("abbccc")


PARENTS = {"top": None, "mid": "top", "a": "mid", "b": "mid", "c": "top"}


@repeatable(30)
@given(
    st.fixed_dictionaries({name: st.none() | st.integers(0, 4) for name in ("mid", "a", "b", "c")}),
    st.lists(st.tuples(st.sampled_from("abcd"), st.integers(1, 5)), min_size=3, max_size=9),
)
def test_cycles_never_take_a_private_part_and_end_with_nothing_left_that_fits(lends, jobs):
    guarantees = {"top": 12, "mid": 8, "a": 4, "b": 3, "c": 4}
    text = "tenants:\n" + "".join(
        f"  {name}: {{guarantee: {{GPU: {guarantees[name]}}}"
        + (f", parent: {parent}" if parent else ", limit: {GPU: 13}")
        + ("" if lends.get(name) is None else f", lending_limit: {{GPU: {lends[name]}}}")
        + "}\n"
        for name, parent in PARENTS.items()
    )

    def counts_for(name, tasks):
        inner = sum(task.request[GPU] for task in tasks if task.namespace == name)
        inner += sum(counts_for(child, tasks) for child in PARENTS if PARENTS[child] == name)
        return inner if lends.get(name) is None else max(inner, guarantees[name] - lends[name])

    def is_legal(tasks):
        return counts_for("top", tasks) <= min(13, 16 - counts_for("d", tasks))

    waiting = (pod(f"{tenant}/p{n}", gpus) for n, (tenant, gpus) in enumerate(jobs))
    facts = cluster(node("n", 16), *waiting)
    for _ in jobs:
        outcome = run_cycle(state(facts, text), lambda built: propose(built, 60))
        assert outcome.refusal is None
        if outcome.evicted:
            return
        facts = fold(facts, outcome.events)
        running = [task for task in facts.tasks.values() if task.node]
        assert is_legal(running)
    assert not any(is_legal([*running, task]) for task in facts.tasks.values() if not task.node)
