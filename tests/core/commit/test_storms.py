"""Cooldowns, budgets of evictions, and lost work."""

import json

import pytest

from apportion import api
from apportion.core.state.state import State
from apportion.spec.model.events import Evicted, Promised
from support.build import GPU, node, policy
from support.ledger import Story

COOLING = "classes: {batch: {cooldown: 300}}\n"
BUDGET = "tenants: {lab: {eviction_budget: 2/100}, a: {parent: lab}, b: {parent: lab}}\n"


def evicted_for_a_moment(text):
    """The victim is told at 10 and gone at 40, when its room is free again."""
    story = Story(text)
    story.start("a/victim", 8, "batch")
    story.at(10).submit("ops/urgent", 8, priority=9)
    story.tick()
    story.at(40).release("a/victim")
    story.leader.cancel(40, "ops/urgent")
    return story


def test_a_victim_cools_down_from_when_it_is_gone():
    story = evicted_for_a_moment(COOLING)
    story.change_leader()
    assert story.at(339).tick() == set()
    assert story.reasons() == {"a/victim": "backoff"}
    assert story.at(340).tick() == {"a/victim"}


@pytest.mark.parametrize(("claims", "back_at"), [("true", 100), ("false", 340)])
def test_a_job_that_can_be_promised_room_cools_down_for_at_most_aging(claims, back_at):
    story = evicted_for_a_moment(
        f"aging: 60\nclasses: {{batch: {{cooldown: 300, claims: {claims}}}}}"
    )
    assert story.at(back_at - 1).tick() == set()
    assert story.at(back_at).tick() == {"a/victim"}


def test_only_the_attempt_that_was_evicted_cools_down():
    story = evicted_for_a_moment(COOLING)
    story.at(340).tick()
    story.release("a/victim")
    assert story.tick() == {"a/victim"}


def test_a_cooling_job_holds_nobody_up_and_evicts_nobody():
    story = evicted_for_a_moment(COOLING)
    story.start("a/lesser", 8, priority=-1)
    assert story.at(339).settle() == {"a/lesser"}
    assert story.at(340).settle() == {"a/victim"}


def test_a_gang_cools_down_from_when_its_last_member_is_gone():
    story = Story(COOLING)
    first, last = story.submit_gang("a/gang", 2, 4, "batch")
    story.tick()
    story.submit("ops/urgent", 8, priority=9)
    story.tick()
    story.at(5).release(first)
    story.at(30).release(last)
    story.leader.cancel(30, "ops/urgent")
    assert story.at(329).tick() == set()
    assert story.at(330).tick() == {first, last}


def test_a_longer_cooldown_does_not_break_a_promise():
    story = evicted_for_a_moment("aging: 20\n" + COOLING)
    story.start("ops/short", 8, priority=9, max_runtime=100)
    story.at(60).tick()
    (promise,) = story.events(Promised)
    story.change_policy("aging: 1000\n" + COOLING)
    story.at(100).finish("ops/short")
    assert story.at(promise.due).tick() == {"a/victim"}


def full_of_small_jobs(text):
    story = Story(text)
    for name in ("a/0", "a/1", "b/0", "b/1"):
        story.submit(name, 2, "batch")
    story.tick()
    return story


def test_a_budget_covers_a_branch_in_any_window():
    story = full_of_small_jobs(BUDGET)
    for now in (10, 60, 70):
        story.at(now).submit(f"ops/at-{now}", 2, priority=9)
        story.settle()
    assert story.reasons()["ops/at-70"] == "disruption_budget"
    story.change_leader()
    story.submit("ops/last", 2, priority=9)
    for now in (109, 110, 159, 160):
        story.at(now).settle()
    assert [event.at for event in story.events(Evicted)] == [10, 60, 110, 160]


def test_a_budget_holds_within_one_pass_and_against_reclaiming():
    story = full_of_small_jobs(BUDGET.replace("{lab:", "{ops: {guarantee: {GPU: 8}}, lab:"))
    for number in range(4):
        story.submit(f"ops/{number}", 2)
    story.settle()
    assert [event.reason for event in story.events(Evicted)] == ["reclaim"] * 2


