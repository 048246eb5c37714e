"""Rule 10, with no policy and no stated runtime."""

from unittest.mock import ANY

import pytest

from apportion.core.explain.waiting import why_waiting
from apportion.spec.model.cluster import Reservation
from apportion.spec.output.phrases import show
from support.build import NOW, cluster, node, placed, plan, pod, reasons, term, victims
from support.ledger import Story

HOUR = 3600
GUARANTEE = "tenants: {g: {guarantee: {GPU: 2}}}"


def message(result, task):
    return next(entry.message for entry in result.pending if entry.task == task)


def draining(*others, **fields):
    return cluster(node("n", 8), pod("x/old", 4, on="n", **fields), *others)


def held(story):
    reservations = story.leader.books.cluster.reservations
    return {
        name: (each.holds, *sorted(set(each.nodes.values()))) for name, each in reservations.items()
    }


@pytest.mark.parametrize(("age", "starts"), [(HOUR - 1, {"b/small": "n"}), (HOUR, {})])
def test_after_an_hour_nothing_later_takes_the_room(age, starts):
    result = plan(draining(pod("a/big", 8, age=age), pod("b/small", 1)))
    assert placed(result) == starts


def test_the_holder_names_what_it_waits_for_and_the_others_wait_as_claimed():
    result = plan(draining(pod("a/big", 8, age=HOUR), pod("b/small", 1)))
    assert message(result, "a/big").startswith("reserved n, and waits for x/old to end")
    assert reasons(result)["b/small"] == "claimed"
    assert [entry.start_by for entry in result.pending] == [None, None]


def test_a_later_job_may_use_what_the_holder_will_not_need():
    result = plan(draining(pod("a/big", 8, age=HOUR), pod("b/no-gpu", cpus=60)))
    assert placed(result) == {"b/no-gpu": "n"}


@pytest.mark.parametrize("age", [0, HOUR])
def test_no_room_is_held_behind_a_service_and_the_job_is_told_so_at_once(age):
    result = plan(draining(pod("a/big", 8, age=age), pod("b/small", 1), service=True))
    assert placed(result) == {"b/small": "n"}
    assert "no room can be held for it: services are in the way (x/old)" in message(result, "a/big")


@pytest.mark.parametrize(("name", "priority"), [("b/urgent", 5), ("g/guaranteed", 0)])
def test_a_more_urgent_job_takes_reserved_room_only_if_it_has_no_other_place(name, priority):
    jobs = pod("a/big", 8, age=HOUR), pod(name, 2, priority=priority, preempts=False)
    assert placed(plan(draining(*jobs), GUARANTEE)) == {name: "n"}
    assert placed(plan(draining(*jobs, node("other", 2)), GUARANTEE)) == {name: "other"}


def test_no_priority_takes_the_room_of_a_guaranteed_holder():
    text = "tenants: {a: {guarantee: {GPU: 8}, reclaims: never}}"
    result = plan(
        draining(pod("a/big", 8, age=HOUR), pod("b/urgent", 1, priority=5, preempts=False)), text
    )
    assert (placed(result), victims(result)) == ({}, set())


def test_a_known_end_gives_a_time_and_lets_short_jobs_in():
    jobs = pod("a/big", 8, age=HOUR), pod("b/short", 1, max_runtime=60), pod("b/long", 1)
    result = plan(draining(*jobs, max_runtime=600))
    assert placed(result) == {"b/short": "n"}
    assert [entry.task for entry in result.pending if entry.start_by] == ["a/big"]


def test_the_place_in_the_queue_is_told():
    jobs = [pod(f"a/p{n:02}", 8, age=99 - n) for n in range(25)]
    result = plan(draining(*jobs))
    assert message(result, "a/p00").endswith("(it is first in the queue)")
    assert message(result, "a/p03").endswith("(at least 3 jobs ahead in the queue)")
    assert message(result, "a/p24").endswith("(at least 20 jobs ahead in the queue)")
    urgent = plan(draining(*jobs, pod("a/urgent", 8, priority=5, preempts=False)))
    assert message(urgent, "a/urgent").endswith("(it is first in the queue)")


def test_the_kernel_starts_the_holder_with_no_proposer():
    story = Story("")
    story.start("x/old", 4)
    story.submit("a/big", 8)
    story.at(HOUR).tick()
    story.at(HOUR + 50).finish("x/old")
    assert [work.name for work in story.leader.tick(story.now).placed] == ["a/big"]
    assert held(story) == {}


def test_no_node_idles_while_a_limit_stops_the_job_too():
    story = Story("tenants: {a: {limit: {GPU: 8}}}", node("n1", 8), node("n2", 4))
    story.start("a/own", 4)
    story.start("x/old", 4)
    story.submit("a/big", 8)
    story.at(HOUR).tick()
    story.submit("a/later")
    story.submit("b/later")
    assert story.tick() == {"a/own", "x/old", "b/later"}
    assert held(story) == {"a/big": ("limits", "n1")}
    story.finish("a/own")
    story.tick()
    assert held(story) == {"a/big": ("nodes", "n1")}


