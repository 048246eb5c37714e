"""Claims that several pods name, and claims that do not exist yet."""

import random
from itertools import permutations

import pytest

from apportion import api
from apportion.adapters.kubernetes.translation.volumes import contention, excess, exclusion
from support.kube.cluster import node, pod
from support.kube.manifests import load
from support.kube.scheduler import GANG, gang, thing
from support.kube.storage import (
    DRIVER,
    SELECTED,
    ZONE,
    bound_claim,
    claim,
    claimant,
    csi_node,
    mounting,
    mounts,
    storage_class,
    volume,
)

NAMES = ("a1", "a2", "b1", "b2")
NODES = [node(name, labels={ZONE: name[0], "rack": name[1]}) for name in NAMES]
MANY = {"accessModes": ["ReadWriteMany"]}


def placed(*objects):
    made = api.plan(load(*NODES, *objects))
    return {each.task.split("/")[1]: each.node for each in made.placements}


def sharing_gang(count, gpus=8):
    members = (mounting(f"p{n}", "c", gpus=gpus, labels={GANG: "g"}) for n in range(count))
    return [gang("g", count)[0], *members]


def drivers(*keys):
    return [csi_node(name, None, keys) for name in NAMES]


def busy(*names):
    return [pod(f"on-{name}", gpus=8, nodeName=name) for name in names]


@pytest.mark.parametrize("where", [{"on": "a1"}, {"zone": "a"}, {}])
def test_a_shared_claim_takes_its_volume_whichever_pod_starts(where):
    sharers = claim("c"), mounting("a0", "c", gpus=9), mounting("a1", "c")
    assert len(placed(storage_class(), volume("v", **where), *sharers, *claimant("d"))) == 1


@pytest.mark.parametrize("where", [{"on": "a1"}, {"zone": "a"}, {}])
@pytest.mark.parametrize("size", [3, contention.MOST_PAYERS])
def test_a_gang_needs_one_volume_for_the_claim_that_it_shares(where, size):
    objects = storage_class(), volume("v", **where), claim("c"), *claimant("rival", gpus=9)
    assert len(placed(*objects, *sharing_gang(size, gpus=0))) == size


def test_many_shared_claims_each_get_a_node_of_their_own():
    disks = [volume(name, on=name) for name in NAMES]
    pods = [mounting(f"{c}{n}", c) for c in "cdefgh" for n in range(3)]
    nodes = placed(storage_class(), *disks, *map(claim, "cdefgh"), *pods)
    assert len(nodes) == 12
    assert sorted(at for _, at in {(name[0], at) for name, at in nodes.items()}) == list(NAMES)


@pytest.mark.parametrize("seed", range(120))
def test_every_plan_with_shared_claims_can_be_served(seed, monkeypatch):
    rng, is_local, is_combined = random.Random(seed), seed % 2, seed % 3
    monkeypatch.setattr(contention, "MOST_PAYERS", 1000 if is_combined else 2)
    reaches = NAMES[:3] if is_local else rng.choice([["a", "b"], [""], [*NAMES, "a", "b", ""]])
    disks = [(rng.choice(reaches), rng.choice([1, 2, 2])) for _ in range(rng.randint(1, 4))]
    sizes = {f"c{n}": rng.choice([1, 1, 2]) for n in range(5)}
    pods = {f"p{n}": rng.sample(sorted(sizes), rng.choice([1, 1, 2])) for n in range(7)}
    gpus = {name: rng.choice([0, 0, 5, 9]) for name in pods}
    objects = [storage_class(), *(claim(name, size) for name, size in sizes.items())]
    objects += [mounting(name, *claims, gpus=gpus[name]) for name, claims in pods.items()]
    for n, (reach, size) in enumerate(disks):
        objects.append(volume(f"v{n}", size, **{"on" if reach in NAMES else "zone": reach}))

    def can_be_served(nodes):
        used = sorted({each for name in nodes for each in pods[name]})
        fits = all(sum(gpus[name] for name in nodes if nodes[name] == at) <= 8 for at in NAMES)
        return fits and any(
            all(
                at.startswith(reach) and size >= sizes[each]
                for each, (reach, size) in zip(used, chosen, strict=True)
                for name, at in nodes.items()
                if each in pods[name]
            )
            for chosen in permutations(disks, len(used))
        )

    nodes = placed(*objects)
    assert can_be_served(nodes)
    for name in pods.keys() - nodes.keys() if (is_local and is_combined) or not nodes else ():
        assert not any(can_be_served(nodes | {name: at}) for at in NAMES)


