"""The queue and the class that the cluster's reader gives a pod."""

import pytest

from apportion.spec.model.cluster import SYSTEM_CRITICAL
from support.kube.manifests import load, pod, task, thing, workload

QUEUE, CLASS = "kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/priority-class"
VOLCANO = "scheduling.volcano.sh/queue-name"
URGENT = thing("WorkloadPriorityClass", "urgent", "kueue.x-k8s.io/v1beta1", value=900)


@pytest.mark.parametrize(
    ("meta", "queue"),
    [
        ({}, None),
        ({"labels": {QUEUE: "main"}}, "main"),
        ({"labels": {"kueue.x-k8s.io/local-queue-name": "main"}}, "main"),
        ({"annotations": {VOLCANO: "main"}}, "main"),
        ({"labels": {"kai.scheduler/queue": "main"}}, "main"),
    ],
)
def test_a_pod_names_its_queue(meta, queue):
    assert task(pod(meta=meta)).queue == queue


def test_in_kai_the_owners_queue_outranks_the_pods():
    parent = workload("Job", meta={"labels": {"kai.scheduler/queue": "main"}})
    own = {"kai.scheduler/queue": "other", "kai.scheduler/preemptibility": "non-preemptible"}
    found = task(
        parent, pod(meta={"labels": own, "ownerReferences": [{"kind": "Job", "name": "w"}]})
    )
    assert (found.queue, found.opts_out) == ("main", True)


@pytest.mark.parametrize(("spec", "queue"), [({"queue": "big"}, "big"), ({}, "default")])
def test_a_volcano_group_outranks_the_annotation(spec, queue):
    group = thing("PodGroup", "g", "scheduling.volcano.sh/v1beta1", spec=spec)
    marks = {VOLCANO: "small", "scheduling.k8s.io/group-name": "g"}
    assert task(group, pod(meta={"annotations": marks})).queue == queue


@pytest.mark.parametrize(("kind", "owner"), [("Job", "Job w"), ("Deployment", "ReplicaSet w-5d8")])
def test_pods_inherit_from_their_workload(kind, owner):
    parent = workload(kind, meta={"labels": {QUEUE: "main", CLASS: "urgent"}})
    parent["spec"]["template"]["metadata"]["labels"][QUEUE] = "stale"
    owners = [dict(zip(("kind", "name"), owner.split(), strict=True))]
    real = task(URGENT, parent, pod(meta={"ownerReferences": owners}, priority=0))
    for each in (real, load(URGENT, parent).tasks["ml/w-0"]):
        assert (each.queue, each.class_name, each.priority) == ("main", "urgent", 900)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [({}, ("", None)), ({"priorityClassName": "low", "priority": 5}, ("low", 5))],
)
def test_an_absent_workload_class_is_only_a_warning(spec, expected):
    cluster = load(pod(meta={"labels": {CLASS: "urgent"}}, **spec))
    assert (cluster.tasks["ml/p"].class_name, cluster.tasks["ml/p"].priority) == expected
    assert "lacks WorkloadPriorityClass urgent" in cluster.warnings[0]


def test_a_system_pod_keeps_its_class():
    critical = pod(meta={"labels": {CLASS: "urgent"}}, priorityClassName="system-node-critical")
    assert task(URGENT, critical).class_name == "system-node-critical"


@pytest.mark.parametrize(
    ("value", "expected"), [(900, ("urgent", 900)), (10_000, ("workload/urgent", 900))]
)
def test_a_name_is_shared_with_a_priority_class_only_if_the_value_is(value, expected):
    namesake = thing("PriorityClass", "urgent", "scheduling.k8s.io/v1", value=value)
    cluster = load(URGENT, namesake, pod(meta={"labels": {CLASS: "urgent"}}))
    assert (cluster.tasks["ml/p"].class_name, cluster.tasks["ml/p"].priority) == expected
    assert cluster.classes[expected[0]].priority == 900
    assert cluster.classes["urgent"].priority == value


@pytest.mark.parametrize("name", ["top", "system-cluster-critical"])
def test_the_label_makes_no_pod_part_of_the_system(name):
    top = thing("WorkloadPriorityClass", name, "kueue.x-k8s.io/v1beta1", value=SYSTEM_CRITICAL)
    cluster = load(top, pod(meta={"labels": {CLASS: name}}))
    found = cluster.tasks["ml/p"]
    assert found.priority == cluster.classes[found.class_name].priority == SYSTEM_CRITICAL - 1
