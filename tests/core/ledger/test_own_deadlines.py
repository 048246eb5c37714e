"""On a watched cluster: a pod that is still running after its own deadline."""

import pytest
from msgspec.structs import replace

from apportion.spec.model.events import TimedOut
from support.build import pod
from support.watched import Watched

POOL = "aging: 1m\nbounded_pool: all\npools: {all: {}}\n"
TICK_AND_GRACE = 40


def running(rules="", gpus=1, **fields):
    world = Watched(gpus, rules=rules)
    world.make("a/p", 1, max_runtime=600, **fields)
    assert world.cycle() == ["a/p"]
    return world


def promise(world):
    world.make("b/next", 1, max_runtime=60)
    world.wait(60)
    world.cycle()
    assert list(world.facts.promises) == ["b/next"]


@pytest.mark.parametrize("limit", [600, 900])
def test_no_deadline_lifts_the_max_runtime_of_a_class(limit):
    world = running(f"classes: {{firm: {{max_runtime: {limit}}}}}", class_name="firm")
    world.wait(limit - 1)
    assert world.cycle(TimedOut) == []
    world.wait(1)
    assert world.cycle(TimedOut) == ["a/p"]


@pytest.mark.parametrize(("rules", "stopped"), [("", []), (POOL, ["a/p"])])
def test_one_that_nobody_stops_leaves_the_bounded_pool_after_its_booking(rules, stopped):
    world = running(rules)
    world.wait(600 + TICK_AND_GRACE - 1)
    assert world.cycle(TimedOut) == []
    world.wait(1)
    assert world.cycle(TimedOut) == stopped


def test_one_that_nobody_stops_makes_way_for_a_promise():
    world = running("aging: 1m")
    promise(world)
    world.wait(540 + TICK_AND_GRACE)
    assert world.cycle(TimedOut) == ["a/p"]


def test_another_schedulers_pod_is_never_stopped():
    world = Watched(1, pod("a/p", 1, on="n", age=5000, max_runtime=600, fixed=True), rules=POOL)
    assert world.cycle(TimedOut) == []


@pytest.mark.parametrize("raised", [9000, 10**7, None])
@pytest.mark.parametrize("rules", ["aging: 1m", POOL])
def test_a_raised_deadline_takes_no_promise_away_even_from_a_new_leader(rules, raised):
    world = running(rules)
    promise(world)
    before = dict(world.facts.promises)
    world.see(replace(world.pods["a/p"], max_runtime=raised))
    world.lead()
    world.wait(539)
    assert (world.cycle(TimedOut), world.facts.promises) == ([], before)
    world.wait(1)
    assert (world.cycle(TimedOut), world.facts.promises) == (["a/p"], before)


@pytest.mark.parametrize(("rules", "stopped"), [("aging: 1m", []), (POOL, ["a/p"])])
def test_a_raised_deadline_holds_where_nothing_counts_on_the_old_one(rules, stopped):
    world = running(rules)
    world.see(replace(world.pods["a/p"], max_runtime=9000))
    world.wait(600)
    assert world.cycle(TimedOut) == stopped
    if not stopped:
        world.lead()
        promise(world)
        assert world.facts.promises["b/next"].due > world.pods["a/p"].started + 9000
        assert world.cycle(TimedOut) == []


def test_it_runs_on_if_its_new_deadline_is_over_before_the_promise():
    world = running("aging: 1m", gpus=2)
    world.make("a/other", 1, max_runtime=2000)
    world.cycle()
    world.make("b/wide", 2, max_runtime=60)
    world.see(replace(world.pods["a/p"], max_runtime=1000))
    world.wait(600)
    assert world.cycle(TimedOut) == []
    assert (list(world.facts.promises), world.facts.tasks["a/p"].max_runtime) == (["b/wide"], 1000)
