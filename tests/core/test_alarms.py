import pytest

from apportion.core.alarms import Alarm, alarms
from apportion.core.cycle import run_cycle
from apportion.core.reservations import keeper, promises
from apportion.solver.scout import EarliestScout
from support.build import cluster, node, pod, state
from support.ledger import Story


def behind_a_long_job():
    story = Story("aging: 1m")
    story.start("a/long", 8, max_runtime=600)
    story.submit("a/first", 8, max_runtime=60)
    story.at(1).submit("a/second", 4, max_runtime=60)
    return story


def rung(story, now):
    return list(alarms(story.leader.tick(now)))


def test_a_promise_that_is_made_and_kept_rings_nothing():
    story = behind_a_long_job()
    assert rung(story, 100) == []
    assert list(story.leader.books.cluster.promises) == ["a/first"]
    story.at(630).finish("a/long")
    assert rung(story, 650) == []
    assert story.task("a/first").node == "n"


def test_a_pass_that_comes_after_start_by_rings():
    story = behind_a_long_job()
    rung(story, 100)
    story.at(630).finish("a/long")
    assert rung(story, 651) == [Alarm("overdue", "a/first")]


def test_a_kernel_that_serves_a_lane_out_of_turn_rings(monkeypatch):
    in_turn = keeper.lanes
    monkeypatch.setattr(
        keeper, "lanes", lambda jobs: {lane: q[::-1] for lane, q in in_turn(jobs).items()}
    )
    assert rung(behind_a_long_job(), 100) == [Alarm("passed_over", "a/first")]


def test_a_kernel_that_promises_nothing_rings(monkeypatch):
    monkeypatch.setattr(promises, "find_witness", lambda *_: None)
    story = Story("aging: 1m")
    story.start("a/long", 8, max_runtime=600)
    story.submit("a/first", 8, max_runtime=60)
    assert rung(story, 100) == [Alarm("passed_over", "a/first")]


def test_a_job_that_endless_work_keeps_out_rings_nothing():
    story = Story("aging: 1m")
    story.start("a/service", 1)
    story.submit("a/large", 8, max_runtime=60)
    assert rung(story, 100) == []
    assert not story.leader.books.cluster.promises


@pytest.mark.parametrize(("large", "small"), [("n0", "n1"), ("n1", "n0")])
def test_a_nominee_that_is_promised_another_node_rings_nothing(large, small):
    facts = cluster(
        node(large, 8),
        node(small, 4),
        pod("x/leaving", 8, on=large, terminating=True),
        pod("x/sooner", 4, on=small, terminating=True, grace=10),
        pod("a/old", 8, age=200),
        pod("b/nominee", 4, age=100, nominated=large),
    )
    before = state(facts, "aging: 1m\ntenants: {a: {}, b: {}}")
    assert list(alarms(run_cycle(before, None, EarliestScout(1)))) == []
