"""What a pod that is being deleted counts as, in a dump and in a watched cluster alike."""

import pytest

from apportion.adapters.memory_store import NullStore
from apportion.core.ledger.leader import Leader
from apportion.core.state.observed.memory import Memory
from apportion.spec.model.cluster import Deletion
from apportion.spec.model.events import PolicyChanged
from apportion.spec.model.observations import TaskSeen
from support.build import NOW, cluster, node, plan, pod, policy, victims, waits

YEAR = 365 * 86_400
CASES = pytest.mark.parametrize(
    ("grace", "elapsed", "kind"),
    [
        (30, 60, "terminating"),
        (30, 61, "fixed"),
        (30, -3600, "terminating"),  # A dump whose latest time is older than the deletion.
        (600, 0, "terminating"),
        (601, 0, "running"),
        (YEAR, 3600, "running"),
        (YEAR, YEAR - 600, "terminating"),
    ],
)


def deleted(grace):
    return pod("a/old", 8, on="n", terminating=True, deletion=Deletion(NOW, NOW + grace))


@CASES
def test_in_a_plan(grace, elapsed, kind):
    facts = cluster(node("n", 8), deleted(grace), pod("b/new", 8, priority=9))
    result = plan(facts, now=NOW + elapsed)
    assert waits(result) == ({} if kind == "fixed" else {"b/new": {"a/old"}})
    assert victims(result) == ({"a/old"} if kind == "running" else set())


@CASES
def test_in_a_watched_cluster(grace, elapsed, kind):
    now = NOW + min(0, elapsed)
    leader = Leader(NullStore(), now, 0)
    leader.resume(now, Memory(), policy())
    seen = TaskSeen(at=now, task=deleted(grace), uid="1")
    leader.observe(now, [PolicyChanged(at=now, policy=policy()), seen])
    leader.observe(NOW + elapsed, [])
    task = leader.books.tasks["a/old"]
    assert (task.terminating, task.fixed) == (kind == "terminating", kind == "fixed")


def test_the_usual_grace_is_waited_for_however_short_the_reclaim_delay():
    facts = cluster(node("n", 8), deleted(30), pod("b/new", 8, priority=9))
    assert victims(plan(facts, "reclaim_delay: 1s")) == set()


def test_a_job_is_told_that_the_pod_in_its_way_is_stuck():
    facts = cluster(node("n", 8), deleted(30), pod("b/new", 8, priority=9))
    assert "a/old on n is stuck terminating" in plan(facts, now=NOW + 100).pending[0].message
