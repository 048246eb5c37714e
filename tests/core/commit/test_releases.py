import pytest

from apportion.core.cycle import run_cycle
from apportion.core.state.fold import fold
from apportion.solver.search import propose
from apportion.spec.model.cluster import Promise
from apportion.spec.model.constraints import HostPort
from apportion.spec.model.events import Released
from support.build import (
    NOW,
    cluster,
    node,
    placed,
    plan,
    pod,
    reasons,
    state,
    term,
    victims,
    waits,
)
from support.ledger import Story


def leaving(name, gpus, **fields):
    return pod(name, gpus, on="n1", terminating=True, **fields)


def test_no_room_is_given_twice():
    facts = cluster(
        node("n1", 5),
        leaving("x/t1", 2),
        leaving("x/t2", 2),
        *(pod(f"a/p{n}", gpus, age=9 - n) for n, gpus in enumerate((2, 1, 2))),
    )
    assert waits(plan(facts)) == {"a/p0": {"x/t1"}, "a/p1": set(), "a/p2": {"x/t2"}}


def test_on_an_overfull_node_every_newcomer_waits_for_the_excess_too():
    facts = cluster(
        node("n1", 2), leaving("x/t1", 2), leaving("x/t2", 2), pod("a/p", 1), pod("a/q", 1)
    )
    assert waits(plan(facts)) == {"a/p": {"x/t1", "x/t2"}, "a/q": {"x/t1", "x/t2"}}


def test_a_terminating_task_holds_its_port_and_its_part_of_a_limit():
    port = {"host_ports": (HostPort(80),)}
    facts = cluster(
        node("n1", 8),
        leaving("x/web", 0, rules=port),
        leaving("b/t", 1),
        pod("a/web", rules=port),
        pod("b/p", 1),
    )
    result = plan(facts, "tenants: {b: {limit: {GPU: 1}}}")
    assert waits(result) == {"a/web": {"x/web"}, "b/p": {"b/t"}}


def test_a_gang_its_extras_and_those_who_need_it_all_wait_together():
    members = [pod(f"a/g{n}", int(n == 0), gang="g", labels={"app": "g"}) for n in range(3)]
    friend = pod("a/friend", rules={"affinity": (term("g"),)})
    result = plan(cluster(node("n1", 1), leaving("x/t", 1), *members, friend, gangs={"g": 2}))
    assert list(waits(result).values()) == [{"x/t"}] * 4


def test_freed_room_is_held_until_its_job_is_bound():
    def step(facts, *events):
        facts = fold(facts, events)
        return fold(facts, run_cycle(state(facts), lambda built: propose(built, 60)).events)

    facts = step(cluster(node("n1", 1), pod("x/low", 1, on="n1"), pod("a/mid", 1, priority=5)))
    assert facts.tasks["x/low"].terminating
    assert (facts.tasks["a/mid"].node, facts.tasks["a/mid"].nominated) == (None, "n1")
    facts.tasks["b/top"] = pod("b/top", 1, priority=9)
    assert (placed(plan(facts)), victims(plan(facts))) == ({"a/mid": "n1"}, set())
    assert step(facts, Released(at=NOW, task="x/low")).tasks["a/mid"].node == "n1"


def test_a_stale_nomination_holds_nothing():
    facts = cluster(
        node("n1", 1),
        node("n2", 1),
        pod("x/r", 1, on="n1"),
        pod("a/taken", 1, nominated="n1"),
        pod("a/lost", 1, nominated="gone"),
        pod("a/top", 1, priority=1, preempts=False),
    )
    assert placed(plan(facts)) == {"a/top": "n2"}


KEPT = """classes: {c: {min_runtime: 10m}, fixed: {preemptible: false}}
tenants: {vision: {guarantee: {GPU: 6}}}"""


def test_borrowers_get_only_what_a_waiting_guarantee_will_not_need():
    facts = cluster(
        node("n1", 8),
        pod("lab/young", 4, on="n1", class_name="c", age=60),
        pod("vision/train", 6),
        *(pod(f"lab/p{n}", 1, age=9 - n) for n in range(3)),
    )
    result = plan(facts, KEPT)
    assert reasons(result) == {"vision/train": "protected", "lab/p2": "claimed"}
    assert "vision/train" in result.pending[0].message


def test_room_is_kept_only_where_it_clears_soonest():
    facts = cluster(
        node("n1", 6),
        node("n2", 6),
        pod("lab/younger", 4, on="n1", class_name="c", age=60),
        pod("lab/older", 4, on="n2", class_name="c", age=500),
        pod("vision/train", 6),
        pod("lab/p", 2, age=2),
        pod("lab/q", 2),
    )
    assert placed(plan(facts, KEPT)) == {"lab/p": "n1"}


def test_room_is_kept_for_a_job_that_only_its_parent_guarantees_but_not_from_its_siblings():
    text = """classes: {c: {min_runtime: 10m}}
tenants: {org: {guarantee: {GPU: 8}}, vision: {parent: org}, speech: {parent: org}}"""
    running = pod("lab/young", 4, on="n1", class_name="c")
    waiting = [pod("vision/train", 6, age=9), pod("lab/p", 3, age=5), pod("speech/p", 2)]
    result = plan(cluster(node("n1", 8), running, *waiting[:2]), text)
    assert reasons(result) == {"vision/train": "protected", "lab/p": "claimed"}
    assert placed(plan(cluster(node("n1", 8), running, *waiting), text)) == {"speech/p": "n1"}


def test_no_room_is_kept_behind_work_that_never_goes():
    facts = cluster(
        node("n1", 8),
        pod("lab/fixed", 4, on="n1", class_name="fixed"),
        pod("vision/train", 6),
        pod("lab/p", 4),
    )
    assert placed(plan(facts, KEPT)) == {"lab/p": "n1"}


def test_a_nominated_borrower_keeps_its_room_beside_a_waiting_guarantee():
    facts = cluster(
        node("n1", 8),
        pod("lab/young", 4, on="n1", class_name="c"),
        pod("vision/train", 6),
        pod("lab/nominee", 4, nominated="n1"),
    )
    assert placed(plan(facts, KEPT)) == {"lab/nominee": "n1"}


def test_a_stale_nomination_does_not_take_the_room_that_a_later_job_has_cleared():
    tenants = "tenants: {g: {guarantee: {GPU: 8}}, a: {limit: {GPU: %d}}}"
    story = Story(tenants % 8)
    story.start("v/v", 8)
    story.submit("a/stale", 8, priority=5)
    story.tick()
    story.change_policy(tenants % 0)
    story.release("v/v")
    assert story.at(10).tick() == {"v/v"}
    story.submit("g/evictor", 8)
    story.at(20).tick()
    story.change_policy(tenants % 8)
    story.release("v/v")
    assert story.at(30).tick() == {"g/evictor"}


@pytest.mark.parametrize(("grace", "evicts"), [(30, {"x/victim"}), (3000, set())])
def test_nobody_is_evicted_for_a_job_that_a_leaving_task_would_delay_into_a_promise(grace, evicts):
    leaving = pod("x/slow", 4, on="n", terminating=True, until=NOW + grace, grace=grace)
    running = pod("x/victim", 4, on="n", max_runtime=3400)
    jobs = pod("b/big", 8, age=9999), pod("e/urgent", 8, priority=5, max_runtime=1000)
    promises = {"b/big": Promise("", NOW + 3500, {"b/big": "n"})}
    result = plan(cluster(node("n", 8), leaving, running, *jobs, promises=promises), "aging: 1h")
    assert victims(result) == evicts
