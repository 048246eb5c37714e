"""A PodGroup that outlives a run, and one that would cost much to read."""

import json

import pytest

from support.kube.manifests import load, node, thing
from support.kube.owners import VOLCANO, member

IN_GROUP = {"scheduling.k8s.io/group-name": "g"}


def pods(count, state, day, owner=None):
    """Made at noon on that day. Those that have started did so a minute later."""
    for index in range(count):
        body = member(f"{state.lower()}-{owner}-{day}-{index}", None, None, IN_GROUP, state)
        body["metadata"]["creationTimestamp"] = f"2026-03-0{day}T12:00:00Z"
        if owner:
            reference = {"kind": "Job", "name": owner, "uid": owner, "controller": True}
            body["metadata"]["ownerReferences"] = [reference]
        if state != "Pending":
            body["status"]["startTime"] = f"2026-03-0{day}T12:01:00Z"
        yield body


@pytest.mark.parametrize(
    ("batches", "minimum"),
    [
        ([(4, "Succeeded", 1, "mon"), (4, "Pending", 2, "tue")], 4),
        ([(4, "Succeeded", 1, "one"), (4, "Pending", 1, "two")], 4),
        ([(3, "Succeeded", 1, "mon"), (1, "Pending", 2, "tue")], 4),
        ([(4, "Succeeded", 1, "mon"), (1, "Succeeded", 2, "tue"), (3, "Running", 2, "tue")], 3),
        ([(3, "Succeeded", 1, "same"), (1, "Pending", 2, "same")], 1),
        ([(1, "Succeeded", 1, "driver"), (3, "Running", 1, "workers")], 3),
        ([(4, "Succeeded", 1), (4, "Pending", 2)], 4),
        ([(4, "Succeeded", 1), (1, "Pending", 2)], 4),
        ([(4, "Succeeded", 1), (2, "Pending", 1)], 1),
        ([(4, "Succeeded", 1), (3, "Succeeded", 2), (1, "Pending", 3)], 1),
    ],
)
def test_only_members_of_the_same_run_lower_the_minimum(batches, minimum):
    group = thing("PodGroup", "g", VOLCANO, spec={"minMember": 4})
    members = (body for batch in batches for body in pods(*batch))
    assert load(node("n1"), group, *members).gangs == {"ml/g": minimum}


@pytest.mark.parametrize(
    ("policies", "values", "is_read"), [(100, 5, True), (101, 1, False), (1, 501, False)]
)
def test_a_volcano_group_past_its_limits_makes_only_its_own_pods_wait(policies, values, is_read):
    term = {"key": "x", "operator": "NotIn", "values": [f"v{n}" for n in range(values)]}
    selector = {"matchExpressions": [term]}
    parts = [{"name": f"s{n}", "labelSelector": selector} for n in range(policies)]
    group = thing("PodGroup", "g", VOLCANO, spec={"minMember": 1, "subGroupPolicy": parts})
    tasks = load(group, member("p", annotations=IN_GROUP), member("other")).tasks
    assert ("subGroupPolicy: it" in "".join(tasks["ml/p"].unsupported)) != is_read
    assert not tasks["ml/other"].unsupported


@pytest.mark.parametrize("count", [100, 101])
def test_koordinator_bundles_at_most_a_hundred_gangs(count):
    marks = {"name": "g0", "min-available": "1"}
    marks["groups"] = json.dumps([f"ml/g{n}" for n in range(count)])
    marks = {f"gang.scheduling.koordinator.sh/{key}": value for key, value in marks.items()}
    task = load(member("p", annotations=marks)).tasks["ml/p"]
    assert bool(task.unsupported) == (count > 100)
