"""A tenant's rights of eviction, and eviction for fair shares (rule 5)."""

import re

import pytest

from support.build import cluster, node, plan, pod
from support.ledger import Story


def reason(terms, victim, priority):
    """Why a waiting job of tenant a evicts an older or newer job of priority 5, or what bars it."""
    name, _, newer = victim.partition(" ")
    running = pod(name, 8, on="n", priority=5, age=10 if newer else 30)
    facts = cluster(node("n", 8), running, pod("a/p", 8, priority=priority, age=20))
    result = plan(facts, f"tenants: {{org: {{{terms}}}, a: {{parent: org}}}}")
    if result.preemptions:
        return result.preemptions[0].reason
    return "".join(re.findall(r"beyond what (`\w+`)", result.pending[0].message)) or None


@pytest.mark.parametrize(
    ("terms", "victim", "priority", "expected"),
    [
        ("guarantee: {GPU: 8}", "b/r", 0, "reclaim"),
        ("guarantee: {GPU: 8}, reclaims: lower", "b/r", 5, "`reclaims`"),
        ("guarantee: {GPU: 8}, reclaims: lower", "b/r", 6, "reclaim"),
        ("guarantee: {GPU: 8}, reclaims: never", "b/r", 6, "`reclaims`"),
        ("", "a/r", 6, "priority"),
        ("", "a/r newer", 5, None),
        ("preempts_own: never", "a/r", 6, "`preempts_own`"),
        ("preempts_own: never", "b/r", 6, "priority"),
        ("preempts_own: lower_or_newer", "a/r newer", 5, "priority"),
        ("preempts_own: lower_or_newer", "a/r", 5, None),
        ("preempts_own: lower_or_newer", "b/r newer", 5, None),
        ("preempts_while_borrowing: false", "b/r", 6, "`preempts_while_borrowing`"),
        ("preempts_while_borrowing: false", "a/r", 6, "priority"),
        ("max_victim_priority: 4", "b/r", 6, "`max_victim_priority`"),
        ("max_victim_priority: 5", "b/r", 6, "priority"),
    ],
)
def test_a_tenant_has_the_rights_that_it_inherits(terms, victim, priority, expected):
    assert reason(terms, victim, priority) == expected


@pytest.mark.parametrize(
    ("text", "share"),
    [
        ("", 0),
        ("evict_for_share: true", 4),
        ("evict_for_share: true\ntenants: {b: {weight: 3}}", 6),
        ("evict_for_share: true\ntenants: {b: {reclaims: never}}", 0),
    ],
)
def test_a_late_tenant_takes_its_fair_share_and_then_nothing_moves(text, share):
    story = Story(text)
    for tenant in "ab":
        for n in range(8):
            story.submit(f"{tenant}/p{n}")
        running = story.settle()
    assert sum(name.startswith("b/") for name in running) == share
    assert (len(running), story.at(60).settle()) == (8, running)
