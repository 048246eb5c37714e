"""On a watched cluster: who inherits a place or a claim, and whose time is up."""

import pytest

from apportion.spec.model.events import TimedOut
from support.build import NOW, pod
from support.watched import Watched


def member(name, **fields):
    return pod(name, 1, on="n", age=100, gang="a/g", owner="Job/g", **fields)


def with_gang(*others, size=2, **options):
    return Watched(2, member("a/0"), member("a/1"), *others, gangs={"a/g": size}, **options)


def test_a_place_passes_on_through_evictions_and_leaders_but_the_wait_starts_again():
    world = Watched(1, pod("a/0", 1, on="n", age=100, owner="Job/j"), pod("a/rival", 1, age=50))
    for victim, heir in (("a/0", "a/1"), ("a/1", "a/2")):
        world.make("a/urgent", 1, priority=9)
        world.cycle()
        world.wait(5)
        world.remove(victim)
        assert world.cycle() == ["a/urgent"]
        world.lead()
        world.make(heir, 1, owner="Job/j")
        world.make(f"{heir}-more", 1, owner="Job/j")
        state = world.leader.books.state_at(world.now)
        job = state.job_of[state.works[heir]]
        assert (job.created, job.since) == (NOW - 100, world.now)
        assert state.works[f"{heir}-more"].created == world.now
        world.remove("a/urgent")
        assert world.cycle() == [heir]
        world.wait(1000)
        world.lead()


@pytest.mark.parametrize(
    ("rival", "winner"),
    [({}, "a/2"), ({"priority": 1, "preempts": False}, "b/rival")],
)
def test_a_replacement_goes_before_all_but_a_higher_priority(rival, winner):
    world = with_gang(pod("b/rival", 1, age=500, **rival))
    world.remove("a/1")
    world.make("a/2", 1, gang="a/g", owner="Job/g")
    world.lead()
    assert world.cycle() == [winner]


def test_a_larger_member_or_a_raised_minimum_jumps_no_queue():
    world = with_gang()
    world.remove("a/1")
    world.make("a/2", 1, cpus=2, gang="a/g", owner="Job/g")
    world.make("b/rival", 1)
    assert world.cycle() == ["b/rival"]

    world = Watched(2, member("a/0"), pod("b/rival", 1), gangs={"a/g": 1})
    world.settings["gangs"] = {"a/g": 2}
    world.make("a/1", 1, gang="a/g", owner="Job/g")
    assert world.cycle() == ["b/rival"]


def test_replacing_its_members_in_turn_gains_a_gang_no_runtime():
    firm = {"class_name": "firm"}
    rules = "classes: {firm: {max_runtime: 200s}}"
    world = Watched(2, member("a/0", **firm), member("a/1", **firm), rules=rules, gangs={"a/g": 2})
    world.make("b/rival", 1)
    for lost, heir, winner in (
        ("a/0", "a/2", "a/2"),
        ("a/1", "a/3", "a/3"),
        ("a/2", "a/4", "b/rival"),
    ):
        world.wait(45)
        world.remove(lost)
        world.make(heir, 1, gang="a/g", owner="Job/g", **firm)
        assert world.cycle() == [winner]


def overdue(allowed):
    pods = (pod(f"a/{n}", on="n", age=60, class_name="firm", budgets=("a/b",)) for n in range(3))
    rules = "classes: {firm: {max_runtime: 60s}}"
    return Watched(1, *pods, rules=rules, budgets={"a/b": allowed})


def test_max_runtime_takes_the_next_pod_of_a_budget_once_that_has_recovered():
    world = overdue(allowed=2)
    for name in ("a/0", "a/1", "a/2"):
        assert world.cycle(TimedOut) == [name]
        world.wait(5)
        assert world.cycle(TimedOut) == []
        world.remove(name)


def test_a_budget_that_never_recovers_gains_at_most_the_reclaim_delay():
    world, stopped = overdue(allowed=0), {}
    while world.pods:
        for name in world.cycle(TimedOut):
            stopped[name] = world.now - NOW
            world.remove(name)
        world.wait(100)
    assert stopped == {"a/0": 0, "a/1": 300, "a/2": 600}