def test_a_drain_that_stalls_says_so_then_pauses_and_is_taken_up_again():
    story = Story("")
    story.start("x/old", 4)
    story.submit("a/big", 8)
    story.at(HOUR).tick()
    story.submit("b/small")
    assert story.at(13 * HOUR - 1).tick() == {"x/old"}
    said = {job.name: show(why.cause) for job, why in why_waiting(story.outcome).items()}
    assert "4 GPUs" in said["a/big"]
    assert story.at(13 * HOUR).tick() == {"x/old", "b/small"}
    assert held(story) == {"a/big": ("nothing", "n")}
    story.at(20 * HOUR).finish("x/old")
    story.submit("b/later")
    assert story.tick() == {"b/small"}
    story.at(21 * HOUR).finish("b/small")
    assert story.tick() == {"a/big"}


def test_a_stalled_drain_moves_to_a_node_that_should_clear_sooner():
    story = Story("", node("n1", 8), node("n2", 8))
    story.start("x/first", 8)
    story.at(HOUR).start("x/second", 8)
    story.submit("a/big", 8)
    story.at(2 * HOUR).tick()
    young, old = story.task("x/second").node, story.task("x/first").node
    assert held(story) == {"a/big": ("nodes", young)}
    story.submit("b/urgent", 8, priority=5, preempts=False)
    story.at(5 * HOUR).finish("x/first")
    assert "b/urgent" in story.tick()
    story.at(5 * HOUR + 10).tick()
    story.at(6 * HOUR + 10).tick()
    assert held(story) == {"a/big": ("nodes", old)}


@pytest.mark.parametrize(("gangs_age", "has_turn"), [(3 * HOUR, True), (HOUR, False)])
def test_only_an_older_job_s_claim_keeps_a_gang_from_its_turn(gangs_age, has_turn):
    nodes = [node(f"n{n}", 8) for n in range(8)]
    full = [pod(f"x/old{n}", 8, on=f"n{n}") for n in range(8)]
    gang = [pod(f"a/g{n}", 8, gang="g", age=gangs_age) for n in range(4)]
    claim = Reservation(
        nodes={"a/one": "n0"},
        holds="nodes",
        began=NOW,
        progressed=NOW,
        review_at=NOW + HOUR,
        obstacles=1,
    )
    facts = cluster(
        *nodes,
        *full,
        *gang,
        pod("a/one", 8, age=2 * HOUR),
        gangs={"g": 4},
        reservations={"a/one": claim},
    )
    assert message(plan(facts), "a/g0").startswith("reserved") is has_turn


def test_a_long_queue_of_small_jobs_that_moves_holds_no_room():
    story = Story("", node("n", 1))
    for n in range(4):
        story.at(n).submit(f"a/p{n}")
    for n in range(3):
        assert story.at(10 + n * (HOUR - 100)).tick() == {f"a/p{n}"}
        story.at(story.now + HOUR - 200).tick()
        assert held(story) == {}
        story.finish(f"a/p{n}")


def test_a_job_that_can_get_no_room_does_not_hide_one_that_differs_only_in_its_labels():
    shy = pod("x/db", on="n", service=True, rules={"anti_affinity": (term("noisy"),)})
    jobs = (pod(f"a/{app}", 8, age=HOUR, labels={"app": app}) for app in ("noisy", "quiet"))
    assert message(plan(draining(shy, *jobs)), "a/quiet").startswith("reserved n")


@pytest.mark.parametrize(("allowed", "is_reserved"), [(1, True), (0, False)])
def test_room_is_held_behind_a_service_whose_budget_lets_the_job_evict_it(allowed, is_reserved):
    service = pod("w/api", 2, on="n", service=True, priority=-1, budgets=("b",))
    jobs = pod("x/old", 4, on="n"), service, pod("a/big", 8, age=HOUR)
    result = plan(cluster(node("n", 8), *jobs, budgets={"b": allowed}))
    assert message(result, "a/big").startswith("reserved n") is is_reserved


def test_no_drain_counts_on_a_gang_that_one_member_s_budget_keeps():
    low = {"gang": "g", "service": True, "priority": -1}
    gang = pod("w/worker", 8, on="m", **low), pod("w/leader", on="cpus", budgets=("b",), **low)
    others = node("m", 8), node("cpus"), node("n", 8), pod("x/old", 4, on="n")
    facts = cluster(*others, *gang, pod("a/big", 8, age=HOUR), gangs={"g": 2}, budgets={"b": 0})
    assert message(plan(facts), "a/big").startswith("reserved n,")


def test_behind_work_that_outlasted_another_drain_a_job_waits_for_that_work_alone():
    story = Story("", node("n1", 8), node("n2", 4))
    story.start("x/short", 4)
    story.start("x/long", 8)
    story.submit("a/first", 8)
    story.at(HOUR).tick()
    story.at(13 * HOUR).tick()
    story.submit("b/second", 4)
    story.at(14 * HOUR).tick()
    assert held(story) == {"a/first": ("nothing", "n1"), "b/second": ("nothing", ANY)}
    story.submit("c/urgent", 2, priority=1, preempts=False)
    story.finish("x/short")
    story.tick()
    assert held(story)["b/second"] == ("nodes", "n2")


def test_a_paused_reservation_ends_when_a_service_takes_its_only_place():
    story = Story("")
    story.start("x/old", 4)
    story.submit("a/big", 8)
    story.at(HOUR).tick()
    story.at(13 * HOUR).start("w/api", service=True)
    story.tick()
    assert held(story) == {}
