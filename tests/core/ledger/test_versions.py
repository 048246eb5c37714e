"""Policies that change in mid-flight, and the examples of the rules over time."""

import re

import pytest

from apportion import api
from apportion.spec.errors import InputError
from apportion.spec.model.events import Evicted, Promised, Withdrawn
from apportion.spec.model.lifecycle import Phase
from support.build import node
from support.ledger import Story
from support.paths import ROOT

VERSIONED = "versioned: true\n"
EITHER_WAY = pytest.mark.parametrize("key", ["", VERSIONED], ids=["plain", "versioned"])
PAGE = (ROOT / "docs" / "over-time.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("example", re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL))
def test_each_example_in_the_docs_is_a_policy_that_runs(example):
    story = Story("")
    story.leader.change_policy(0, api.parse_policy(example))
    story.start("vision/job")


@EITHER_WAY
def test_a_waiting_job_keeps_its_priority(key):
    story = Story("classes: {x: {priority: 9}, y: {priority: 5}}")
    story.submit("a/old", 8, "x")
    story.change_policy(key + "classes: {x: {priority: 1}, y: {priority: 5}}")
    story.change_leader()
    story.at(1).submit("a/new", 8, "x")
    story.submit("a/rival", 8, "y")
    assert story.tick() == {"a/old" if key else "a/rival"}
    story.finish(*story.named(Phase.RUNNING))
    assert story.tick() == {"a/rival" if key else "a/old"}


@EITHER_WAY
def test_a_running_job_keeps_its_protection(key):
    story = Story("classes: {x: {preemptible: false}}")
    story.start("a/old", 8, "x")
    story.change_policy(key)
    story.submit("ops/urgent", 8, priority=9)
    assert story.settle() == {"a/old" if key else "ops/urgent"}


@EITHER_WAY
def test_a_job_keeps_its_right_to_its_class(key):
    story = Story("")
    story.submit("a/old", 1, "x")
    story.change_policy(key + "tenants: {a: {classes: [y]}}")
    story.submit("a/new", 1, "x")
    assert story.tick() == ({"a/old"} if key else set())


@EITHER_WAY
def test_a_job_keeps_its_aging(key):
    story = Story("aging: 20")
    story.start("a/first", 8, max_runtime=500)
    story.submit("a/old", 8)
    story.change_policy(key)
    story.submit("b/new", 8)
    story.at(20).tick()
    assert story.named(Phase.PROMISED) == ({"a/old"} if key else set())


def test_a_job_keeps_its_terms_over_attempts_and_later_versions():
    story = Story("classes: {x: {priority: 1, retries: 2}}")
    story.start("a/old", 1, "x", priority=None)
    for _ in range(2):
        story.change_policy(VERSIONED)
        story.fail("a/old")
        assert story.tick() == {"a/old"}
    with pytest.raises(InputError, match="'x'"):
        story.submit("a/new", 1, "x", priority=None)
    with pytest.raises(InputError, match="'x'"):
        story.change_policy("")


def test_a_policy_without_the_key_applies_to_every_job_again():
    story = Story("classes: {x: {retries: 2}}")
    story.start("a/old", 1, "x")
    story.change_policy(VERSIONED)
    story.change_policy("")
    story.fail("a/old")
    assert story.phase("a/old") is Phase.FAILED


def test_only_policies_that_some_job_keeps_are_kept():
    story = Story(VERSIONED)
    story.start("a/first")
    for _ in range(5):
        story.change_policy(VERSIONED)
    assert list(story.leader.books.cluster.policies) == [1]


@EITHER_WAY
@pytest.mark.parametrize(
    "limit",
    [
        "tenants: {a: {limit: {GPU: 2}}}",
        "tenants: {org: {limit: {GPU: 2}}, a: {parent: org}}",
        "tenants: {a: {class_limits: {x: {GPU: 2}}}}",
        "pools: {p: {kubernetes.io/hostname: n}}\ntenants: {a: {limit: {GPU@p: 2}}}",
        "classes: {y: {headroom: {GPU: 6}}}",
    ],
    ids=["own", "new parent", "class", "pool", "headroom"],
)
def test_a_lowered_limit_binds_new_starts_at_once_and_evicts_nothing(key, limit):
    story = Story("")
    story.start("a/running", 4, "x")
    story.submit("a/waiting", 1, "x")
    story.change_policy(key + limit)
    assert story.tick() == {"a/running"}
    assert story.events(Evicted) == []


def test_guarantees_are_always_the_current_ones():
    story = Story("tenants: {a: {guarantee: {GPU: 8}}}")
    story.start("a/old", 8)
    story.submit("b/old", 8)
    story.change_policy(VERSIONED + "tenants: {b: {guarantee: {GPU: 8}}}")
    assert story.settle() == {"b/old"}


def promised(change):
    story = Story("aging: 10", node("n", 8))
    story.start("a/first", 8, max_runtime=100)
    story.submit("b/next", 8, "x")
    story.at(10).tick()
    story.change_policy(change)
    story.at(20).tick()
    return story


@EITHER_WAY
def test_a_promise_stands_under_a_policy_that_makes_none(key):
    story = promised(key)
    (promise,) = story.events(Promised)
    story.finish("a/first")
    story.leader.tick(promise.due)
    assert story.named(Phase.RUNNING) == {"b/next"}


@pytest.mark.parametrize(
    ("change", "kept_if_versioned"),
    [
        ("tenants: {b: {limit: {GPU: 4}}}", False),
        ("pools: {p: {no: node}}\nbounded_pool: p", False),
        ("tenants: {b: {classes: [y]}}", True),
        ("classes: {x: {claims: false}}", True),
    ],
    ids=["limit", "pool", "class", "claims"],
)
def test_a_promise_that_is_ruled_out_is_withdrawn_aloud(change, kept_if_versioned):
    (withdrawn,) = promised("aging: 10\n" + change).events(Withdrawn)
    assert withdrawn.cause
    assert (promised(VERSIONED + change).phase("b/next") is Phase.PROMISED) is kept_if_versioned
