"""The status of Volcano's PodGroups, which its own and Kubeflow's controllers wait for."""

import pytest

from apportion.adapters.kubeapi import Client
from support.kube.beside import define, refusal
from support.kube.cluster import node, path_of, pod
from support.kube.plane import wait_for
from support.kube.scheduler import thing

API = "scheduling.volcano.sh/v1beta1"
OWNERS = {"Job": "batch.volcano.sh/v1alpha1", "PyTorchJob": "kubeflow.org/v1"}


@pytest.fixture(autouse=True)
def definitions(cluster):
    for kind, api in {"PodGroup": API, **OWNERS}.items():
        define(cluster, *api.split("/"), kind)
    yield
    for kind, api in OWNERS.items():
        cluster.request("DELETE", path_of(kind, group=f"/apis/{api}"))


def _path(name):
    return path_of("PodGroup", name, group=f"/apis/{API}")


def _role(scheduler=None):
    return {"template": {"spec": {"schedulerName": scheduler} if scheduler else {}}}


def _group(cluster, name, kind=None, status=None, **spec):
    """With the owner that has this spec, and no pods yet."""
    group = thing("PodGroup", name, API, spec={"minMember": 2}, status=status or {})
    if kind:
        uid = cluster.create(thing(kind, name, OWNERS[kind], spec=spec))["metadata"]["uid"]
        owner = {"apiVersion": OWNERS[kind], "kind": kind, "name": name, "uid": uid}
        group["metadata"]["ownerReferences"] = [owner]
    cluster.create(group)


def _member(group, index, **spec):
    return pod(f"{group}-{index}", annotations={"scheduling.k8s.io/group-name": group}, **spec)


def _status(cluster, name):
    return cluster.request("GET", _path(name)).get("status", {})


def _wait_for(cluster, name, phase, running=0, succeeded=0, failed=0):
    wanted = {"phase": phase, "running": running, "succeeded": succeeded, "failed": failed}
    wait_for(lambda: _status(cluster, name) == wanted, f"{name} to show {wanted}")


def _wait_for_a_later_group(cluster, name):
    """Groups are looked at in the order of their names, so by then the others have been."""
    _group(cluster, name, "Job", schedulerName="apportion", tasks=[_role()])
    _wait_for(cluster, name, "Inqueue")


def test_a_group_is_let_in_before_it_has_pods_and_then_follows_them(cluster, scheduler, kubelet):
    cluster.create(node("n1"))
    scheduler.start()
    roles = {"Master": _role("apportion"), "Worker": _role("apportion")}
    _group(cluster, "train", "PyTorchJob", {"phase": "Pending"}, pytorchReplicaSpecs=roles)
    _wait_for(cluster, "train", "Inqueue")
    cluster.create(_member("train", 0), _member("train", 1))
    _wait_for(cluster, "train", "Running", running=2)
    cluster.delete("Pod", "train-1")
    _wait_for(cluster, "train", "Inqueue", running=1)  # Pending would stop its replacement.
    cluster.create(_member("train", 2))
    _wait_for(cluster, "train", "Running", running=2)
    kubelet.finish("train-0")
    _wait_for(cluster, "train", "Running", running=1, succeeded=1)
    kubelet.finish("train-2", phase="Failed")
    _wait_for(cluster, "train", "Completed", succeeded=1, failed=1)


def test_a_write_whose_answer_is_lost_is_not_taken_for_anothers(cluster, relay, relayed, kubelet):
    cluster.create(node("n1"))
    _group(cluster, "train", "Job", schedulerName="apportion", tasks=[_role()])
    relayed.start()
    _wait_for(cluster, "train", "Inqueue")
    relay.meddle = lambda request, send: send() and request.kind != "group"
    cluster.create(_member("train", 0), _member("train", 1))
    _wait_for(cluster, "train", "Running", running=2)
    kubelet.finish("train-0")
    _wait_for(cluster, "train", "Running", running=1, succeeded=1)


def test_groups_of_other_schedulers_are_left_alone(cluster, scheduler):
    _group(cluster, "volcano", "Job", schedulerName="volcano", tasks=[_role()])
    _group(cluster, "mixed", "Job", schedulerName="apportion", tasks=[_role(), _role("volcano")])
    _group(cluster, "unnamed", "PyTorchJob", pytorchReplicaSpecs={"Worker": _role()})
    _group(cluster, "odd", "Job", schedulerName="apportion", tasks="none")
    _group(cluster, "bare")
    _group(cluster, "pods", "Job", schedulerName="apportion", tasks=[_role()])
    _group(cluster, "bare-ours")
    cluster.create(_member("pods", 0, schedulerName="volcano"), _member("bare-ours", 0))
    scheduler.start()
    _wait_for_a_later_group(cluster, "z")
    for name in ("volcano", "mixed", "unnamed", "odd", "bare", "pods"):
        assert _status(cluster, name) == {}, name
    assert _status(cluster, "bare-ours")["phase"] == "Inqueue"


def test_a_group_that_volcanos_scheduler_writes_is_left_to_it(cluster, scheduler):
    ours = {"schedulerName": "apportion", "tasks": [_role()]}
    judged = {"phase": "Pending", "conditions": [{"type": "Unschedulable", "status": "True"}]}
    _group(cluster, "judged", "Job", judged, **ours)
    _group(cluster, "overwritten", "Job", **ours)
    scheduler.start()
    _wait_for(cluster, "overwritten", "Inqueue")
    cluster.request("PATCH", _path("overwritten"), {"status": {"phase": "Pending"}})
    _wait_for_a_later_group(cluster, "z")
    assert _status(cluster, "judged") == judged
    assert _status(cluster, "overwritten")["phase"] == "Pending"


def test_the_roles_can_change_nothing_of_a_group_but_its_status(cluster, scheduler_kubeconfig):
    _group(cluster, "g")
    forbidden = [{"spec": {"minMember": 1}}, {"spec": None}, {"metadata": {"labels": {"a": "b"}}}]
    with Client.from_kubeconfig(scheduler_kubeconfig) as client:
        patch = lambda body: refusal(client, "PATCH", _path("g"), body)  # noqa: E731
        wait_for(lambda: patch(forbidden[0]), "the policy to take effect")
        for body in forbidden:
            assert "nothing of a PodGroup but its status" in (patch(body) or ""), body
            assert refusal(cluster.client, "PATCH", _path("g"), body) is None
        assert patch({"status": {"phase": "Inqueue"}}) is None