def in_racks():
    disks = [volume(f"v{rack}", zone=rack) for rack in "12"]
    for disk in disks:
        (term,) = disk["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
        term["matchExpressions"][0]["key"] = "rack"
    return disks


NEW = storage_class(provisioner=DRIVER)


@pytest.mark.parametrize(
    ("storage", "pairs"),
    [
        ([NEW, claim("c"), *drivers(ZONE)], {"a1 a2"}),
        ([NEW, claim("c", **MANY), *drivers("rack")], {"a1 b1"}),
        ([NEW, claim("c", **MANY), *drivers(ZONE, "rack")], set()),
        ([NEW, claim("c"), *drivers()], {"a1 a2", "a1 b1", "a2 b1"}),
        ([NEW, claim("c")], set()),
        ([NEW, claim("c", **MANY)], {"a1 a2", "a1 b1", "a2 b1"}),
        ([storage_class(provisioner=DRIVER, zones=["a", "b"]), claim("c", **MANY)], {"a1 a2"}),
        ([storage_class(provisioner="kubernetes.io/aws-ebs"), claim("c")], {"a1 a2"}),
        ([storage_class(), claim("c"), volume("v", zone="a"), volume("w", zone="b")], {"a1 a2"}),
        ([storage_class(), claim("c"), *in_racks()], {"a1 b1"}),
        ([storage_class(), claim("c"), volume("v")], {"a1 a2", "a1 b1", "a2 b1"}),
    ],
)
def test_pods_that_share_an_unbound_claim_all_reach_its_volume(storage, pairs):
    def starts_on(pair):
        return placed(*storage, *sharing_gang(2), *busy(*set(NAMES) - set(pair.split())))

    assert set(filter(starts_on, ["a1 a2", "a1 b1", "a2 b1"])) == pairs


def test_a_gang_keeps_to_the_zone_for_which_its_volume_is_being_made():
    asked = claim("c")
    asked["metadata"]["annotations"] = {SELECTED: "b2"}
    assert set(placed(NEW, asked, *drivers(ZONE), *sharing_gang(2)).values()) == {"b1", "b2"}


def single_pod_claims(count):
    names = [f"c{n}" for n in range(count)]
    return names, [each for name in names for each in bound_claim(name, "ReadWriteOncePod")]


def test_the_rules_for_single_pod_claims_grow_as_their_number():
    names, claims = single_pod_claims(200)
    task = load(*claims, mounting("p", *names), mounting("q", *names)).tasks["default/p"]
    assert len(task.constraints.anti_affinity) == 200
    assert len({term.tasks.labels[0].key for term in task.constraints.anti_affinity}) <= 16


@pytest.mark.parametrize("seed", range(10))
def test_just_the_pods_with_a_single_pod_claim_in_common_exclude_each_other(seed, monkeypatch):
    monkeypatch.setattr(exclusion, "_INDEXES", 2)
    rng, (names, claims) = random.Random(seed), single_pod_claims(12)
    pods = {f"p{n}": rng.sample(names, rng.randint(1, 4)) for n in range(10)}
    started = placed(*claims, *(mounting(name, *own) for name, own in pods.items()))
    taken = [each for name in started for each in pods[name]]
    assert len(taken) == len(set(taken))
    assert all(set(own) & set(taken) for own in pods.values())


def stateful_set(replicas):
    spec = {
        "replicas": replicas,
        "template": {"spec": pod("db")["spec"]},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim("")["spec"]}],
    }
    return thing("StatefulSet", "db", "apps/v1", spec=spec)


def test_a_claim_that_does_not_exist_yet_is_planned_where_an_immediate_class_will_bind_it():
    making = storage_class(provisioner=DRIVER, zones=["b"], volumeBindingMode="Immediate")
    assert [at[0] for at in placed(making, stateful_set(2)).values()] == ["b", "b"]
    static = storage_class(volumeBindingMode="Immediate"), volume("v", on="a2")
    assert list(placed(*static, stateful_set(2)).values()) == ["a2"]


def test_a_stored_claim_of_an_immediate_class_waits_to_be_bound():
    stored = claim("c")
    stored["metadata"]["uid"] = "1"
    storage = storage_class(provisioner=DRIVER, volumeBindingMode="Immediate")
    (waiting,) = api.plan(load(*NODES, storage, stored, mounting("p", "c"))).pending
    assert "the claim's events say" in waiting.message


def test_only_the_workload_with_too_many_volumes_waits(monkeypatch):
    monkeypatch.setattr(excess, "MOST_VOLUMES", 10)
    spec = {"replicas": 3, "template": {"spec": pod("d", volumes=mounts(*"xyz"))["spec"]}}
    objects = NEW, *map(claim, "xyz"), thing("Deployment", "d", "apps/v1", spec=spec)
    assert len(placed(*objects, stateful_set(1))) == 4
    tasks = load(*objects, stateful_set(2), mounting("p", *"xyz")).tasks.values()
    assert [cause for task in tasks for cause in task.unsupported] == 3 * [
        "spec.volumes: with the 9 of Deployment default/d, the pods that workloads stand for"
        " have more than 10 volumes"
    ]


@pytest.mark.parametrize("mode", ["Immediate", "WaitForFirstConsumer"])
def test_a_manifests_ephemeral_volume_gets_its_claim_from_the_template(mode):
    source = {"volumeClaimTemplate": {"spec": claim("")["spec"]}}
    user = pod("p", volumes=[{"name": "scratch", "ephemeral": source}])
    storage = storage_class(provisioner=DRIVER, zones=["b"], volumeBindingMode=mode)
    assert placed(storage, user)["p"] in ("b1", "b2")
    user["metadata"]["uid"] = "1"
    assert placed(storage, user) == {}
