"""Claims get their volumes under the shipped roles, with Kubernetes' own controllers."""

import json

import pytest

from apportion import api
from apportion.adapters.kubeapi.snapshot import read_live_cluster
from support.kube.cluster import node, pod
from support.kube.plane import wait_for
from support.kube.scheduler import GANG, bound, gang, priority_class, thing, wait_until_told
from support.kube.storage import (
    DRIVER,
    SELECTED,
    ZONE,
    bound_claim,
    claim,
    claimant,
    csi_node,
    mounting,
    storage_class,
    volume,
)

pytestmark = pytest.mark.usefixtures("controllers")

# Run in the scheduler: `around` stands between it and each patch that it sends.
_AROUND_PATCHES = """
import json, os, pathlib, threading, time
from apportion.service.kube.writes import ApiWriter
send, lock = ApiWriter.patch, threading.Lock()
def around(self, path, body):
{}
ApiWriter.patch = around
"""


def volumes_of_claims(cluster):
    claims = cluster.list("PersistentVolumeClaim")
    return {each["metadata"]["name"]: each["spec"].get("volumeName") for each in claims}


def asked_for_new_volumes(cluster):
    claims = (each["metadata"] for each in cluster.list("PersistentVolumeClaim"))
    return [each["name"] for each in claims if SELECTED in each.get("annotations", {})]


def taken(cluster):
    volumes = cluster.list("PersistentVolume")
    return {each["metadata"]["name"] for each in volumes if "claimRef" in each["spec"]}


def wait_until_running(cluster, count):
    return wait_for(lambda: len(nodes := bound(cluster)) == count and nodes, f"{count} binds")


def local_gang(size):
    members = [each for n in range(size) for each in claimant(f"g-{n}", labels={GANG: "g"})]
    return [gang("g", size)[0], *members]


def test_the_smallest_existing_volume_is_bound_and_a_new_one_only_if_none_is_left(
    cluster, scheduler
):
    disks = [volume(f"v{size}", size, on="far") for size in (5, 20, 50)]
    cluster.create(node("busy"), node("far"), pod("other", gpus=1, nodeName="busy"))
    cluster.create(storage_class(provisioner=DRIVER), *disks, *claimant("db", gpus=1))
    planned = api.plan(read_live_cluster(cluster.plane.kubeconfig, None, [])).placements
    scheduler.start()
    assert cluster.wait_until_bound("db") == "far" == planned[0].node
    assert (volumes_of_claims(cluster), asked_for_new_volumes(cluster)) == ({"db": "v20"}, [])
    cluster.create(*claimant("huge", 99))
    assert wait_for(lambda: asked_for_new_volumes(cluster)) == ["huge"]
    assert taken(cluster) == {"v20"}


def test_a_stateful_sets_replicas_go_where_the_local_volumes_are(cluster, scheduler, kubelet):
    homes = {"v0": "n1", "v1": "n3", "v2": "n3"}
    cluster.create(*(node(f"n{n}") for n in range(1, 5)), storage_class())
    cluster.create(*(volume(name, on=home) for name, home in homes.items()))
    labels = {"app": "db"}
    spec = {
        "replicas": 4,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod("db")["spec"]},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim("")["spec"]}],
    }
    scheduler.start()
    cluster.create(thing("StatefulSet", "db", "apps/v1", spec=spec))
    (last,) = {f"db-{n}" for n in range(4)} - wait_until_running(cluster, 3).keys()
    wait_for(lambda: cluster.get("Pod", last))
    wait_until_told(cluster, last, "no free volume that suits it")
    homes["v3"] = "n4"
    cluster.create(volume("v3", on="n4"))
    nodes, volumes = wait_until_running(cluster, 4), volumes_of_claims(cluster)
    assert nodes == {name: homes[volumes[f"data-{name}"]] for name in nodes}

    cluster.delete("Pod", last)
    assert cluster.wait_until_bound(last) == "n4"


def test_a_gang_takes_no_volume_until_it_can_have_all_even_if_the_leader_dies(cluster, scheduler):
    cluster.install_pod_groups()
    cluster.create(node("a"), node("b"), storage_class(), *local_gang(3))
    cluster.create(volume("a0", on="a"), volume("b0", on="b"))
    scheduler.patch = _AROUND_PATCHES.format("    with lock: send(self, path, body); os._exit(9)")
    scheduler.start()
    wait_until_told(cluster, "g-0", "")
    assert taken(cluster) == set()
    cluster.create(volume("b1", on="b"))
    for written in (1, 2, 3):
        assert scheduler.process.wait(90) == 9
        assert (len(taken(cluster)), bound(cluster)) == (written, {})
        cluster.free_lease()
        scheduler.patch *= written < 3
        scheduler.launch()
    nodes = wait_until_running(cluster, 3)
    assert nodes == {name: disk[0] for name, disk in volumes_of_claims(cluster).items()}


