"""Pods are bound, or told why not."""

from support.kube.cluster import GPU, node, pod
from support.kube.plane import wait_for
from support.kube.scheduler import (
    bound,
    condition,
    deployment,
    gang,
    priority_class,
    thing,
    wait_for_event,
    wait_until_told,
)


def test_a_deployment_is_placed_and_the_rest_is_told_why(cluster, scheduler, controllers, kubelet):
    cluster.create(node("n1", gpus=2), node("n2", gpus=2), deployment("web", 5, gpus=1))
    scheduler.start()
    wait_for(lambda: len(bound(cluster)) == 4)
    assert sorted(bound(cluster).values()) == ["n1", "n1", "n2", "n2"]
    (left,) = wait_for(
        lambda: {p["metadata"]["name"] for p in cluster.list("Pod")} - {*bound(cluster)}
    )
    told = wait_until_told(cluster, left, "capacity: needs 1 nvidia.com/gpu")
    assert (told["status"], told["reason"]) == ("False", "Unschedulable")
    assert wait_for_event(cluster, "FailedScheduling", left) == told["message"]
    name, host = min(bound(cluster).items())
    assert wait_for_event(cluster, "Scheduled", name) == f"Assigned to {host}"

    assert scheduler.get("/healthz") == scheduler.get("/readyz") == "ok\n"
    assert scheduler.metric("tenant_held", tenant="default", resource=GPU) == 4
    assert scheduler.metric("waiting_tasks", tenant="default", reason="capacity") == 1
    assert scheduler.metric("wait_seconds_count") == 4
    assert scheduler.metric("proposals_refused_total") == 0

    cluster.create(node("n3", gpus=1))
    assert cluster.wait_until_bound(left) == "n3"
    assert condition(cluster, left)["status"] == "True"


def test_a_pod_that_may_not_borrow_asks_for_a_node_within_its_limit(cluster, scheduler, kubelet):
    cluster.create(priority_class("firm", 1), node("n1"))
    scheduler.start(
        "classes: {firm: {preemptible: false}}\n"
        "tenants: {default: {limit: {GPU: 4}}, lab: {guarantee: {GPU: 8}}}"
    )
    cluster.create(*(pod(name, gpus=4, priorityClassName="firm") for name in ("p0", "p1")))
    assert wait_until_told(cluster, "p0", "may not borrow")["reason"] == "Unschedulable"
    assert wait_until_told(cluster, "p1", "may not borrow")["reason"] == "Quota"
    cluster.create(node("n2"))
    cluster.wait_until_bound("p0")


def test_limits_hold_and_ask_for_only_the_nodes_that_could_be_used(cluster, scheduler, kubelet):
    cluster.create(node("n1", gpus=2), *(pod(f"p{n}", gpus=1) for n in range(4)))
    scheduler.start("tenants: {default: {limit: {GPU: 3}}}")
    assert wait_until_told(cluster, "p2", "capacity")["reason"] == "Unschedulable"
    assert wait_until_told(cluster, "p3", "new nodes would not help")["reason"] == "Quota"
    cluster.create(node("n2"))
    assert wait_until_told(cluster, "p3", "quota: default holds 3 of its 3")["reason"] == "Quota"
    assert bound(cluster) == {"p0": "n1", "p1": "n1", "p2": "n2"}
    kubelet.finish("p0")
    cluster.wait_until_bound("p3")


def test_pods_of_other_schedulers_are_load_and_nothing_more(cluster, scheduler):
    other = {"schedulerName": "default-scheduler"}
    cluster.create(node("n1", gpus=4), pod("theirs", gpus=3, nodeName="n1", **other))
    cluster.create(pod("waiting", gpus=1, **other), pod("small", gpus=1))
    cluster.create(pod("large", namespace="lab", gpus=2))
    scheduler.start("tenants: {lab: {guarantee: {GPU: 2}}}")
    wait_until_told(cluster, "large", "protected", "lab")
    cluster.wait_until_bound("small")
    assert bound(cluster) == {"theirs": "n1", "small": "n1"}
    assert condition(cluster, "waiting") == {}


