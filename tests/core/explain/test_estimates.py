"""Estimated starts. The grace is 30 s, and an estimate is rounded up."""

import pytest
from msgspec.structs import replace

from apportion import api
from apportion.core.cycle import run_cycle
from apportion.core.explain.estimates import estimates, rounded
from apportion.core.explain.supplies import Need, Supply, take
from apportion.service.kube.effects.notices import notices
from apportion.solver.search import propose
from apportion.spec.model.cluster import FOREVER
from apportion.spec.output.units import show_time
from support.build import NOW, cluster, node, plan, pod, policy, selector, state

HOUR, DAY = 3600, 86_400


def told(*objects, text="", **fields):
    pending = plan(cluster(*objects, **fields), text).pending
    return {each.task: each.estimated_start or each.no_estimate for each in pending}


def about(seconds):
    return show_time(rounded(NOW + seconds, NOW))


def ending(name, gpus, on, seconds, **fields):
    """It is gone in so many seconds."""
    return pod(name, gpus, on=on, max_runtime=seconds - 30, **fields)


def test_each_job_waits_for_known_ends_and_for_the_queue_ahead():
    queue = [pod(f"a/{n}", 8, age=9 - n, max_runtime=2 * HOUR) for n in range(3)]
    found = told(node("n", 8), ending("a/old", 8, "n", HOUR), *queue)
    assert found == {"a/0": about(HOUR), "a/1": about(3 * HOUR), "a/2": about(5 * HOUR)}


def test_work_with_no_stated_end_is_taken_to_run_as_long_again():
    old = pod("a/old", 8, on="n", age=5 * HOUR)
    found = told(node("n", 8), old, pod("a/0", 8, age=2), pod("a/1", 8))
    assert found == {"a/0": about(5 * HOUR), "a/1": about(10 * HOUR)}


def test_room_on_two_nodes_is_no_room_for_one_task():
    running = [ending(f"a/{n}{h}", 4, n, h * HOUR) for n in ("m", "n") for h in (1, 9)]
    assert told(node("m", 8), node("n", 8), *running, pod("a/x", 8)) == {"a/x": about(9 * HOUR)}


def test_a_gang_waits_for_its_last_node():
    running = ending("a/m", 8, "m", HOUR), ending("a/n", 8, "n", 4 * HOUR)
    gang = pod("b/0", 8, gang="b/g"), pod("b/1", 8, gang="b/g")
    found = told(node("m", 8), node("n", 8), *running, *gang, gangs={"b/g": 2})
    assert set(found.values()) == {about(4 * HOUR)}


def test_a_queue_for_other_nodes_is_not_ahead():
    nodes = node("m", 8, rack="a"), node("n", 8, rack="b")
    running = ending("a/m", 8, "m", HOUR), ending("a/n", 8, "n", 2 * HOUR)
    long = [pod(f"a/{n}", 8, age=9, max_runtime=DAY, rules=selector(rack="a")) for n in range(4)]
    found = told(*nodes, *running, *long, pod("a/x", 8, rules=selector(rack="b")))
    assert (found["a/3"], found["a/x"]) == (about(3 * DAY + HOUR), about(2 * HOUR))


def test_a_limit_has_a_queue_of_its_own():
    queue = [pod(f"a/{n}", 2, age=9 - n, max_runtime=HOUR) for n in range(2)]
    text = "tenants: {a: {limit: {GPU: 2}}}"
    found = told(node("n", 8), ending("a/old", 2, "n", HOUR), *queue, text=text)
    assert found == {"a/0": about(HOUR), "a/1": about(2 * HOUR)}


def test_a_job_that_may_evict_waits_only_for_min_runtime():
    text = "classes: {c: {priority: 0, min_runtime: 2h}}"
    old = ending("a/old", 8, "n", DAY, class_name="c")
    found = told(node("n", 8), old, pod("b/x", 8, priority=5), text=text)
    assert found == {"b/x": about(2 * HOUR + 30)}