def test_a_volume_whose_write_is_under_way_goes_to_no_other_claim(cluster, scheduler, tmp_path):
    log, gate = tmp_path / "patches", tmp_path / "gate"
    scheduler.patch = _AROUND_PATCHES.format(
        f"    with lock, open({str(log)!r}, 'a') as f: print(json.dumps([path, body]), file=f)\n"
        f"    while not os.path.exists({str(gate)!r}): time.sleep(0.05)\n"
        "    send(self, path, body)"
    )
    cluster.create(node("n"), storage_class(), volume("small"), volume("large", 20))
    cluster.create(*claimant("first"))
    scheduler.start()
    wait_for(log.exists)
    cluster.create(*claimant("before"))  # By name it would choose first.
    wait_for(lambda: "before" in log.read_text())
    gate.touch()
    wait_until_running(cluster, 2)
    patches = map(json.loads, log.read_text().splitlines())
    written = {(body["spec"]["claimRef"]["name"], path.split("/")[-1]) for path, body in patches}
    assert written == {("first", "small"), ("before", "large")}
    assert written == set(volumes_of_claims(cluster).items())


def test_a_volume_that_another_binder_takes_first_is_left_to_it(cluster, scheduler, tmp_path):
    sent, gate = tmp_path / "sent", tmp_path / "gate"
    scheduler.patch = _AROUND_PATCHES.format(
        f"    pathlib.Path({str(sent)!r}).touch()\n"
        f"    while not os.path.exists({str(gate)!r}): time.sleep(0.05)\n"
        "    send(self, path, body)"
    )
    cluster.create(node("n"), storage_class(), volume("small"), volume("large", 20))
    cluster.create(*claimant("ours"))
    scheduler.start()
    wait_for(sent.exists)
    theirs = {"namespace": "default", "name": "theirs"}
    cluster.patch("PersistentVolume", "small", {"spec": {"claimRef": theirs}})
    gate.touch()
    cluster.wait_until_bound("ours")
    assert volumes_of_claims(cluster) == {"ours": "large"}
    assert cluster.get("PersistentVolume", "small")["spec"]["claimRef"] == theirs


def test_a_single_pod_claim_passes_from_pod_to_pod(cluster, scheduler, kubelet):
    cluster.create(node("a"), node("b"), priority_class("high", 9))
    cluster.create(*bound_claim("c", "ReadWriteOncePod"))
    cluster.create(mounting("too-large", "c", gpus=9), mounting("p", "c"), mounting("q", "c"))
    scheduler.start()
    (first,) = wait_until_running(cluster, 1)
    (second,) = {"p", "q"} - {first}
    wait_until_told(cluster, second, "0 of 2 nodes")
    kubelet.lingering.add(first)
    cluster.create(mounting("urgent", "c", priorityClassName="high"))
    wait_until_told(cluster, "urgent", first)
    assert bound(cluster) == {}
    kubelet.release()
    assert wait_until_running(cluster, 1).keys() == {"urgent"}
    kubelet.finish("urgent")
    cluster.wait_until_bound(second)


def test_attach_limits_hold_and_are_followed(cluster, scheduler):
    cluster.create(node("n"), csi_node("n", 2))
    for name in "abc":
        cluster.create(*bound_claim(name), mounting(name, name))
    scheduler.start()
    (last,) = set("abc") - wait_until_running(cluster, 2).keys()
    wait_until_told(cluster, last, f"attachable-volumes-csi-{DRIVER}")
    assert len(bound(cluster)) == 2
    cluster.delete("CSINode", "n")
    cluster.wait_until_bound(last)


def test_a_gang_that_shares_a_new_zonal_volume_keeps_to_its_zone(cluster, scheduler):
    names = "a1", "b1", "b2", "c1"
    cluster.install_pod_groups()
    cluster.create(*(node(name, labels={ZONE: name[0]}) for name in names))
    cluster.create(*(csi_node(name, 9, [ZONE]) for name in names))
    members = [mounting(f"g-{n}", "c", gpus=8, labels={GANG: "g"}) for n in range(2)]
    cluster.create(storage_class(provisioner=DRIVER), claim("c"), gang("g", 2)[0], *members)
    scheduler.start()
    wait_for(lambda: asked_for_new_volumes(cluster))
    stored = cluster.get("PersistentVolumeClaim", "c")["metadata"]
    assert stored["annotations"][SELECTED] in ("b1", "b2")

    # The room of both stays held while the volume is being made.
    cluster.create(*(pod(f"later-{n}", gpus=8) for n in range(3)))
    assert set(wait_until_running(cluster, 2).values()) == {"a1", "c1"}
    to = {"namespace": "default", "name": "c", "uid": stored["uid"]}
    cluster.create(volume("made", zone="b", claimRef=to))
    assert {cluster.wait_until_bound(f"g-{n}") for n in range(2)} == {"b1", "b2"}
