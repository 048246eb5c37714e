"""Whose a task is, when it names a queue."""

import pytest

from apportion.spec.model.limits import Limits
from support.build import cluster, node, placed, plan, pod, policy


@pytest.mark.parametrize(
    ("own", "queued", "tenant"),
    [
        ("{}", "{queues: [q]}", "home"),
        ("{}", "{queues: [elsewhere/q]}", "home"),
        ("{}", "{queues: [home/q]}", "queued"),
        ("{namespaces: []}", "{queues: [q]}", "queued"),
        ("{parent: queued}", "{queues: [q]}", "home"),
        ("{limit: {GPU: 1}}", "{parent: home, queues: [q]}", "queued"),
        ("{limit: {GPU: 1}}", "{queues: [home/q]}", "home"),
        ("{borrowing_limit: {GPU: 1}}", "{queues: [home/q]}", "home"),
        ("{class_limits: {c: {GPU: 1}}}", "{queues: [home/q]}", "home"),
        ("{classes: []}", "{queues: [home/q]}", "home"),
        ("{parent: org}", "{queues: [home/q]}", "home"),
        ("{parent: org}", "{parent: org, queues: [home/q]}", "queued"),
        ("{limit: {GPU: 1}, queues: [home/default]}", "{queues: [home/q]}", "queued"),
        ("{limit: {GPU: 1}, queues: [home/default]}", "{queues: [q]}", "home"),
    ],
)
def test_a_queue_counts_only_if_it_is_open_to_the_namespace_and_lifts_no_limit(own, queued, tenant):
    text = f"tenants: {{org: {{limit: {{GPU: 9}}}}, home: {own}, queued: {queued}}}"
    assert Limits(policy(text)).find("home", None, "q") == tenant


@pytest.mark.parametrize(
    ("listed", "why"),
    [
        ("q", "lab is not below it, and its `queues` do not list home/q"),
        ("home/q", "they would escape the limits or `classes` of home"),
    ],
)
def test_plan_says_why_a_queue_is_ignored(listed, why):
    facts = cluster(node("n", 8), pod("home/p", 4, queue="q"), pod("open/p", 4, queue="q"))
    result = plan(facts, f"tenants: {{home: {{limit: {{GPU: 1}}}}, lab: {{queues: [{listed}]}}}}")
    assert placed(result) == {"open/p": "n"}
    assert [each for each in result.warnings if "queue" in each] == [
        f"pods of the namespace home that name the queue q stay with the tenant home: {why}"
    ]