def test_a_gang_starts_whole_or_not_at_all(cluster, scheduler):
    cluster.install_pod_groups()
    *first, last = gang("train", 3, gpus=8)
    cluster.create(node("n1"), node("n2"), *first)
    scheduler.start()
    assert wait_until_told(cluster, "train-0", "has 2 of the 3")["reason"] == "GangIncomplete"
    cluster.create(last)
    wait_until_told(cluster, "train-2", "starts 3 pods at once")
    assert bound(cluster) == {}
    cluster.create(node("n3"))
    wait_for(lambda: sorted(bound(cluster).values()) == ["n1", "n2", "n3"])


def test_what_cannot_be_evaluated_waits_visibly_and_stops_nobody(cluster, scheduler):
    claims = [{"name": "gpu", "resourceClaimName": "one"}]
    count = {"kueue.x-k8s.io/pod-group-name": "g", "kueue.x-k8s.io/pod-group-total-count": "many"}
    cluster.create(node("n1"), pod("dra", resourceClaims=claims), pod("odd", annotations=count))
    cluster.create(pod("gated", schedulingGates=[{"name": "example.com/hold"}]), pod("plain"))
    scheduler.start()
    assert wait_until_told(cluster, "dra", "spec.resourceClaims[0]")["reason"] == "Unsupported"
    wait_until_told(cluster, "odd", "'many' is not a positive whole number")
    assert bound(cluster) == {"plain": "n1"}
    assert condition(cluster, "gated")["reason"] == "SchedulingGated"


def _mounting(name, claim):
    return pod(name, gpus=8, volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": claim}}])


def _late_claim(*zones):
    topology = [{"matchLabelExpressions": [{"key": "zone", "values": list(zones)}]}]
    storage = thing("StorageClass", "late", "storage.k8s.io/v1", None, allowedTopologies=topology)
    storage |= {"provisioner": "example.com/disks", "volumeBindingMode": "WaitForFirstConsumer"}
    size = {"requests": {"storage": "1Gi"}}
    spec = {"storageClassName": "late", "accessModes": ["ReadWriteOnce"], "resources": size}
    return storage, thing("PersistentVolumeClaim", "data", spec=spec)


_SELECTED = "volume.kubernetes.io/selected-node"


def _selected(cluster):
    return (
        cluster.get("PersistentVolumeClaim", "data")["metadata"]
        .get("annotations", {})
        .get(_SELECTED)
    )


def test_room_is_held_while_a_volume_is_made_for_its_first_consumer(
    cluster, scheduler, controllers
):
    cluster.create(*(node(zone, labels={"zone": zone}) for zone in "ab"), *_late_claim("b"))
    cluster.create(_mounting("db", "data"))
    scheduler.start()
    assert wait_for(lambda: _selected(cluster)) == "b"
    assert wait_until_told(cluster, "db", "waits for a volume")["reason"] == "Provisioning"
    cluster.create(pod("rival", gpus=8, nodeSelector={"zone": "b"}))
    wait_until_told(cluster, "rival", "capacity")
    assert bound(cluster) == {}

    claim = cluster.get("PersistentVolumeClaim", "data")["metadata"]
    in_b = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]}
    spec = {
        "storageClassName": "late",
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": "disks.example.com", "volumeHandle": "1"},
        "claimRef": {key: claim[key] for key in ("name", "namespace", "uid")},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [in_b]}},
    }
    cluster.create(thing("PersistentVolume", "disk", namespace=None, spec=spec))
    assert cluster.wait_until_bound("db") == "b"


def test_a_node_that_the_provisioner_turns_down_is_given_up(cluster, scheduler):
    cluster.create(*(node(zone, labels={"zone": zone}) for zone in "ab"), *_late_claim("a", "b"))
    cluster.create(_mounting("db", "data"))
    scheduler.start()
    first = wait_for(lambda: _selected(cluster))

    def another():
        if (now := _selected(cluster)) == first:
            cluster.patch("PersistentVolumeClaim", "data", {"metadata": {"annotations": None}})
        return now not in (first, None)

    wait_for(another)
