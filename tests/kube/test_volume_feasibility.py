"""For random claims and volumes, apportion and the real kube-scheduler find the same nodes."""

import os
import random

import pytest
from kube.test_feasibility import extender, feasible_for_kube_scheduler, feasible_for_the_kernel

from apportion import api
from apportion.adapters.kubernetes import cluster_from_objects
from apportion.core.state.state import State
from support.kube.cluster import node
from support.kube.plane import wait_for
from support.kube.scheduler import condition
from support.kube.storage import (
    DRIVER,
    SELECTED,
    ZONE,
    bound_claim,
    claim,
    csi_node,
    mounting,
    storage_class,
    volume,
)

__all__ = ["extender"]

NAMES = [f"{zone}{index}" for zone in "abc" for index in range(3)]
CLASSES = ["disks", "disks", "disks", "anywhere", "in-a", "at-once"]
MODES = ["ReadWriteOnce", "ReadOnlyMany"]
KINDS = {
    "v1": ("Node", "Pod", "PersistentVolume", "PersistentVolumeClaim"),
    "storage.k8s.io/v1": ("StorageClass", "CSINode"),
}
PROBES = 80


def surroundings(rng):
    yield from (node(name, labels={ZONE: name[0]}) for name in NAMES)
    yield from (csi_node(name, rng.randint(0, 3)) for name in rng.sample(NAMES, 5))
    yield storage_class()
    yield storage_class("anywhere", DRIVER)
    yield storage_class("in-a", DRIVER, ["a"])
    yield storage_class("at-once", "unserved.example.com", volumeBindingMode="Immediate")
    for index in range(30):
        where = rng.choice([{"on": rng.choice(NAMES)}] * 5 + [{"zone": rng.choice("abc")}])
        yield volume(
            f"free-{index}",
            rng.randint(1, 4),
            labels={"tier": rng.choice("xy")},
            storageClassName=rng.choice(CLASSES[:-1]),
            accessModes=rng.sample(MODES, rng.randint(1, 2)),
            volumeMode=rng.choice(["Filesystem"] * 5 + ["Block"]),
            **where,
        )
    for index in range(8):
        mode = "ReadWriteOncePod" if index < 4 else "ReadWriteOnce"
        yield from bound_claim(name := f"held-{index}", mode)
        if index >= 2:
            yield mounting(name, name, nodeName=rng.choice(NAMES))


def probe(rng, name):
    """Its claims differ only in size, so that taking the smallest volume first loses nothing."""
    spec = {
        "storageClassName": rng.choice(CLASSES),
        "accessModes": rng.sample(MODES, rng.choice([1, 1, 2])),
        "volumeMode": rng.choice(["Filesystem"] * 5 + ["Block"]),
        "selector": rng.choice([None, None, {"matchLabels": {"tier": "x"}}]),
    }
    names = [f"{name}-{index}" for index in range(rng.choice([0, 1, 1, 1, 2, 2, 3]))]
    for each in names:
        body = claim(each, rng.randint(1, 3), **spec)
        if rng.random() < 0.1:
            body["metadata"]["annotations"] = {SELECTED: rng.choice(NAMES)}
        yield body
    if rng.random() < 0.3:
        names.append(f"held-{rng.randrange(4)}")
    yield mounting(name, *names, schedulerName="default-scheduler")


def feasible_alone(objects, task):
    """kube-scheduler judges each pod as if no other waited."""

    def counts(each):
        is_probe = each["kind"] == "Pod" and "nodeName" not in each["spec"]
        return not is_probe or f"default/{each['metadata']['name']}" == task

    read = cluster_from_objects(filter(counts, objects))
    return feasible_for_the_kernel(State(read, api.Policy(), read.observed), task)


@pytest.mark.parametrize("seed", range(int(os.environ.get("APPORTION_KUBE_SEEDS", 2))))
def test_the_same_nodes_are_feasible(cluster, extender, seed):
    rng = random.Random(seed)
    cluster.create(*surroundings(rng))
    cluster.plane.start_controller_manager()
    for kind in ("PersistentVolume", "PersistentVolumeClaim"):
        wait_for(lambda k=kind: all(e["status"]["phase"] != "Pending" for e in cluster.list(k)))
    cluster.plane.stop("kube-controller-manager")
    cluster.create_many([each for n in range(PROBES) for each in probe(rng, f"probe-{n}")])
    theirs = feasible_for_kube_scheduler(cluster, extender)
    objects = [
        each | {"apiVersion": version, "kind": kind}
        for version, kinds in KINDS.items()
        for kind in kinds
        for each in cluster.list(kind)
    ]
    for task, nodes in theirs.items():
        told = condition(cluster, task.split("/")[1])["message"]
        assert feasible_alone(objects, task) == nodes, f"{task}: {told}"
    assert sum(0 < len(nodes) < len(NAMES) for nodes in theirs.values()) > PROBES / 4