def test_a_window_puts_off_only_the_jobs_that_it_would_cut_off():
    text = f"maintenance: [{{start: {show_time(NOW + 3 * DAY)}, duration: 1d}}]"
    long, short = pod("a/long", 8, age=9, max_runtime=5 * DAY), pod("a/short", 8, max_runtime=60)
    found = told(node("n", 8), ending("a/old", 8, "n", HOUR), long, short, text=text)
    assert found == {"a/long": about(4 * DAY), "a/short": about(HOUR)}


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (pod("b/x", 9), "have no place for it"),
        (pod("b/x", 1, rules=selector(rack="z")), "have no place for it"),
        (pod("b/x", 8), "not meant to end"),
        (pod("b/x", 1, gang="b/g"), "gang will be complete"),
        (pod("b/x", 1, gates=("hold",)), "gate will be removed"),
        (pod("b/x", 1, unsupported=("a field",)), "as it is written"),
        (pod("c/x", 2), "limits or classes"),
    ],
)
def test_no_time_is_invented(job, words):
    running = pod("a/web", 1, on="n", service=True), ending("a/old", 7, "n", HOUR)
    text = "tenants: {c: {limit: {GPU: 1}}}"
    assert words in told(node("n", 8), *running, job, text=text, gangs={"b/g": 2})[job.name]


def test_a_promise_is_no_estimate_and_the_next_job_comes_after_it():
    aged, late = pod("b/x", 8, age=2 * HOUR, max_runtime=HOUR), pod("a/y", 8)
    facts = cluster(node("n", 8), ending("a/old", 8, "n", HOUR), aged, late)
    promised, other = plan(facts).pending
    assert promised.start_by
    assert (promised.estimated_start, promised.no_estimate) == (None, None)
    assert other.estimated_start == about(2 * HOUR + 20)
    assert "estimate" not in notice(facts, "b/x").showing.message


def notice(facts, name, now=NOW):
    outcome = run_cycle(state(facts), lambda each: propose(each, 1))
    return dict(notices(outcome, now))[name]


WAITING = cluster(node("n", 8), pod("a/old", 8, on="n", age=3 * HOUR), pod("b/x", 8))


def test_the_condition_and_the_story_mark_it_as_an_estimate():
    words = f"estimated start {about(3 * HOUR)} (not a promise)"
    assert notice(WAITING, "b/x").showing.message.endswith(f"; {words}")
    assert api.explain(WAITING, "b/x", policy()).decision[-1] == f"It has the {words}."


def test_a_job_that_has_evicted_is_told_when_its_victims_will_be_gone():
    facts = cluster(node("n", 8), pod("a/old", 8, on="n", grace=200), pod("b/x", 8, priority=5))
    assert about(200) in notice(facts, "b/x").showing.message


def test_an_estimate_that_drifts_is_seldom_rewritten():
    shown, writes = notice(WAITING, "b/x").showing, 0
    for now in range(NOW, NOW + 3 * HOUR, 60):
        new = notice(WAITING, "b/x", now)
        assert not new.is_news(shown)
        writes += new.beside(shown, now) != shown
        shown = new.beside(shown, now)
    assert 1 <= writes <= 4


def test_a_real_change_is_written():
    sooner = replace(WAITING, tasks={**WAITING.tasks, "a/old": ending("a/old", 8, "n", HOUR)})
    new = notice(sooner, "b/x")
    assert new.beside(notice(WAITING, "b/x").showing, NOW) == new.showing


def test_every_job_of_a_long_queue_of_many_shapes_gets_a_time():
    running = [pod(f"a/r{n}", 8, on=f"n{n}", age=HOUR + n) for n in range(20)]
    queue = [pod(f"t{n % 7}/w{n}", 1 + n % 8, cpus=1 + n % 60, age=n) for n in range(1500)]
    facts = cluster(*(node(f"n{n}", 8) for n in range(20)), *running, *queue)
    times = list(estimates(run_cycle(state(facts), None)).values())
    hours_of_work = sum(task.request["nvidia.com/gpu"] for task in queue) / 160
    assert len(times) == len(queue)
    assert max(times) - NOW == pytest.approx(hours_of_work * HOUR, rel=0.15)


def test_an_overfull_supply_frees_nothing_until_the_excess_has_gone():
    supply = Supply(0, 4, [(10, 3), (20, 2), (FOREVER, 2)])
    assert take([Need([supply], 3)], 0)[0] == FOREVER
    assert take([Need([supply], 1)], 0)[0] == 20
