"""Backpressure."""

import pytest

from apportion.core.queue.admission import RefusedError
from apportion.spec.model.constraints import CORDON
from support.build import node, pod, selector
from support.ledger import Story

TREE = "tenants: {lab: {%s}, a: {parent: lab}, b: {parent: lab}}\n"
UNFIT = "refuse_unfit: true\n"
LANE = "classes: {urgent: {reserved_pending: 2, headroom: {GPU: 2}}}\n"


def refusal(story, submit, *arguments, **fields):
    """The reason and the time to try again. Nothing may be stored."""
    stored, facts = story.store.read(), story.leader.books.cluster
    with pytest.raises(RefusedError) as caught:
        submit(*arguments, **fields)
    assert (story.store.read(), story.leader.books.cluster) == (stored, facts)
    return caught.value.reason, caught.value.retry_after


def refused(story, *arguments, **fields):
    return refusal(story, story.submit, *arguments, **fields)


def test_a_full_queue_refuses_its_whole_branch_and_nobody_else():
    story = Story(TREE % "max_pending: 2" + "tick: 7")
    story.submit("a/0")
    story.submit("b/0")
    story.change_leader()
    assert refused(story, "b/1") == ("max_pending", 7)
    with pytest.raises(RefusedError, match="lab has 2 jobs waiting, and its `max_pending` is 2"):
        story.submit("a/1")
    assert story.submit("stranger/0")


def test_a_start_or_a_cancellation_frees_a_place_and_a_refused_name_is_free():
    story = Story(TREE % "max_pending: 1")
    story.submit("a/0")
    refused(story, "a/1")
    story.tick()
    assert story.submit("a/1")
    story.leader.cancel(0, "a/1")
    assert story.submit("a/2")


def test_a_repeated_submission_is_no_refusal_and_spends_nothing():
    story = Story(TREE % "max_pending: 1, submit_rate: 2/m")
    story.submit("a/0")
    assert story.submit("a/0") is False
    story.tick()
    assert story.submit("a/1")


@pytest.mark.parametrize("limit", ["max_pending: 2", "submit_rate: 2/m"])
def test_a_gang_is_one_job(limit):
    story = Story(TREE % limit)
    story.submit_gang("a/rigid", 3)
    story.submit_gang("a/elastic", 2, spare=3)
    assert refusal(story, story.submit_gang, "a/third", 2)[0] == limit.partition(":")[0]


@pytest.mark.parametrize("limit", ["max_pending: 2", "submit_rate: 2/m"])
def test_a_batch_that_could_never_be_taken_is_told_not_to_try_again(limit):
    story = Story(TREE % limit)
    batch = [pod(f"a/{number}") for number in range(3)]
    assert refusal(story, story.leader.submit, 0, batch) == (limit.partition(":")[0], None)


def test_a_job_that_waits_again_counts_but_is_not_refused():
    story = Story(TREE % "max_pending: 1")
    story.start("a/0", 8)
    story.submit("a/1", 8)
    story.release("a/0")
    story.leader.cancel(0, "a/1")
    assert refused(story, "a/2")[0] == "max_pending"
    assert story.tick() == {"a/0"}


def test_a_lowered_limit_drops_no_job():
    story = Story("")
    for number in range(3):
        story.submit(f"a/{number}")
    story.change_policy(TREE % "max_pending: 1")
    assert refused(story, "b/0")[0] == "max_pending"
    assert len(story.tick()) == 3


def test_a_rate_holds_in_any_window_and_says_when_it_has_room():
    story = Story(TREE % "submit_rate: 2/1m")
    story.at(10).submit("a/0")
    story.at(50).submit("b/0")
    story.leader.cancel(50, "b/0")
    story.change_leader()
    assert refused(story.at(55), "a/1") == ("submit_rate", 15)
    assert refusal(story, story.leader.submit, 55, [pod("a/1"), pod("a/2")])[1] == 55
    assert refused(story.at(69), "a/1") == ("submit_rate", 1)
    assert story.at(70).submit("a/1")
    assert refused(story, "a/2") == ("submit_rate", 40)


def test_the_time_to_try_again_suits_every_rate_above_the_tenant():
    story = Story("tenants: {lab: {submit_rate: 1/1m}, a: {parent: lab, submit_rate: 1/1h}}")
    story.submit("a/0")
    assert refused(story, "a/1") == ("submit_rate", 3600)
    assert story.at(3600).submit("a/1")


def test_counting_begins_when_the_rate_is_set():
    story = Story("")
    story.submit("a/0")
    story.change_policy(TREE % "submit_rate: 1/h")
    assert story.submit("a/1")
    assert refused(story, "a/2") == ("submit_rate", 3600)


@pytest.mark.parametrize("limit", ["max_pending: 8", "submit_rate: 8/h"])
def test_a_flood_cannot_fill_the_reserved_lane_or_its_headroom(limit):
    story = Story(LANE + TREE % limit)
    for number in range(8):
        story.submit(f"a/flood-{number}")
    refused(story, "b/plain")
    for name in ("a/urgent-0", "a/urgent-1", "b/urgent"):
        assert story.submit(name, 0, "urgent")
    refused(story, "a/urgent-2", 0, "urgent")
    assert sum("flood" in name for name in story.tick()) == 6
    story.start("a/urgent-2", 2, "urgent")


def test_a_class_that_a_tenant_may_not_use_reserves_it_no_place():
    story = Story(LANE + TREE % "max_pending: 0, classes: [batch]")
    refused(story, "a/sly", 1, "urgent")


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("", {"gpus": 9}),
        ("", {"rules": selector(zone="none")}),
        (TREE % "classes: [batch]", {"class_name": "urgent"}),
        (TREE % "limit: {GPU: 3}", {"gpus": 4}),
        (TREE % "class_limits: {urgent: {GPU: 3}}", {"gpus": 4, "class_name": "urgent"}),
        (LANE, {"gpus": 7}),
        ("pools: {all: {kubernetes.io/hostname: n}}\nbounded_pool: all", {}),
    ],
    ids=["size", "selector", "class", "limit", "class limit", "headroom", "endless"],
)
def test_a_job_that_could_never_start_is_refused_only_on_request(text, fields):
    assert refused(Story(UNFIT + text), "a/job", **fields) == ("unfit", None)
    assert Story(text).submit("a/job", **fields)


def test_a_gang_is_unfit_if_its_minimum_has_no_place():
    text = UNFIT + "classes: {near: {required_topology: rack}}"
    story = Story(text, node("x", 8, rack="1"), node("y", 8, rack="2"))
    assert refusal(story, story.submit_gang, "a/wide", 3, 5) == ("unfit", None)
    assert refusal(story, story.submit_gang, "a/near", 2, 5, "near") == ("unfit", None)
    story.submit_gang("a/elastic", 2, 5, spare=4)
    assert len(story.tick()) == 2


@pytest.mark.parametrize("text", ["", LANE], ids=["plain", "headroom"])
def test_a_full_cordoned_or_absent_node_makes_no_job_unfit(text):
    story = Story(UNFIT + text)
    story.start("a/first", 6)
    assert story.submit("a/full", 6)
    story.leader.change_node(0, node("n", 8, taints=[CORDON]))
    assert story.submit("a/cordoned", 6)
    story.finish("a/first")
    story.leader.lose_node(0, "n")
    assert story.submit("a/absent", 6)
