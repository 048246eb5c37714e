"""A cluster kept up to date object by object equals the dump of the same objects."""

import random
from functools import partial
from itertools import count

import msgspec
import pytest
from msgspec.structs import asdict, replace

from apportion.adapters.kubernetes import load as dumps
from apportion.adapters.kubernetes.decoding.inventory import Inventory
from apportion.adapters.kubernetes.decoding.kinds import type_of
from apportion.adapters.kubernetes.live import LiveCluster
from apportion.adapters.kubernetes.served import read_served
from apportion.adapters.kubernetes.translation.gangs.tracker import OWNER_WAIT
from support.kube.manifests import GPU, REQUIRED, container, load, node, pod, thing, workload

STORAGE = {"provisioner": "disks", "volumeBindingMode": "WaitForFirstConsumer"}
MOUNTS = [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]


def put(live, body, *, gone=False):
    kind = type_of(body["apiVersion"], body["kind"])
    served = read_served(kind, msgspec.Raw(msgspec.json.encode(body)))
    live.put(kind, replace(served, body=None) if gone else served)


def refresh(live):
    before, awaited = dict(live.tasks), set(live.awaiting_volumes)
    changed = live.refresh()
    differing = {n for n in before | live.tasks if before.get(n) != live.tasks.get(n)}
    assert changed == differing | (awaited ^ live.awaiting_volumes)


def random_pod(pick):
    group = {"kueue.x-k8s.io/pod-group-name": "k"}
    count = {"kueue.x-k8s.io/pod-group-total-count": pick(["2", "2", "3"])}
    term = {
        "topologyKey": "zone",
        "labelSelector": {},
        "namespaceSelector": {"matchLabels": {"a": "b"}},
    }
    meta = {
        "uid": "u",
        "labels": pick([{}, {"app": "x"}, {"scheduling.x-k8s.io/pod-group": "g"}, group]),
        "annotations": count,
        "ownerReferences": [{"kind": "Job", "name": "w"}],
    }
    return pod(
        f"p{pick(range(5))}",
        meta,
        {"phase": pick(["Running", "Running", "Succeeded"])},
        containers=[container(limits={pick([GPU, "example.com/fpga"]): pick("12")})],
        nodeName=pick(["", "n1"]),
        volumes=pick([[], MOUNTS]),
        affinity=pick([{}, {"podAntiAffinity": {REQUIRED: [term]}}]),
    )


def random_other(pick):
    claim = {
        "storageClassName": "late",
        "accessModes": [pick(["ReadWriteOncePod", "ReadWriteOnce"])],
    }
    zone = {"labels": {"topology.kubernetes.io/zone": pick("ab")}}
    queue = {"labels": pick([{}, {"kueue.x-k8s.io/queue-name": "q"}])}
    selector = {"selector": {"matchLabels": pick([{}, {"app": "x"}, {"app": "y"}])}}
    fpga = {"extendedResourceName": pick([GPU, "example.com/fpga"])}
    return pick(
        [
            node(unschedulable=pick([True, False])),
            thing("Namespace", "ml", meta={"labels": {"a": pick("bc")}}),
            thing(
                "PodGroup", "g", "scheduling.x-k8s.io/v1alpha1", spec={"minMember": pick([2, 3])}
            ),
            thing("ResourceQuota", "q", spec={"hard": {pick(["pods", f"requests.{GPU}"]): "4"}}),
            thing("PriorityClass", "c", "scheduling.k8s.io/v1", value=pick([1, 2])),
            thing("DeviceClass", "d", "resource.k8s.io/v1", spec=fpga),
            thing("StorageClass", "late", "storage.k8s.io/v1", **STORAGE),
            thing("PersistentVolumeClaim", "data", spec=claim | {"volumeName": pick(["", "v"])}),
            thing(
                "PersistentVolume",
                "v",
                meta=zone,
                spec={"claimRef": {"namespace": "ml", "name": "data"}},
            ),
            *(
                thing(
                    "PodDisruptionBudget",
                    name,
                    "policy/v1",
                    spec=selector,
                    status={"disruptionsAllowed": pick([0, 1])},
                )
                for name in "abc"
            ),
            workload("Job", meta=queue, suspend=True),
        ]
    )


@pytest.mark.parametrize("seed", range(8))
def test_it_equals_a_dump_after_any_changes(seed, monkeypatch):
    monkeypatch.setattr(dumps, "Inventory", partial(Inventory, watched=True))  # For its wording.
    rng, live = random.Random(seed), LiveCluster(count(step=OWNER_WAIT).__next__)
    present = {("Namespace", "ml"): thing("Namespace", "ml")}
    put(live, *present.values())
    for _ in range(150):
        for _ in range(rng.randint(1, 3)):
            body = rng.choice([random_pod, random_other])(rng.choice)
            gone = rng.random() < 0.2 and body["kind"] != "Namespace"
            put(live, body, gone=gone)
            present[key := (body["kind"], body["metadata"]["name"])] = body
            if gone:
                del present[key]
        refresh(live)  # By the next one, no pod waits for its owner any more.
        refresh(live)
        dump = load(*present.values())
        tasks = {name: replace(task, source="") for name, task in dump.tasks.items()}
        dump = replace(dump, tasks=tasks, warnings=(), other_schedulers={})
        for name, task in tasks.items():
            assert asdict(live.tasks[name]) == asdict(task)
        assert replace(live.setting, tasks=live.tasks, gangs=live.gangs) == dump
        assert live.awaiting_volumes == {name for name in tasks if live.volumes.is_awaited(name)}


@pytest.mark.parametrize(
    "fields",
    [
        {"tolerations": [{"key": "a", "operator": "FromTheFuture"}]},
        {"tolerations": [{"operator": "Equal"}]},
    ],
)
def test_a_pod_that_cannot_be_read_still_counts_and_says_why(fields):
    live = LiveCluster()
    put(live, pod(containers=[container(limits={GPU: "2"})], nodeName="n1", **fields))
    live.refresh()
    task = live.tasks["ml/p"]
    assert (task.node, task.request[GPU]) == ("n1", 2)
    assert "spec.tolerations[0]" in task.unsupported[0]


def test_a_field_newer_than_this_program_is_skipped():
    live = LiveCluster()
    put(live, pod(tolerations=[{"key": "a", "novelty": 1}]))
    put(live, thing("Node", "odd", status={"allocatable": {"cpu": "much"}}))
    live.refresh()
    assert (live.tasks["ml/p"].unsupported, live.setting.nodes) == ((), {})


def test_only_the_reader_of_a_dump_is_told_to_add_to_it():
    claimant = pod(volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}])
    put(live := LiveCluster(), claimant)
    live.refresh()
    (watched,), (dumped,) = (each.tasks["ml/p"].unsupported for each in (live, load(claimant)))
    assert watched.endswith("the cluster has no volume bound to the claim ml/data")
    assert dumped.endswith("the claim ml/data; add pvc,pv to the dump")
