"""Each kind of owner is suspended by its own field. Its controller is played by the test."""

import pytest

from apportion.service.kube.stops.owners import KINDS
from support.kube.cluster import ignoring, node, path_of, pod
from support.kube.jobs import SUSPENDED
from support.kube.plane import wait_for
from support.kube.scheduler import priority_class

_VERSIONS = {
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "TrainJob": "trainer.kubeflow.org/v1alpha1",
    "PyTorchJob": "kubeflow.org/v1",
    "MPIJob": "kubeflow.org/v2beta1",
    "RayCluster": "ray.io/v1",
    "RayJob": "ray.io/v1",
}
_JOB_SET, _KUBEFLOW = "jobset.sigs.k8s.io/jobset-name", "training.kubeflow.org/job-name"
_ENDS = {"shutdownAfterJobFinishes": True}
# By name: the owners from the top, the label of the pod, the top one's spec, and that once stopped.
CASES = {
    "set": (["JobSet"], _JOB_SET, {}, {"suspend": True}),
    "train": (["TrainJob", "JobSet"], _JOB_SET, {}, {"suspend": True}),
    "torch": (["PyTorchJob"], _KUBEFLOW, {}, {"runPolicy": {"suspend": True}}),
    "mpi": (
        ["MPIJob"],
        _KUBEFLOW,
        {"runPolicy": {"backoffLimit": 1}},
        {"runPolicy": {"backoffLimit": 1, "suspend": True}},
    ),
    "ray": (["RayCluster"], "ray.io/cluster", {}, {"suspend": True}),
    "ray-job": (["RayJob", "RayCluster"], "ray.io/cluster", _ENDS, {**_ENDS, "suspend": True}),
    "ray-kept": (["RayJob", "RayCluster"], "ray.io/cluster", {}, {}),  # KubeRay would fail it.
}


@pytest.fixture
def definitions(cluster):
    """They accept any fields."""
    names = []
    for kind, api_version in _VERSIONS.items():
        (group, version), plural = api_version.split("/"), f"{kind.lower()}s"
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        served = {"name": version, "served": True, "storage": True}
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
        spec["versions"] = [{**served, "schema": {"openAPIV3Schema": schema}}]
        with ignoring(409):
            body = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
            cluster.request("POST", path_of("CustomResourceDefinition"), body)
            names.append(body["metadata"]["name"])

        def is_served(path=f"/apis/{api_version}/{plural}"):
            with ignoring(404):
                return cluster.request("GET", path)

        wait_for(is_served)
    yield
    for name in names:
        cluster.delete("CustomResourceDefinition", name)
    wait_for(lambda: not any(cluster.get("CustomResourceDefinition", name) for name in names))


def _path(name):
    kind = CASES[name][0][0]
    return path_of(kind, name, group=f"/apis/{_VERSIONS[kind]}")


def _create(cluster, name, kinds, label, spec):
    owners = []
    for kind in kinds:
        head = {"apiVersion": _VERSIONS[kind], "kind": kind}
        metadata = {"name": name, "ownerReferences": owners}
        made = cluster.create({**head, "metadata": metadata, "spec": {} if owners else spec})
        owners = [{**head, "name": name, "uid": made["metadata"]["uid"], "controller": True}]
    member = pod(name, gpus=1, nodeName="n1", labels={label: name})
    member["metadata"]["ownerReferences"] = owners
    cluster.create(member)


def test_the_top_owner_is_suspended_and_resumed(cluster, definitions, kubelet, scheduler):
    assert _VERSIONS.keys() | {"Job"} == KINDS.keys()
    cluster.create(node("n1", gpus=len(CASES)), priority_class("high", 9))
    for name, (kinds, label, spec, _) in CASES.items():
        _create(cluster, name, kinds, label, spec)
    kubelet.lingering |= CASES.keys()
    cluster.create(pod("urgent", gpus=len(CASES), priorityClassName="high"))
    scheduler.start()
    wait_for(lambda: all("deletionTimestamp" in cluster.get("Pod", n)["metadata"] for n in CASES))
    for name, (*_, stopped) in CASES.items():
        assert cluster.request("GET", _path(name))["spec"] == stopped
        status = {"conditions": [{"type": "Suspended", "status": "True"}]}
        cluster.request("PATCH", _path(name), {"status": status})
    kubelet.release()
    cluster.wait_until_bound("urgent")
    owners = lambda: [cluster.request("GET", _path(name)) for name in CASES]  # noqa: E731
    wait_for(lambda: not any(SUSPENDED in each["metadata"].get("labels", {}) for each in owners()))
    flags = [each["spec"].get("runPolicy", each["spec"]).get("suspend") for each in owners()]
    assert flags == [False] * 6 + [None]
