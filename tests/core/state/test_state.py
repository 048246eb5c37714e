"""A state that is built from an earlier one is the state that would be built afresh."""

import pytest
from msgspec.structs import asdict, replace

from apportion.core.state.state import State
from support.build import NOW, cluster, node, pod, policy

POLICY = "classes: {batch: {priority: 1, yields: true, term: 5m}}"


def described(state):
    return {
        name: asdict(work) | {"tenant": work.tenant.name} for name, work in state.works.items()
    }, state.used


@pytest.mark.parametrize(
    "change",
    [
        {"until": NOW + 900},
        {"borrows": True, "judged": NOW},
        {"until": NOW + 900, "on_promise": True},
        {"until": NOW + 900, "node": "other"},
        {"request": {"cpu": 7000, "pods": 1}},
    ],
)
def test_a_changed_task_is_seen_as_it_now_is(change):
    task, rules = pod("a/x", 1, on="n", age=60, class_name="batch"), policy(POLICY)
    facts = cluster(node("n", 1), node("other", 1), task)
    earlier = State(facts, rules, NOW)
    later = replace(facts, tasks={task.name: replace(task, **change)})
    assert described(State(later, rules, NOW + 5, earlier)) == described(
        State(later, rules, NOW + 5)
    )
    assert earlier.works[task.name].task is task
