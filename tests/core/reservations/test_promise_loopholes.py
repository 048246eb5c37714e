"""Ways in which one tenant might undo what another is promised."""

from apportion.spec.output.units import show_time
from support.build import NOW, cluster, node, placed, plan, pod, reasons
from support.ledger import Story

YIELDING = "aging: 100\nclasses: {y: {yields: true, term: 300, opt_out: true}}\n"


def promised(result):
    return {entry.task: entry.start_by for entry in result.pending if entry.start_by}


def test_a_replacement_does_not_inherit_its_gangs_place_in_the_lane():
    facts = cluster(
        node("n1", 2),
        pod("b/launcher", on="n1", age=9000, gang="g"),
        pod("x/r", 2, on="n1", max_runtime=500),
        pod("b/worker", 2, age=150, gang="g", max_runtime=100),
        pod("a/job", 2, age=200, max_runtime=100),
        gangs={"g": 2},
    )
    assert promised(plan(facts, YIELDING)).keys() == {"a/job"}


def test_a_waiting_pod_cannot_make_its_running_gang_endless():
    members = [pod(f"b/g{n}", 1, on="n1", gang="g", class_name="y", age=10) for n in range(2)]
    spoiler = pod("b/g2", gang="g", class_name="y", opts_out=True)
    facts = cluster(node("n1", 2), *members, spoiler, pod("a/job", 2, age=200), gangs={"g": 2})
    result = plan(facts, YIELDING)
    assert promised(result) == {"a/job": show_time(NOW + 290 + 40 + 10)}
    assert reasons(result)["b/g2"] == "unsupported"


def test_two_promises_together_do_not_take_a_guarantee_for_good():
    fixed = [
        pod(f"{t}/p", 4, age=200, class_name="y", opts_out=True, max_runtime=9999) for t in "ab"
    ]
    facts = cluster(node("n1", 8), pod("x/r", 8, on="n1", max_runtime=500), *fixed)
    result = plan(facts, YIELDING + "tenants: {a: {}, b: {}, owner: {guarantee: {GPU: 4}}}")
    assert promised(result).keys() == {"a/p"}


def test_nothing_is_promised_that_a_budget_already_forbids():
    shielded = pod("x/r", 1, on="n1", class_name="y", budgets=("keep",))
    facts = cluster(
        node("n1", 2), shielded, pod("a/job", 2, age=200), pod("b/p", 1), budgets={"keep": 0}
    )
    result = plan(facts, YIELDING)
    assert (promised(result), reasons(result)["b/p"]) == ({}, "claimed")
    assert result.pending[0].message.startswith("reserved n1, and waits for x/r to end")


def test_a_job_that_waits_for_its_limit_is_promised_the_busy_node_not_the_idle_one():
    pods = [pod("a/r", 8, on="n", max_runtime=3600), pod("a/next", 8, age=200), pod("b/p", 8)]
    result = plan(
        cluster(node("m", 8), node("n", 8), *pods), YIELDING + "tenants: {a: {limit: {GPU: 8}}}"
    )
    assert placed(result) == {"b/p": "m"}


def test_a_gang_is_not_evicted_for_a_member_of_its_own():
    story = Story(YIELDING, node("n", 2))
    story.submit_gang("a/g", 1, gpus=2, class_name="y", spare=1)
    for now in range(0, 700, 10):
        assert story.at(now).tick() == {"a/g-0"}
