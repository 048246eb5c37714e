"""Whole jobs, made by Kubernetes' own controllers, under the shipped roles and no policy."""

import json

import pytest

from apportion.adapters.kubeapi.resources import RESOURCES
from apportion.adapters.kubernetes import cluster_from_objects
from support.kube.beside import define
from support.kube.cluster import NAMESPACE, node, path_of, pod
from support.kube.jobs import job, names_of, wait_for_pods
from support.kube.owners import kubeflow
from support.kube.plane import wait_for
from support.kube.scheduler import bound, condition, thing, wait_until_told


@pytest.fixture
def running(controllers, kubelet, scheduler):
    scheduler.start(None, "--namespace", NAMESPACE)  # With no flag it would be given a policy.


def test_two_jobs_do_not_split_the_cluster(cluster, kubelet, running):
    cluster.create(*(node(f"n{n}", gpus=4) for n in range(3)))
    cluster.create(job("a", 8), job("b", 8))
    first = wait_for(lambda: next((j for j in "ab" if names_of(cluster, j, "Running")), None))
    second = "b" if first == "a" else "a"
    ranks = wait_for_pods(cluster, first, 8)
    for name in wait_for_pods(cluster, second, 8, "Pending"):
        wait_until_told(cluster, name, "nvidia.com/gpu")
    assert bound(cluster).keys() == ranks

    for name in ranks:
        kubelet.finish(name)
    wait_for_pods(cluster, second, 8)


def test_a_last_wave_starts_though_the_finished_pods_are_gone(cluster, kubelet, running):
    waves = job("waves", 3, completions=5)
    waves["metadata"]["annotations"] = {"apportion/gang": "true"}
    cluster.create(node("n1", gpus=4), waves)
    wave = wait_for_pods(cluster, "waves", 3)
    cluster.patch("Node", "n1", {"spec": {"unschedulable": True}})
    cluster.create(pod("witness"))
    wait_until_told(cluster, "witness", "cordon")
    for name in wave:
        kubelet.finish(name)
    wait_for(lambda: cluster.get("Job", "waves")["status"].get("succeeded") == 3)
    for name in wave:
        cluster.delete("Pod", name)
    wait_for(lambda: not any(cluster.get("Pod", name) for name in wave))

    cluster.patch("Node", "n1", {"spec": {"unschedulable": False}})
    wait_for_pods(cluster, "waves", 2)


def test_a_sweep_that_could_never_run_whole_runs_pod_by_pod(cluster, running):
    cluster.create(node("n1", gpus=4), job("ranks", 6, {"subdomain": "ranks"}))
    cluster.create(job("sweep", 6))
    wait_for_pods(cluster, "sweep", 4)
    for name in wait_for_pods(cluster, "ranks", 6, "Pending"):
        assert wait_for(lambda name=name: condition(cluster, name))["status"] == "False"


def test_a_stateful_set_under_kueues_fast_admission_starts(cluster, running):
    marks = {"pod-group-total-count": "3", "pod-group-fast-admission": "true"}
    metadata = {
        "labels": {"app": "db", "kueue.x-k8s.io/pod-group-name": "db"},
        "annotations": {f"kueue.x-k8s.io/{key}": value for key, value in marks.items()},
    }
    template = {"metadata": metadata, "spec": pod("db", gpus=1)["spec"]}
    spec = {"replicas": 3, "selector": {"matchLabels": {"app": "db"}}, "template": template}
    cluster.create(node("n1"), thing("StatefulSet", "db", "apps/v1", spec=spec))
    wait_for(lambda: sorted(bound(cluster)) == ["db-0", "db-1", "db-2"], "all three to start")


@pytest.fixture
def pytorch_jobs(cluster):
    """The path of the kind, by a definition that accepts any fields. No operator runs."""
    name, path = "pytorchjobs.kubeflow.org", path_of("PyTorchJob", group="/apis/kubeflow.org/v1")
    define(cluster, "kubeflow.org", "v1", "PyTorchJob")
    yield path
    cluster.delete("CustomResourceDefinition", name)
    wait_for(lambda: not cluster.get("CustomResourceDefinition", name))


def test_the_pods_of_an_add_ons_job_start_whole(cluster, pytorch_jobs, running):
    body = kubeflow("PyTorchJob", {"Master": 1, "Worker": 2}, {"namespace": "default"})
    uid = cluster.request("POST", pytorch_jobs, body)["metadata"]["uid"]
    owner = {"apiVersion": body["apiVersion"], "kind": "PyTorchJob", "name": "w", "uid": uid}
    cluster.create(node("n1", gpus=2))
    for name in (names := ["master-0", "worker-0", "worker-1"]):
        made = pod(name, gpus=1, labels={"training.kubeflow.org/replica-type": name[:6]})
        made["metadata"]["ownerReferences"] = [owner]
        cluster.create(made)
    wait_until_told(cluster, names[0], "gang default/PyTorchJob/w starts 3 pods at once")
    assert not bound(cluster)
    cluster.create(node("n2", gpus=1))
    wait_for(lambda: sorted(bound(cluster)) == names, "all three to start")


def test_the_shipped_role_may_read_every_kind_that_is_watched(cluster, scheduler_kubeconfig):
    def may(verb, resource):
        wanted = {"group": resource.api_version.rpartition("/")[0], "resource": resource.plural}
        user = f"system:serviceaccount:{NAMESPACE}:apportion"
        review = {"spec": {"user": user, "resourceAttributes": {**wanted, "verb": verb}}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return cluster.request("POST", path, review)["status"]["allowed"]

    assert not [each.name for each in RESOURCES if not (may("list", each) and may("watch", each))]


def test_what_the_server_accepts_from_one_tenant_stops_no_other(cluster, running):
    marks = {"kueue.x-k8s.io/pod-group-name": "g", "kueue.x-k8s.io/pod-group-total-count": "two"}
    # The server refuses each pod of this Job, for its class.
    too_many = job("many", 10**6, {"priorityClassName": "missing"}, completionMode="NonIndexed")
    cluster.create(node("n1"), pod("typo", annotations=marks), too_many, pod("good"))
    cluster.wait_until_bound("good")
    wait_until_told(cluster, "typo", "pod-group-total-count")

    dump = cluster.plane.kubectl("get", "nodes,pods,jobs", "-A", "-o", "json")
    tasks = cluster_from_objects(json.loads(dump)).tasks
    assert {name: bool(task.unsupported) for name, task in tasks.items()} == {
        "default/typo": True,
        "default/good": False,
    }
