"""What an API server accepts from one tenant never gets a whole dump refused."""

import pytest

from support.kube.manifests import GPU, container, load, node, refusal, thing
from support.kube.owners import job, member, template

KUEUE, KOORDINATOR = "kueue.x-k8s.io/", "gang.scheduling.koordinator.sh/"
YUNIKORN = {"yunikorn.apache.org/task-group-name": "a", "yunikorn.apache.org/app-id": "a"}
STORED = {"uid": "u"}
OTHERS = node(), member("good")


@pytest.mark.parametrize(
    ("key", "text", "beside"),
    [
        (f"{KUEUE}pod-group-total-count", "two", {f"{KUEUE}pod-group-name": "g"}),
        (f"{KUEUE}pod-group-total-count", "9" * 5000, {f"{KUEUE}pod-group-name": "g"}),
        (f"{KUEUE}pod-group-name", "g" * 5000, {}),
        (f"{KUEUE}podset-required-topology", "$tier 1", {}),
        (f"{KUEUE}podset-slice-size", "0", {f"{KUEUE}podset-slice-required-topology": "rack"}),
        (f"{KUEUE}podset-slice-required-topology", "rack", {f"{KUEUE}podset-slice-size": "2"}),
        (f"{KUEUE}podset-slice-required-topology-constraints", '[{"size": 0}]', {}),
        (f"{KOORDINATOR}min-available", "-1", {f"{KOORDINATOR}name": "g"}),
        (f"{KOORDINATOR}network-topology-spec", "{}", {}),
        ("yunikorn.apache.org/task-groups", '[{"x":' + "[" * 100_000, YUNIKORN),
        (
            "kai.scheduler/segment-size",
            "",
            {"kai.scheduler/segment-topology-required-placement": "a"},
        ),
        ("pod-group-name", "a\x1b[2Jb", {}),
        ("apportion/gang", "maybe", {}),
        ("apportion/gang", "\N{SUPERSCRIPT TWO}", {}),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_annotation_makes_only_that_pod_wait(key, text, beside):
    tasks = load(*OTHERS, member("bad", annotations={key: text, **beside})).tasks
    (fault,) = tasks["ml/bad"].unsupported
    assert fault.startswith(f"metadata.annotations.{key}: ")
    assert (fault.isprintable(), len(fault) < 500, tasks["ml/good"].unsupported) == (True, True, ())


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"tolerations": [{"key": "a", "operator": "FromTheFuture"}]}, "tolerations[0]"),
        ({"tolerations": [{"operator": "Equal"}]}, "tolerations[0]"),
        ({"terminationGracePeriodSeconds": -1}, "terminationGracePeriodSeconds"),
    ],
)
def test_a_stored_pod_that_cannot_be_read_still_takes_its_room(fields, named):
    bad = member("bad", state="Running", **fields)
    task = load(*OTHERS, bad).tasks["ml/bad"]
    assert (task.node, task.request[GPU]) == ("n1", 1)
    assert named in task.unsupported[0]
    del bad["metadata"]["uid"]
    assert named in refusal(*OTHERS, bad).field


@pytest.mark.parametrize(
    "bad",
    [
        job(2**31 - 1, STORED),
        job(2, STORED, name="taken"),
        thing(
            "PyTorchJob",
            "w",
            "kubeflow.org/v1",
            STORED,
            spec={"pytorchReplicaSpecs": {"Worker": {}}},
        ),
        thing("PodGroup", "g", "scheduling.x-k8s.io/v1alpha1", STORED, spec={"minMember": -1}),
        thing(
            "PodDisruptionBudget", "b", "policy/v1", STORED, spec={"minAvailable": "000000000001%"}
        ),
        thing("ResourceQuota", "q", meta=STORED, spec={"hard": {"requests.cpu": "1e999"}}),
        thing(
            "LimitRange",
            "r",
            meta=STORED,
            spec={"limits": [{"type": "Container", "max": {"cpu": "1e999"}}]},
        ),
    ],
    ids=lambda body: body["kind"],
)
def test_another_stored_object_that_cannot_be_read_is_left_out(bad):
    others = *OTHERS, member("taken-1"), job(2, name="manifest")
    cluster = load(bad, *others)
    assert cluster.tasks == load(*others).tasks
    assert cluster.warnings[0].startswith(f"{bad['kind']} ml/{bad['metadata']['name']} is left out")
    assert refusal({**bad, "metadata": {**bad["metadata"], "uid": ""}}, *others)


def test_the_pods_of_a_stored_template_that_cannot_be_read_wait():
    pods = template(containers=[container({"cpu": "1e999"})])
    assert "1e999" in load(*OTHERS, job(2, STORED, pods=pods)).tasks["ml/w-0"].unsupported[0]