def test_a_gang_that_is_larger_than_the_budget_is_never_evicted():
    story = Story(BUDGET)
    members = story.submit_gang("a/gang", 4, 2)
    story.tick()
    story.submit("ops/urgent", 1, priority=9)
    assert story.at(1000).tick() == set(members)
    assert story.reasons() == {"ops/urgent": "disruption_budget"}


def test_counting_begins_when_the_budget_is_set():
    story = full_of_small_jobs("")
    story.submit("ops/first", 4, priority=9)
    story.settle()
    story.change_policy(BUDGET)
    story.submit("ops/second", 4, priority=9)
    assert story.settle() == {"ops/first", "ops/second"}


def starved(text):
    """All four small jobs go for a promise."""
    story = full_of_small_jobs(text + "aging: 10\nclasses: {batch: {yields: true, term: 20}}")
    story.submit("ops/large", 8, max_runtime=5, priority=-1)
    while "ops/large" not in story.at(story.now + 10).settle():
        assert story.now < 100
    story.finish("ops/large")
    story.tick()
    return story


def test_evictions_for_a_promise_count_but_are_not_stopped():
    story = starved(BUDGET)
    assert [event.reason for event in story.events(Evicted)] == ["starvation"] * 4
    assert story.outcome.before.budgets == {"`eviction_budget` of lab": 0}


def test_a_raised_budget_remembers_what_went_beyond_the_old_one():
    story = starved(BUDGET)
    story.change_policy(BUDGET.replace("2/100", "5/100"))
    story.tick()
    assert story.outcome.before.budgets == {"`eviction_budget` of lab": 1}


def unsaved(story, name):
    story.tick()
    return story.outcome.before.works[name].unsaved(story.outcome.before.now)


def test_lost_work_counts_from_a_report_or_the_interval_whichever_is_less():
    story = Story("classes: {batch: {checkpoint: 100}}")
    story.start("a/plain")
    story.start("a/job", 1, "batch")
    assert (unsaved(story.at(250), "a/plain"), unsaved(story, "a/job")) == (250, 50)
    assert not story.leader.checkpoint(260, "a/job", fence=2)
    assert story.leader.checkpoint(260, "a/job", fence=1)
    assert unsaved(story.at(290), "a/job") == 30
    assert unsaved(story.at(500), "a/job") == 0, "a report makes no victim dearer"
    story.release("a/job")
    story.tick()
    assert unsaved(story.at(530), "a/job") == 30


def test_the_job_that_has_just_saved_is_the_victim():
    story = Story("victim_cost: work", node("n", 2))
    story.start("a/old")
    story.at(500).start("a/young")
    story.leader.checkpoint(590, "a/old", 1)
    story.at(600).submit("ops/urgent", priority=9)
    assert story.settle() == {"a/young", "ops/urgent"}


@pytest.mark.parametrize(
    ("saved", "lost", "warned"),
    [
        ("2025-01-01T00:50:00Z", 600, False),
        ("2025-01-01T02:50:00+02:00", 600, False),
        ("2024-12-31T23:00:00Z", 3600, False),
        ("2030-01-01T00:00:00Z", 0, False),
        ("ten minutes ago", 3600, True),
    ],
    ids=["UTC", "offset", "before its start", "in the future", "no time"],
)
def test_a_pod_reports_a_checkpoint_by_annotation(tmp_path, saved, lost, warned):
    running = {
        "kind": "Pod",
        "metadata": {"name": "p", "annotations": {"apportion/checkpointed-at": saved}},
        "spec": {"nodeName": "n", "containers": [{"resources": {"limits": {GPU: 1}}}]},
        "status": {"phase": "Running", "startTime": "2025-01-01T00:00:00Z"},
    }
    host = {"kind": "Node", "metadata": {"name": "n"}, "status": {"allocatable": {GPU: 1}}}
    (dump := tmp_path / "dump.json").write_text(
        json.dumps({"kind": "List", "items": [host, running]})
    )
    facts = api.load_cluster([dump])
    started = facts.tasks["default/p"].started
    assert State(facts, policy(), started + 3600).works["default/p"].unsaved(started + 3600) == lost
    assert any("checkpointed-at" in warning for warning in facts.warnings) is warned
    assert facts.observed == started
