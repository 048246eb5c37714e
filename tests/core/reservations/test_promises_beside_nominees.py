"""A new promise never turns away a job for which victims have already gone."""

from apportion.spec.model.cluster import Promise
from apportion.spec.model.events import Promised
from support.build import NOW, cluster, node, placed, plan, pod, selector
from support.ledger import Story

POLICY = "aging: 20\nclasses: {low: {priority: 0}, high: {priority: 1}}"


def test_a_promise_allows_for_the_pass_in_which_the_nominee_starts():
    story = Story(POLICY, node("n", 4))
    story.start("a/victim", 4, "low", grace=0)
    story.submit("b/old", 1, "low")
    story.at(30).submit("a/urgent", 4, "high", max_runtime=3600)
    story.tick()
    assert [promise.job for promise in story.events(Promised)] == ["b/old"]
    story.at(31).release("a/victim")
    assert story.tick() == {"a/urgent"}


def test_a_nominee_that_is_promised_other_room_still_holds_its_own():
    facts = cluster(
        node("m", 4, zone="x"),
        node("n", 4),
        pod("c/leaving", 4, on="m", terminating=True, until=NOW + 9),
        pod("c/firm", 4, on="n", priority=1, max_runtime=900, until=NOW + 990),
        pod("a/nominee", 4, age=60, nominated="m", max_runtime=100),
        pod("b/late", 4, age=50, rules=selector(zone="x")),
        promises={"a/nominee": Promise("a", NOW + 990, {"a/nominee": "n"})},
    )
    result = plan(facts, POLICY)
    assert placed(result) == {"a/nominee": "m"}
